"""The strategies' public names. The command line imports them, so this module imports nothing slow."""

from enum import StrEnum


class Strategy(StrEnum):
    FULL = "full"  # This control shows the best that the reader can do.
    NONE = "none"  # This control shows what the reader scores by guessing.
    WINDOW = "window"
    DROP_HALF = "drop-half"
    SUMMARY = "summary"
    LEDGER = "ledger"
    LEDGER_MODEL = "ledger-model"
