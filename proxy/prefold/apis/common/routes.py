"""Defines a route: what a request is for, and which API it uses."""

from enum import StrEnum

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
    cloud: str = ""  # where the route is a cloud's own

    @property
    def has_prompt(self) -> bool:
        return self.purpose in (Purpose.GENERATE, Purpose.COUNT, Purpose.COMPACT)
