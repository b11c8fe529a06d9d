"""Lists the APIs that prefold speaks, with the headers and parameters that any of them uses for credentials."""

import re
from functools import lru_cache

from prefold.apis.bedrock.api import BEDROCK
from prefold.apis.chat.api import CHAT
from prefold.apis.common.description import WireApi
from prefold.apis.common.openai import AZURE_KEY_HEADER, OPENAI, is_azure
from prefold.apis.common.routes import Route
from prefold.apis.converse.api import CONVERSE
from prefold.apis.gemini.api import GEMINI
from prefold.apis.messages.api import MESSAGES
from prefold.apis.responses.api import RESPONSES
from prefold.apis.vertex.api import VERTEX
from prefold_policies.prompt.conversation import Api

# Each API as its own vendor serves it.
APIS = {wire.format.api: wire for wire in (CHAT, RESPONSES, MESSAGES, GEMINI, CONVERSE)}
WIRES = (VERTEX, BEDROCK, *APIS.values())
HOSTED = {(wire.cloud.name, wire.format.api): wire for wire in WIRES if wire.cloud}
CLOUDS = {wire.cloud.name: wire.cloud for wire in WIRES if wire.cloud}
VENDORS = tuple(dict.fromkeys(wire.vendor for wire in WIRES if not wire.cloud))  # those with one fixed address

KEY_HEADERS = frozenset({AZURE_KEY_HEADER, *(vendor.key_header for vendor in VENDORS)})
KEY_PARAMETERS = frozenset(vendor.key_parameter for vendor in VENDORS if vendor.key_parameter)
ACCOUNT_HEADERS = frozenset(name for wire in WIRES for name in wire.vendor.account_headers)
CREDENTIAL_HEADERS = (*sorted(KEY_HEADERS), *sorted(ACCOUNT_HEADERS))
CREDENTIAL_PARAMETERS = KEY_PARAMETERS.union(*(wire.vendor.account_parameters for wire in WIRES))
SIGNATURE_SCHEMES = tuple(cloud.signature_scheme for cloud in CLOUDS.values() if cloud.signature_scheme)


def api_named(name: str) -> Api:
    try:
        return Api(name)
    except ValueError:
        raise ValueError(f"api must be one of {', '.join(Api)}, not {name!r}") from None


def wire_of(route: Route, api: Api) -> WireApi:
    """Returns the API as the route's host serves it.

    A cloud's unshaped route gets that cloud's first API, for errors.
    """
    if not route.cloud:
        return APIS[api]
    return HOSTED.get((route.cloud, api)) or next(wire for (cloud, _), wire in HOSTED.items() if cloud == route.cloud)


def default_url(route: Route, api: Api) -> str:
    wire = wire_of(route, api)
    return wire.cloud.url_for(route.path) if wire.cloud else wire.vendor.url


@lru_cache(maxsize=256)
def cloud_at(base_url: str) -> str:
    """Returns the name of the cloud that this URL or path belongs to, or ""."""
    return next((cloud.name for cloud in CLOUDS.values() if re.search(cloud.addresses, base_url)), "")


def cloud_serving(route: Route, base_url: str) -> str:
    """Returns the name of the cloud that answers a call, or "". Vertex AI also serves other APIs' own routes."""
    return route.cloud or cloud_at(base_url) or cloud_at(route.path)


def key_header_for(route: Route, api: Api, base_url: str) -> str:
    vendor = wire_of(route, api).vendor
    return AZURE_KEY_HEADER if vendor is OPENAI and is_azure(base_url, route.path) else vendor.key_header
