"""prefold: a reverse proxy for LLM APIs, and its shaping as a library. Only the names here are public."""

from typing import TYPE_CHECKING

from prefold.errors import PolicyError, Refusal

if TYPE_CHECKING:
    from prefold.engine.library import Engine, ShapedRequest

__all__ = ["Engine", "PolicyError", "Refusal", "ShapedRequest"]


def __getattr__(name: str) -> object:
    """Imported on first use, so that a command which shapes nothing starts at once."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from prefold.engine import library

    return getattr(library, name)
