"""What each phase of one request came to, kept for accounting. Only `flow` writes to it."""

from enum import StrEnum, auto

from msgspec import Struct, field

from prefold.apis.common.routes import Route
from prefold.apis.replies.usage import Usage
from prefold.request.call import Call
from prefold.request.caller import Caller
from prefold.request.report import Report
from prefold_policies.policy.effective import EffectivePolicy
from prefold_policies.prompt.conversation import Api, Conversation
from prefold_policies.prompt.item import DocumentRef
from prefold_policies.shaping.shaped import Shaped

CLIENT_LEFT = "client_left"


class CacheOutcome(StrEnum):
    HIT = auto()
    MISS = auto()
    BYPASS = auto()


class CacheResult(Struct, frozen=True, gc=False):
    """Of the response cache."""

    outcome: CacheOutcome = CacheOutcome.BYPASS
    reason: str = "disabled"


class Delivery(Struct):
    """How the reply went. It grows as the reply does, since the client may leave at any point."""

    status: int = 0  # 499 if the client left before the reply began
    error: str | None = None  # a Refusal's code, or CLIENT_LEFT
    complete: bool = False  # the client has a whole stream, so its leaving is no error
    usage: Usage | None = None  # None is unknown, not zero; on a hit, what the stored reply once cost
    blocked: list[str] = field(default_factory=list)  # tools whose calls a guard stopped, or would have
    added_seconds: float | None = None  # from the body's last byte to the upstream call
    first_byte_seconds: float | None = None
    total_seconds: float = 0.0


class Exchange(Struct):
    """A phase's result keeps its default if the request ended before that phase."""

    id: str
    started: float  # Unix time
    clock: float  # `time.perf_counter()` at that moment
    route: Route
    api: Api  # for a route that belongs to no one API, the vendor's main one
    traceparent: str | None = None
    tracestate: str = ""

    caller: Caller | None = None
    refused_keys: tuple[str, ...] = ()  # with no caller: the ids of its keys, which no tenant has
    call: Call | None = None
    upstream_url: str = ""  # the base URL that the call was bound for; its query may hold a key
    body_bytes: int = 0
    conversation: Conversation | None = None  # as the client sent it
    tokens_received: int | None = None  # our estimates, in the model's tokens
    documents: frozenset[DocumentRef] = frozenset()  # declared by header or marker
    cache: CacheResult = CacheResult()
    shaped: Shaped | None = None  # in observe mode, what would have been sent
    tokens_sent: int | None = None
    delivery: Delivery = field(default_factory=Delivery)
    report: Report = field(default_factory=Report)

    @property
    def model(self) -> str:
        return self.call.model if self.call else ""

    @property
    def policy(self) -> EffectivePolicy | None:
        return self.call.effective if self.call else None

    @property
    def observed(self) -> bool:
        return self.call is not None and self.call.observed

    @property
    def from_cache(self) -> bool:
        return self.cache.outcome is CacheOutcome.HIT
