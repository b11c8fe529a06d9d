"""Token usage, in one convention for every API."""

from msgspec import Struct


class Usage(Struct, frozen=True, gc=False):
    input: int = 0  # includes cache reads and writes
    cache_read: int = 0
    cache_write: int = 0
    long_cache_write: int = 0  # the part of `cache_write` at the dearer, longer lifetime
    output: int = 0  # includes reasoning
    compaction_input: int = 0  # the part of `input` spent on the vendor's own compaction passes
