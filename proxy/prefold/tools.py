"""The two tools that an application gives its model, as plain functions.

Agent frameworks make a tool from a function's name, arguments and docstring. The functions do nothing themselves:
the proxy finds each call in the next request, and acts on it there.
"""


def prefold_read(what: str) -> str:
    """Read earlier turns, by their ids or by words to find."""
    return "The turns follow, if they are available."


def prefold_note(text: str) -> str:
    """Save a hand-over note before earlier turns leave your context. Call it only when a <prefold-reminder> asks."""
    return "Noted."
