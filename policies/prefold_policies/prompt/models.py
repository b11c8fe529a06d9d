"""What differs between models, from the table in models.toml."""

import re
import tomllib
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any

from pydantic import Field

from prefold_policies.prompt.conversation import Api
from prefold_policies.prompt.tokens import Vocabulary
from prefold_policies.section import Section

# Gateways and clouds put their own name in front: "openai/gpt-5.6", "us.anthropic.claude-opus-5-6".
_ROUTING_PREFIX = re.compile(r"^.*/|^(?:[a-z]+\.)+(?=[a-z])")


class Price(Section):
    """US dollars for a million tokens."""

    input: float = Field(ge=0, description="Input that is neither read from the cache nor written to it.")
    output: float = Field(ge=0, description="Output, reasoning included.")
    cache_read: float | None = Field(None, ge=0, description="Input read from the cache; as `input` if unset.")
    cache_write: float | None = Field(None, ge=0, description="Input written to the cache; as `input` if unset.")


class ModelProfile(Section):
    window: int | None = Field(None, gt=0, description="The context window, in tokens.")
    vocabulary: Vocabulary = Field("o200k_base", description="The vocabulary that prefold counts with.")
    token_factor: float = Field(1.0, gt=0, le=10, description="The model's tokens for each one that prefold counts.")
    cache_minimum: int = Field(1024, ge=0, description="The shortest prefix that the provider caches, in tokens.")
    cache_seconds: int = Field(300, gt=0, description="How long an unused cache entry lasts.")
    marks_on: tuple[Api, ...] = Field((), description="The APIs on which it caches only at marks.")
    max_marks: int = Field(4, ge=0, description="How many cache marks one request may hold.")
    binds_reasoning_on: tuple[Api, ...] = Field((), description="The APIs on which reasoning is bound to its prefix.")
    compacts_on: tuple[Api, ...] = Field((), description="The APIs on which the vendor offers compaction.")
    signs_current_turn: bool = Field(False, description="A fold avoids the turn in progress unless it has no choice.")
    price: Price | None = Field(None, description="Replaces the price in the bundled price list.")


@cache
def _table() -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = tomllib.loads(files(__package__).joinpath("models.toml").read_text("utf-8"))["model"]
    return rows


@lru_cache(maxsize=1024)
def profile_of(model: str) -> ModelProfile:
    """A model that the table does not know gets the defaults: no window, no marks, no binding."""
    name = _ROUTING_PREFIX.sub("", model.lower())
    fields: dict[str, Any] = {}
    for row in _table():
        if any(fnmatchcase(name, pattern) for pattern in row["names"]):
            fields |= row
    fields.pop("names", None)
    return ModelProfile(**fields)
