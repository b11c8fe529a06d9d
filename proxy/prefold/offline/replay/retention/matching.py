"""Searches a prompt for each of an agent's needs, and counts those that are there."""

import re
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from msgspec import Struct, field

from prefold.offline.replay.retention.needs import Need, NeedKind
from prefold_policies.prompt.item import Item

NEAR_CHARS = 1000  # Further from its command than this, "3 passed" may belong to another.

_LETTER = re.compile(r"\\+u([0-9a-fA-F]{4})")
_BREAK = re.compile(r"\\+[nrt]")
_WORD = re.compile(r"[^\W_]+")


class NeedsTally(Struct):
    wanted: defaultdict[NeedKind, float] = field(default_factory=lambda: defaultdict(float))
    kept: defaultdict[NeedKind, float] = field(default_factory=lambda: defaultdict(float))

    def add(self, needs: Sequence[Need], prompt: Sequence[Item] | None) -> None:
        """`prompt` is None if nothing was left out of it."""
        sent = {need.source for need in needs} if prompt is None else {item.digest for item in prompt}
        is_whole = all(need.source in sent for need in needs)
        words = "" if is_whole else _words("\n".join([item.text for item in prompt or ()]))
        for need in needs:
            self.wanted[need.kind] += need.weight
            self.kept[need.kind] += need.weight * (need.source in sent or _holds(words, need))

    def by_kind(self) -> dict[str, float | None]:
        return {
            kind.value: round(self.kept[kind] / wanted, 4) if (wanted := self.wanted.get(kind)) else None
            for kind in NeedKind
        }

    def overall(self) -> float | None:
        """Each kind counts the same, so that a hundred file names cannot make up for a lost plan."""
        shares = [share for share in self.by_kind().values() if share is not None]
        return round(fmean(shares), 4) if shares else None


def _holds(words: str, need: Need) -> bool:
    wanted, sequels, at = _words(need.text), [_words(each) for each in need.then], -1
    while (at := words.find(wanted, at + 1)) >= 0:
        end = at + len(wanted) - 1
        if not sequels or any(words.find(each, end, end + NEAR_CHARS) >= 0 for each in sequels):
            return True
    return False


def _words(text: str) -> str:
    """Puts the words between single spaces, so that layout, quotation marks and JSON's escapes make no difference."""
    unescaped = _BREAK.sub(" ", _LETTER.sub(lambda escape: chr(int(escape[1], 16)), text))
    return f" {' '.join(_WORD.findall(unescaped))} "
