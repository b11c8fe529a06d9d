"""Token counts from the vocabularies that ship in the package."""

import binascii
import gzip
from collections.abc import Callable, Iterator
from functools import cache
from importlib.resources import files
from itertools import count
from typing import Literal

import tiktoken

from prefold_policies.effort import SLOW, spend
from prefold_policies.memo import Memo
from prefold_policies.prompt.item import digest_of

Vocabulary = Literal["o200k_base", "cl100k_base"]

FRAME_TOKENS = 3  # what a provider adds around a message or a block
SLICE_CHARS = 8192  # tiktoken panics on a very long run of one character
MEMO_FROM_CHARS = 200  # shorter text is counted faster than it is looked up

# Each vocabulary is valid only with its own splitting pattern; a test compares these with tiktoken's. The group changes
# no match: it lets the regex engine try all that needs no look-ahead in one go, which is a fifth quicker.
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_LEAD, _SUFFIX = r"[^\r\n\p{L}\p{N}]?", r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
PATTERNS: dict[Vocabulary, str] = {
    "o200k_base": (
        rf"(?:{_LEAD}{_UPPER}*{_LOWER}+{_SUFFIX}|{_LEAD}{_UPPER}+{_LOWER}*{_SUFFIX}"
        r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+)|\s+(?!\S)|\s+"
    ),
    "cl100k_base": (
        r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+"
        r"| ?[^\s\p{L}\p{N}]++[\r\n]*+|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
    ),
}


def vocabulary_file(vocabulary: Vocabulary) -> bytes:
    return gzip.decompress(files(__package__).joinpath("vocab", f"{vocabulary}.tiktoken.gz").read_bytes())


@cache
def encoding(vocabulary: Vocabulary) -> tiktoken.Encoding:
    spend(SLOW)
    tokens = vocabulary_file(vocabulary).split()[::2]  # each line is a token and its rank, and ranks count up from 0
    ranks = dict(zip(map(binascii.a2b_base64, tokens), count(), strict=False))
    return tiktoken.Encoding(vocabulary, pat_str=PATTERNS[vocabulary], mergeable_ranks=ranks, special_tokens={})


class Tokenizer:
    """Counts tokens. The totals of long texts go in `long_memo`, where a crowd's small items cannot push them out."""

    def __init__(self, vocabulary: Vocabulary, memo: Memo, long_memo: Memo | None = None) -> None:
        self.vocabulary = vocabulary
        self._encode = encoding(vocabulary).encode_ordinary
        self._memo, self._long_memo = memo, long_memo or memo

    def count(self, text: str) -> int:
        if len(text) < MEMO_FROM_CHARS:
            return self._encoded_length(text)
        if len(text) <= SLICE_CHARS:
            return self._count_slice(text)
        return self._memoised(self._long_memo, text, lambda: sum(map(self._count_slice, _slices(text))))

    def _count_slice(self, text: str) -> int:
        return self._memoised(self._memo, text, lambda: self._encoded_length(text))

    def _encoded_length(self, text: str) -> int:
        spend(len(text))
        return len(self._encode(text))

    def _memoised(self, memo: Memo, text: str, compute: Callable[[], int]) -> int:
        key = (self.vocabulary, digest_of(text.encode()))
        tokens: int | None = memo.get(key)
        if tokens is None:
            memo.put(key, tokens := compute())
        return tokens


def _slices(text: str) -> Iterator[str]:
    """Cut before a space where there is one, since a token starts there anyway."""
    start = 0
    while len(text) - start > SLICE_CHARS:
        space = text.rfind(" ", start + SLICE_CHARS // 2, start + SLICE_CHARS)
        end = space if space > 0 else start + SLICE_CHARS
        yield text[start:end]
        start = end
    yield text[start:]
