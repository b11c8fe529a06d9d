"""Gathers what a message's content blocks say, for the APIs that put calls and results among those blocks."""

from prefold_policies.prompt.item import Item, Part, Role, Survival


class BlockReader:
    """A subclass reads each block of its API into these fields, which are those of `Item`."""

    def __init__(self, role: Role) -> None:
        self.role = role
        self.survival = Survival.LEAVES
        self.parts: list[Part] = []
        self.opens: list[str] = []
        self.holds: list[str] = []
        self.closes: list[str] = []
        self.running: list[str] = []
        self.loads: list[str] = []
        self.from_code = False
        self.marks: tuple[str, ...] = ()

    def item(self, raw: bytes, field: str) -> Item:
        return Item(
            raw,
            Role.TOOL if self.role is Role.USER and self.closes else self.role,
            tuple(self.parts),
            opens=tuple(self.opens),
            holds=tuple(self.holds),
            closes=tuple(self.closes),
            running=tuple(self.running),
            from_code=self.from_code,
            loads=tuple(self.loads),
            survival=self.survival,
            continues=self.role is Role.ASSISTANT,  # these APIs merge neighbours that have one role
            marks=self.marks,
            field=field,
        )
