"""What differs between models, from the table in models.toml."""

import json
import re
import tomllib
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any, Literal

from msgspec import Struct
from pydantic import Field

from prefold_policies.prompt.conversation import Api
from prefold_policies.prompt.model_names import bare_name, name_key
from prefold_policies.prompt.tokens import Vocabulary
from prefold_policies.section import Section

MARK_SECONDS = {"30m": 1800, "1h": 3600, "12h": 43_200}  # by the lifetime that a cache mark asks for

MarkField = Literal["prompt_cache_breakpoint", "cache_control"]

# A date, a tuning or a number format, at the end of a name.
_VARIANT = re.compile(r"-(?:\d{4,8}|instruct|it|preview|(?:b?fp?|int|nvfp|mxfp)\d+|awq|gptq|gguf|cloud)$")


class Price(Section):
    """US dollars for a million tokens."""

    input: float = Field(ge=0, description="Input that is neither read from the cache nor written to it.")
    output: float = Field(ge=0, description="Output, reasoning included.")
    cache_read: float | None = Field(None, ge=0, description="Input read from the cache; as `input` if unset.")
    cache_write: float | None = Field(None, ge=0, description="Input written to the cache; as `input` if unset.")


class Counting(Struct, frozen=True, gc=False):
    """All of a model that the size of an item depends on."""

    vocabulary: Vocabulary
    token_factor: float
    max_image_tokens: int


class ModelProfile(Section):
    window: int | None = Field(None, gt=0, description="The context window, in tokens.")
    vocabulary: Vocabulary = Field("o200k_base", description="The vocabulary that prefold counts with.")
    token_factor: float = Field(1.0, gt=0, le=10, description="The model's tokens for each one that prefold counts.")
    max_image_tokens: int = Field(2500, gt=0, description="The most that one image takes, in tokens.")
    max_images: int | None = Field(None, gt=0, description="The most images that one request may hold.")
    max_request_bytes: int | None = Field(None, gt=0, description="The largest request body that it takes.")
    cache_minimum: int = Field(1024, ge=0, description="The shortest prefix that the provider caches, in tokens.")
    cache_seconds: int = Field(300, gt=0, description="How long an unused cache entry lasts.")
    marks_on: tuple[Api, ...] = Field((), description="The APIs on which it caches only at marks.")
    chat_mark: MarkField = Field("prompt_cache_breakpoint", description="The field of a mark on Chat Completions.")
    marks_tools: bool = Field(True, description="On Converse, whether a mark may follow a tool, a call or a result.")
    max_marks: int = Field(4, ge=0, description="How many cache marks one request may hold.")
    binds_reasoning_on: tuple[Api, ...] = Field((), description="The APIs on which reasoning is bound to its prefix.")
    drops_past_reasoning_on: tuple[Api, ...] = Field(
        (), description="The APIs on which reasoning from before the last user message is ignored."
    )
    compacts_on: tuple[Api, ...] = Field((), description="The APIs on which the vendor offers compaction.")
    system_turns_on: tuple[Api, ...] = Field(
        (), description="The APIs on which a system message may follow a tool's result."
    )
    text_after_results_on: tuple[Api, ...] = Field(
        (), description="The APIs on which user text may follow a tool's result without ending the model's reasoning."
    )
    signs_current_turn: bool = Field(False, description="A fold avoids the turn in progress unless it has no choice.")
    price: Price | None = Field(None, description="Replaces the price in the bundled price list.")

    @property
    def counting(self) -> Counting:
        return Counting(self.vocabulary, self.token_factor, self.max_image_tokens)


@cache
def _table() -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = tomllib.loads(files(__package__).joinpath("models.toml").read_text("utf-8"))["model"]
    return rows


@cache
def _windows() -> dict[str, int]:
    """Written by scripts/update-prices."""
    windows: dict[str, int] = json.loads(files(__package__).joinpath("windows.json").read_bytes())
    return windows


def _listed_window(model: str) -> int | None:
    windows, key = _windows(), name_key(model)
    if key.endswith("-latest"):  # the list may lag behind the alias, and a newer model seldom has less room
        editions = re.compile(re.escape(key.removesuffix("-latest")) + r"(?:-latest|(?:-\d+)*)")
        return max((window for name, window in windows.items() if editions.fullmatch(name)), default=None)
    while key not in windows and _VARIANT.search(key):
        key = key.rpartition("-")[0]
    return windows.get(key)


@lru_cache(maxsize=1024)
def profile_of(model: str) -> ModelProfile:
    """A model that is in neither list gets the defaults: no window, no marks, no binding."""
    names = {"names": bare_name(model), "hosted_names": model.lower()}
    fields: dict[str, Any] = {}
    for row in _table():
        if any(fnmatchcase(name, pattern) for key, name in names.items() for pattern in row.get(key, ())):
            fields |= {key: value for key, value in row.items() if key not in names}
    if "window" not in fields:
        fields["window"] = _listed_window(model)
    return ModelProfile(**fields)
