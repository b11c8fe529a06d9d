"""Pairs each call that asks to read with the result that is to hold its answer."""

import re
from collections import defaultdict, deque
from collections.abc import Iterator

from msgspec import Struct

from prefold_policies.compact.readback.asks import COMMAND, Ask, ask_in
from prefold_policies.compact.readback.wanted import Span, spans_in
from prefold_policies.compact.search.index import Place
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import Kind, Part, Role

VERDICT_CHARS = 300  # a client that refuses a call says so at once

# A client that refuses a command may well quote it, but then with its `echo`.
_ECHO = re.compile(rf"""(?<!echo )(?<!echo ["'])(?<!echo \\"){COMMAND}""")
# Most APIs have no field for a failure.
_REFUSAL = re.compile(
    r"""^\W*(?:an? |tool[ _]?(?:use|call|execution)?[ _]?)?(?:error|exception|traceback|fail)"""
    r"""(?!(?:s|ed)?"?: ?(?:null|false|""|\[]))"""
    r"|\b(?:denied|rejected|declined|aborted|cancell?ed|interrupted|not (?:allowed|permitted|approved|a valid tool)"
    r"|(?:unknown|unavailable|no such|unsupported) (?:tool|function|call))\b",
    re.IGNORECASE,
)


class Read(Struct, frozen=True, gc=False):
    """A call that asks and that the client ran. `position` and `part` locate the last text of its result."""

    ask: Ask
    call: Place
    position: int
    part: int


class Round(Struct, frozen=True, gc=False):
    """The reads in one reply of the model's."""

    start: int  # answers are made from the items before this
    reads: tuple[Read, ...]
    is_newest: bool  # the model has not replied since


def rounds_in(history: History) -> Iterator[Round]:
    """Pass the history as the client sent it, because a call that is withheld still has to be answered."""
    end = 0
    for position, outline in history.outlined():
        if outline.asks and position >= end:
            start = position
            while start and history.role(start - 1) is Role.ASSISTANT:
                start -= 1
            replied = _past(history, position, Role.ASSISTANT)
            end = _past(history, replied, Role.TOOL, Role.SYSTEM)
            if reads := tuple(_reads(history, range(start, replied), range(replied, end))):
                yield Round(start, reads, _past(history, end, Role.USER, Role.SYSTEM) == len(history.items))


def quoted_in(history: History) -> dict[int, list[tuple[int, int]]]:
    """Returns, for each result with answers, the first and last position of each run of items that they may quote.

    For a search that is everything before it, since what it finds changes with what is withheld.
    """
    quoted: dict[int, list[tuple[int, int]]] = {}
    for this in rounds_in(history):
        for read in this.reads:
            spans = [span for what in read.ask.wanted for span in spans_in(what) or [Span(0, this.start)]]
            runs = [(max(span.first, 0), min(span.last, this.start - 1)) for span in spans]
            quoted.setdefault(read.position, []).extend(runs)
    return quoted


def _past(history: History, position: int, *roles: Role) -> int:
    while position < len(history.items) and history.role(position) in roles:
        position += 1
    return position


def _reads(history: History, calls: range, answers: range) -> Iterator[Read]:
    results = _results(history, answers)
    for at in calls:
        for index, call in enumerate(history.items[at].parts):
            if call.kind is Kind.CALL and results[call.ref]:
                position, parts = results[call.ref].popleft()
                editable = [part for part in parts if parts[part].path]
                if editable and (ask := ask_in(call)) and _ran(ask, list(parts.values())):
                    yield Read(ask, (at, index), position, editable[-1])


def _results(history: History, positions: range) -> defaultdict[str, deque[tuple[int, dict[int, Part]]]]:
    """Groups the results by call id, in order. Where the id is only the tool's name, each part is a whole result."""
    results: defaultdict[str, deque[tuple[int, dict[int, Part]]]] = defaultdict(deque)
    for position in positions:
        for index, part in enumerate(history.items[position].parts):
            if part.kind is Kind.RESULT:
                same = results[part.ref]
                if part.tool or not same or same[-1][0] != position:
                    same.append((position, {}))
                same[-1][1][index] = part
    return results


def _ran(ask: Ask, result: list[Part]) -> bool:
    if any(part.failed for part in result):
        return False
    output = "\n".join([part.text for part in result])
    if ask.echoed:
        return bool(_ECHO.search(output)) or (ask.alone and not output.strip())
    # An application may hand the words back, and those can be about a failure.
    return not _REFUSAL.search(output.replace(ask.wanted[0], "")[:VERDICT_CHARS])
