"""Names the tool behind a stretch of a history, without a walk over all of it."""

from prefold_policies.compact.ledger.passages import Origin
from prefold_policies.prompt.conversation import History, Kind, tool_names


def tool_behind(history: History, position: int, origin: Origin) -> str:
    part = history.items[position].parts[origin.part]
    if part.tool or part.kind is not Kind.RESULT:
        return part.tool
    start = position
    while not history.settled[start]:  # most APIs name it only in the call
        start -= 1
    return tool_names(history.items[at] for at in range(start, position)).get(part.ref, "")
