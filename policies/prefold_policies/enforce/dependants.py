"""Which turns depend on a document, because they hold it or reply to it."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Mapping, Sequence

from prefold_policies.prompt.item import Role

SYSTEM_TEXT = -1  # stands for a position

# For each result that holds turns read back: the first and the last position of each run that it may quote.
Quoted = Mapping[int, Sequence[tuple[int, int]]]


def dependants(roles: Iterable[Role], holders: Collection[int], read_back: Quoted) -> set[int]:
    """The `holders`, and the replies that follow each until the user speaks again. All reply to system text.

    A result that may quote any of these brings the document into view again.
    """
    found: list[int] = []
    in_view = always = SYSTEM_TEXT in holders
    replied = False
    for position, role in enumerate(roles if holders else ()):
        if role is Role.USER and replied:
            in_view = always
        runs = read_back.get(position, ())
        if position in holders or any(bisect_left(found, first) < bisect_right(found, last) for first, last in runs):
            found.append(position)
            in_view, replied = True, False
        if in_view and role is Role.ASSISTANT:
            found.append(position)
            replied = True
    return set(found)


def holders_behind(roles: Sequence[Role], read_back: Quoted) -> set[int]:
    """The reverse: each position whose documents would have the last of `roles` among their dependants."""
    found, in_view_from = {len(roles) - 1}, len(roles)
    for position in reversed(range(len(roles))):
        if position in found:
            found.update(*(range(first, last + 1) for first, last in read_back.get(position, ())))
            if roles[position] is Role.ASSISTANT and position < in_view_from:
                in_view_from = _start_of_view(roles, position)
                found.update([SYSTEM_TEXT], range(in_view_from, position))
    return found


def _start_of_view(roles: Sequence[Role], reply: int) -> int:
    start, user_spoke = reply, False
    while start and not (user_spoke and roles[start - 1] is Role.ASSISTANT):
        start -= 1
        user_spoke |= roles[start] is Role.USER
    return start
