"""One request's context: filled in phase by phase, then handed to accounting."""

from msgspec import Struct, field

from prefold.apis.routes import Route
from prefold.apis.usage import Usage
from prefold.request.caller import Caller, Destination
from prefold_policies.policy.effective import EffectivePolicy
from prefold_policies.prompt.conversation import Api, Conversation, DocumentRef
from prefold_policies.shaping.shaped import Shaped


class Exchange(Struct):
    """A field keeps its default if the request ended before the phase that sets it."""

    id: str
    started: float  # Unix time
    clock: float  # `time.perf_counter()` at that moment
    method: str
    route: Route
    api: Api  # for a route that belongs to no one API, the vendor's main one
    traceparent: str | None = None

    caller: Caller | None = None
    model: str = ""
    policy: EffectivePolicy | None = None
    destination: Destination | None = None
    body_bytes: int = 0
    conversation: Conversation | None = None  # as the client sent it
    documents: frozenset[DocumentRef] = frozenset()  # declared by header or marker

    shaped: Shaped | None = None  # in observe mode, what would have been sent
    observed: bool = False  # forwarded unchanged, whatever `shaped` says
    tokens_received: int | None = None  # our estimates, in the model's tokens
    tokens_sent: int | None = None
    actions: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # codes such as "over_budget"; never text from the request
    failed_open: str | None = None  # the step whose failure we stepped over

    cache: str = "bypass"  # the response cache: hit, miss or bypass
    cache_reason: str = "disabled"
    status: int = 0  # 499 if the client left before the reply began
    error: str | None = None  # a Refusal's code, "client_left" or "upstream_interrupted"
    delivered: bool = False  # the client has a whole stream, so its leaving is no error
    usage: Usage | None = None  # None is unknown, not zero; on a hit, what the stored reply once cost
    blocked: list[str] = field(default_factory=list)  # tools whose calls a guard stopped, or would have

    added_seconds: float | None = None  # from the body's last byte to the upstream call
    first_byte_seconds: float | None = None
    total_seconds: float = 0.0
