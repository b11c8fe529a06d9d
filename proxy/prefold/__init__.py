"""prefold: a reverse proxy for LLM APIs, and its shaping as a library. Only the names here are public."""

from importlib import import_module
from typing import TYPE_CHECKING

from prefold.errors import PolicyError, Refusal
from prefold.tools import prefold_note, prefold_read

if TYPE_CHECKING:
    from prefold.apis.tool_definitions import tool_definitions
    from prefold.engine.library import Engine, ShapedRequest

__all__ = ["Engine", "PolicyError", "Refusal", "ShapedRequest", "prefold_note", "prefold_read", "tool_definitions"]

_MODULES = {"Engine": "engine.library", "ShapedRequest": "engine.library", "tool_definitions": "apis.tool_definitions"}


def __getattr__(name: str) -> object:
    """These are imported on first use, so that a command which shapes nothing starts at once."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
