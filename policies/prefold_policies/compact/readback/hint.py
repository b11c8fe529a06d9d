"""Writes the sentence in the ledger that tells the model how to read back."""

from functools import lru_cache

from prefold_policies.compact.readback.asks import COMMAND, is_reading_tool, is_shell
from prefold_policies.compact.speakers.quoting import as_label


@lru_cache(maxsize=256)
def hint_for(tools: tuple[str, ...]) -> str:
    """It is empty if no tool can ask. The example has single quotes, as a shell runs backticks inside double ones."""
    if readers := sorted(filter(is_reading_tool, tools)):
        return f"To read earlier turns in full, call {as_label(readers[0])} with ids (m7, m7-m9) or with words to find."
    if any(map(is_shell, tools)):
        return (
            f"To read earlier turns in full, run `echo {COMMAND} m7-m9` in your shell, or search them with "
            f"`echo {COMMAND} 'plain words'`: the text comes back as the output."
        )
    return ""
