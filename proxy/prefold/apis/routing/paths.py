"""Tells a request's route and API from its method, path and headers."""

import posixpath
import re
from collections.abc import Container
from functools import lru_cache
from urllib.parse import unquote

from msgspec.structs import replace

from prefold.apis.common.routes import Purpose, Route
from prefold.apis.registry import APIS, CLOUDS, WIRES
from prefold_policies.prompt.conversation import Api

_PROMPT_ROUTES = [
    (re.compile(pattern + "$", re.IGNORECASE), wire, purpose)
    for wire in WIRES
    for pattern, purpose in wire.routes.items()
]
_CLOUD_ROUTES = {cloud.name: re.compile(cloud.routes + "$", re.IGNORECASE) for cloud in CLOUDS.values()}
_MODEL_LIST = re.compile(r"(?:^|/v\d\w*|/openai)/models(?:/[^/]+){0,2}$", re.IGNORECASE)
_MODEL_IN_URL = "|".join(filter(None, (wire.model_in_url for wire in APIS.values())))
_STREAMS = re.compile("|".join(filter(None, (wire.streams_in_url for wire in WIRES))), re.IGNORECASE)
_PATH_PARAMETERS = re.compile(r";[^/]*")


@lru_cache(maxsize=512)
def route_of(method: str, raw_path: str) -> Route:
    """Every spelling that some upstream accepts gets the same route, so that none slips past the policy."""
    spelled = _PATH_PARAMETERS.sub("", unquote(unquote(raw_path)).replace("\\", "/")).strip()
    path = posixpath.normpath("/" + spelled.lstrip("/"))
    cloud = next((name for name, pattern in _CLOUD_ROUTES.items() if pattern.search(path)), "")
    named = re.search(CLOUDS[cloud].model_in_url if cloud else _MODEL_IN_URL, path, re.IGNORECASE)
    model = next(filter(None, named.groups())) if named else ""
    if method == "POST":
        for pattern, wire, purpose in _PROMPT_ROUTES:
            if pattern.search(path):
                return Route(
                    purpose, method, raw_path, path, wire.format.api, model, bool(_STREAMS.search(path)), cloud
                )
    if method == "GET" and _MODEL_LIST.search(path):
        return Route(Purpose.LIST_MODELS, method, raw_path, path)
    return Route(Purpose.OTHER, method, raw_path, path, model=model, cloud=cloud)


def route_for_body(route: Route, body: bytes) -> Route:
    """A cloud may count tokens for several APIs on one route. Only the body then tells which one is meant."""
    if route.cloud and route.purpose is Purpose.COUNT:
        for pattern, wire, _ in _PROMPT_ROUTES:
            if wire.body_pattern and pattern.search(route.path) and re.search(wire.body_pattern.encode(), body):
                return replace(route, api=wire.format.api)
    return route


def reply_route(api: Api, model: str = "") -> Route:
    """Makes the route of a request that asks for a reply, but did not come over HTTP."""
    return Route(Purpose.GENERATE, "POST", "", "", api, model)


def likely_api(route: Route, headers: Container[str], query: Container[str]) -> Api:
    """Guesses the API of a route that several vendors share, such as /v1/models and /v1/files."""
    if route.api:
        return route.api
    vendors = {api: wire.vendor for api, wire in APIS.items()}
    for api, vendor in vendors.items():
        if route.path.startswith(vendor.own_paths) or any(name in headers for name in vendor.own_headers):
            return api
    for api, vendor in reversed(vendors.items()):  # a key says less, and a bearer token nothing
        in_query = vendor.key_parameter is not None and vendor.key_parameter in query
        if in_query or (vendor.key_header != "authorization" and vendor.key_header in headers):
            return api
    return Api.CHAT
