"""All that the rest of prefold may know of a wire API and its vendor. Each API's folder has one in `api.py`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from prefold.apis.common.format import PromptFormat
from prefold.apis.common.routes import Purpose
from prefold.apis.replies import Replies

NAME = r"\w[\w.@~+=-]*"  # one plain segment of a path


@dataclass(frozen=True, slots=True)
class Vendor:
    name: str
    url: str  # empty for a cloud, which has one for each region
    key_header: str
    url_variables: tuple[str, ...]  # where its SDKs look for a base URL
    url_version: str = ""  # what they expect at the end of one
    key_parameter: str | None = None  # a key may also come in the query
    account_headers: tuple[str, ...] = ()  # these choose who is billed, so they go with the key
    own_headers: tuple[str, ...] = ()  # beside its key, what shows that a shared route such as /v1/models is its
    own_paths: tuple[str, ...] = ()  # prefixes that show the same
    chat_path: str = "/v1/chat/completions"  # its endpoint that speaks Chat Completions, for the model extractor


@dataclass(frozen=True, slots=True)
class Cloud:
    """It hosts another vendor's API, under routes of its own."""

    name: str  # as an upstream's `credentials` has it
    routes: str  # a pattern for the end of those, whether prefold shapes them or not
    addresses: str  # a pattern found in the URLs that serve them
    url_for: Callable[[str], str]  # where a path goes if no upstream is given; it may raise a Refusal
    signature_scheme: str | None = None  # how an `Authorization` that signs the whole request begins


@dataclass(frozen=True, slots=True)
class WireApi:
    vendor: Vendor
    format: PromptFormat
    replies: Replies
    routes: Mapping[str, Purpose]  # lenient patterns for the end of a path, so that no prompt is missed
    plain_routes: str  # a strict pattern for the same, for lending a key that the proxy holds
    usual_model: str  # for a log that names none
    telltale: str | None = None  # a pattern for what only its JSON holds, for a log that names no route
    own_models: str | None = None  # a pattern for models that mean this API, where a log shows nothing else
    model_in_url: str | None = None  # a pattern whose one group is the model
    streams_in_url: str | None = None  # a pattern, where the path and not the body asks for a stream
    unshaped: Mapping[str, str] = field(default_factory=dict)  # patterns like `routes`, and what a refusal says of each
    cloud: Cloud | None = None
