"""What a request is for, told from its method and path."""

import posixpath
import re
from enum import StrEnum
from functools import lru_cache
from urllib.parse import unquote

from msgspec import Struct

from prefold_policies.prompt.conversation import Api


class Purpose(StrEnum):
    GENERATE = "generate"
    COUNT = "count"
    COMPACT = "compact"
    LIST_MODELS = "list_models"
    OTHER = "other"


class Route(Struct, frozen=True):
    purpose: Purpose
    method: str
    raw_path: str  # as the client spelled it, and as it is forwarded
    path: str  # decoded and tidied, as the most lenient upstream would read it
    api: Api | None = None  # None where the path alone does not tell
    model: str = ""  # where the URL names one
    streams: bool = False  # where the URL says so

    @property
    def has_prompt(self) -> bool:
        return self.purpose in (Purpose.GENERATE, Purpose.COUNT, Purpose.COMPACT)


_PROMPT_ROUTES = [
    (re.compile(pattern + "$", re.IGNORECASE), api, purpose)
    for pattern, api, purpose in [
        (r"/chat/completions", Api.CHAT, Purpose.GENERATE),
        (r"/responses", Api.RESPONSES, Purpose.GENERATE),
        (r"/responses/compact", Api.RESPONSES, Purpose.COMPACT),
        (r"/responses/input_tokens", Api.RESPONSES, Purpose.COUNT),
        (r"(?:^|/v\d\w*)/messages", Api.MESSAGES, Purpose.GENERATE),
        (r"/messages/count_?tokens", Api.MESSAGES, Purpose.COUNT),
        (r"/[^/]+:(?:stream)?generateContent", Api.GEMINI, Purpose.GENERATE),
        (r"/[^/]+:countTokens", Api.GEMINI, Purpose.COUNT),
    ]
]
_MODEL_LIST = re.compile(r"(?:^|/v\d\w*|/openai)/models(?:/[^/]+){0,2}$", re.IGNORECASE)
_MODEL_IN_URL = re.compile(
    r"/(?:deployments|engines)/([^/]+)/|/(?:models|tunedModels|endpoints)/([^/]+):\w+$", re.IGNORECASE
)
_PATH_PARAMETERS = re.compile(r";[^/]*")


@lru_cache(maxsize=512)
def route_of(method: str, raw_path: str) -> Route:
    """Every spelling that some upstream accepts gets the same route, so that none slips past the policy."""
    spelled = _PATH_PARAMETERS.sub("", unquote(unquote(raw_path)).replace("\\", "/")).strip()
    path = posixpath.normpath("/" + spelled.lstrip("/"))
    named = _MODEL_IN_URL.search(path)
    model = named[1] or named[2] if named else ""
    if method == "POST":
        for pattern, api, purpose in _PROMPT_ROUTES:
            if pattern.search(path):
                return Route(purpose, method, raw_path, path, api, model, ":streamgenerate" in path.lower())
    if method == "GET" and _MODEL_LIST.search(path):
        return Route(Purpose.LIST_MODELS, method, raw_path, path)
    return Route(Purpose.OTHER, method, raw_path, path, model=model)
