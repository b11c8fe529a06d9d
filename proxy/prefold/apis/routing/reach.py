"""Tells from a route's spelling what it can reach upstream."""

import re
from functools import lru_cache
from urllib.parse import unquote

from prefold.apis.common.description import NAME
from prefold.apis.common.routes import Purpose, Route
from prefold.apis.registry import WIRES

_PLAIN_ROUTES = "|".join(wire.plain_routes for wire in WIRES)
_INFERENCE = re.compile(
    rf"""
    (?: /api | /openai | /anthropic )? (?: /v\d\w* )? (?: /openai )?
    (?: /projects/{NAME}/locations/{NAME} )?
    (?: /publishers/{NAME} | /(?:deployments|engines|endpoints)/{NAME} )?
    (?: {_PLAIN_ROUTES} )""",
    re.VERBOSE | re.ASCII,
)
_MODEL_LIST = re.compile(r"(?:/api|/openai|/anthropic)?(?:/v\d\w*)?(?:/openai)?/models(?:/\w[\w.@~+=:-]*){0,2}")
_CHANGES_MEANING = re.compile(r"[?#%\x00-\x1f]")

# Routes that take a prompt in a form that prefold does not read, or keep one for later.
_CARRIES_PROMPTS = re.compile(
    r"""
    / (?: batch | batches | batchPredictionJobs | completions? | complete | responses | messages
        | assistants | threads | conversations | evals | agents? | sessions | interactions | cachedContents
        | chat | chatkit | generate | generate_stream | infill | invocations | invoke[\w-]* | converse[\w-]*
      ) (?: [/:.\s?\#] | $ )
    | : \w* (?: generate | predict | query )
    """,
    re.VERBOSE | re.IGNORECASE,
)
_SESSION = re.compile(r"/(?:realtime|live|ws)(?:/|$)|BidiGenerate", re.IGNORECASE)
_RUNS_A_MODEL = re.compile(r"/(?:audio|images|videos|embeddings|moderations|rerank|fine_tuning)(?:/|$)", re.IGNORECASE)
_CANCEL = re.compile(r"/\w+/cancel$")


def is_plainly_spelled(route: Route) -> bool:
    """True if every upstream reads the raw path as `route.path`: no dot segment, parameter or hidden slash."""
    segments = [unquote(segment) for segment in route.raw_path.split("/") if segment]
    model = route.model if route.cloud else None
    if route.purpose is not Purpose.LIST_MODELS and any("/" in segment and segment != model for segment in segments):
        return False  # SDKs encode the slash in a model's id, and nowhere else
    return "/" + "/".join(segments) == route.path and not _CHANGES_MEANING.search(route.path)


@lru_cache(maxsize=512)
def is_inference(route: Route) -> bool:
    """True for generation, counting and the model list, and for nothing else.

    A route's purpose is told leniently, from the end of its path, so that no prompt is missed. That is too loose for
    lending a key: `POST /v1/vector_stores/responses` would pass.
    """
    if route.purpose is Purpose.OTHER or not is_plainly_spelled(route):
        return False
    return bool((_MODEL_LIST if route.purpose is Purpose.LIST_MODELS else _INFERENCE).fullmatch(route.path))


def carries_prompts(route: Route) -> bool:
    """True if a route that prefold does not read may still take a prompt to a model."""
    return bool(_SESSION.search(route.path) or (_is_write(route) and _CARRIES_PROMPTS.search(route.path)))


def why_unshaped(route: Route) -> str:
    """Explains why a route is not shaped, if users may expect it to be. Returns "" for any other."""
    reasons = (each for wire in WIRES for each in wire.unshaped.items())
    return next((reason for pattern, reason in reasons if re.search(pattern + "$", route.path, re.IGNORECASE)), "")


def returns_replies(route: Route) -> bool:
    """True if the route may fetch a background or stored reply, with its tool calls."""
    return route.method != "DELETE" and bool(_CARRIES_PROMPTS.search(route.path))


def runs_a_model(route: Route) -> bool:
    return _is_write(route) and bool(_RUNS_A_MODEL.search(route.path))


def _is_write(route: Route) -> bool:
    return route.method not in ("GET", "HEAD", "OPTIONS", "DELETE") and not _CANCEL.search(route.path)
