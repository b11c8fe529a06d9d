"""What every API's tool results have in common."""

from msgspec.structs import replace

from prefold_policies.prompt.item import Part

EMPTY: tuple[object, ...] = (None, "", [])  # such a result is still a part, since it may have to hold an answer


def with_outcome(result: list[Part], *, failed: bool) -> list[Part]:
    return [replace(part, failed=True) for part in result] if failed else result
