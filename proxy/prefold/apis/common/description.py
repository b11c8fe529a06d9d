"""Describes a wire API, its vendor and its cloud. The rest of prefold knows an API only through these values.

Each API's folder fills them in, in its `api.py`. Every pattern is a regular expression.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from prefold.apis.common.format import PromptFormat
from prefold.apis.common.routes import Purpose
from prefold.apis.replies import Replies

NAME = r"\w[\w.@~+=-]*"  # one plain segment of a path


@dataclass(frozen=True, slots=True)
class Vendor:
    """Where a company serves its APIs, and how a request names the account that pays."""

    name: str
    url: str  # empty for a cloud, which has one for each region
    key_header: str
    url_variables: tuple[str, ...]  # the environment variables in which its SDKs look for a base URL
    url_version: str = ""  # what those SDKs expect at the end of a base URL
    key_parameter: str | None = None  # the query parameter that may carry the key in place of the header
    # These choose the account, project or quota. They are dropped when prefold sends a key of its own.
    account_headers: tuple[str, ...] = ()
    account_parameters: tuple[str, ...] = ()
    # On a route that vendors share, such as /v1/models, these headers and path prefixes show that it is this one's.
    own_headers: tuple[str, ...] = ()
    own_paths: tuple[str, ...] = ()
    chat_path: str = "/v1/chat/completions"  # its endpoint that speaks Chat Completions, for the model extractor


@dataclass(frozen=True, slots=True)
class Cloud:
    """A host that serves one or more wire APIs under routes of its own."""

    name: str  # as an upstream's `credentials` spells it
    routes: str  # matches the end of each of its routes, whether prefold shapes that route or not
    model_in_url: str  # its one group is the model
    addresses: str  # is found in the host or the path of a URL that it serves
    url_for: Callable[[str], str]  # gives the base URL for a path when no upstream is set, or raises a Refusal
    signature_scheme: str | None = None  # how an `Authorization` header that signs the whole request begins


@dataclass(frozen=True, slots=True)
class WireApi:
    """One request and reply format, as one host serves it."""

    vendor: Vendor
    format: PromptFormat
    replies: Replies
    routes: Mapping[str, Purpose]  # lenient patterns for the end of a path, so that no prompt is missed
    plain_routes: str  # a strict pattern for the same routes, which decides where a held key may be used
    usual_model: str  # is assumed for a log that names no model
    body_pattern: str | None = None  # matches JSON that only this API sends, for a log or a route that does not tell
    own_models: str | None = None  # matches the models that imply this API, for a log that shows nothing else
    model_in_url: str | None = None  # its one group is the model; in a cloud, the cloud's pattern is used
    streams_in_url: str | None = None  # matches a path that asks for a stream, where the body does not
    unshaped: Mapping[str, str] = field(default_factory=dict)  # nearby routes, each with the reason to tell a caller
    cloud: Cloud | None = None
