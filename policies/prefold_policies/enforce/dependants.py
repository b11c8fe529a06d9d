"""Which turns depend on a document, because they hold it or reply to it."""

from collections.abc import Collection, Iterable, Sequence

from prefold_policies.prompt.conversation import Role

SYSTEM_TEXT = -1  # stands for a position


def dependants(roles: Iterable[Role], holders: Collection[int], read_back: Collection[int] = ()) -> set[int]:
    """The `holders`, and the replies that follow each until the user speaks again. All reply to system text.

    A result at a `read_back` position may quote any earlier turn, so it brings the document into view again.
    """
    found: set[int] = set()
    in_view = always = SYSTEM_TEXT in holders
    replied = False
    for position, role in enumerate(roles if holders else ()):
        if role is Role.USER and replied:
            in_view = always
        if position in holders or (found and position in read_back):
            found.add(position)
            in_view, replied = True, False
        if in_view and role is Role.ASSISTANT:
            found.add(position)
            replied = True
    return found


def holders_behind(roles: Sequence[Role], read_back: Collection[int]) -> set[int]:
    """The reverse: each position whose documents would have the last of `roles` among their dependants."""
    last = start = len(roles) - 1
    if last < 0 or roles[last] is not Role.ASSISTANT:
        return set(range(last + 1)) if last in read_back else {last}
    user_spoke = False
    while start and not (user_spoke and roles[start - 1] is Role.ASSISTANT):
        start -= 1
        user_spoke |= roles[start] is Role.USER
    return {SYSTEM_TEXT, *range(0 if any(start <= at <= last for at in read_back) else start, last + 1)}
