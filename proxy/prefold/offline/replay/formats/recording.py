"""What a reader finds in a log, whatever its format."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, Protocol

from msgspec import Struct

from prefold.apis.common.format import Fields
from prefold.apis.common.parts import as_text
from prefold.apis.common.rawjson import Unreadable, loads
from prefold.apis.replies.usage import Usage
from prefold_policies.prompt.conversation import Api

LATEST_SECONDS = 10**11  # a larger Unix time is in milliseconds

Json = dict[str, Any]


class Sent(Struct, frozen=True):
    """A request that a provider answered."""

    end: int | None  # how many of the recording's messages it held; None is all
    model: str = ""
    id: str = ""  # the same in every copy of the log
    time: float | None = None
    usage: Usage | None = None
    mark: str | None = None  # the lifetime of a cache mark at its end that the log leaves out; "" is the default
    is_repeat: bool = False  # another branch or file has it too, and was played first


class Recording(Struct, frozen=True):
    """One request, or a history that only grew. A branch or a client's compaction begins another."""

    line: int
    api: Api
    model: str  # empty if the log names none
    body: bytes
    sent: tuple[Sent, ...] = ()  # empty if the log has only the body
    source: str = ""  # the program that wrote the log
    session: str = ""  # an agent's id for the conversation
    agent: str = ""  # within that session, if the work was delegated


class Skipped(Struct, frozen=True):
    line: int
    reason: str  # never quotes the file


class Foreign(Skipped, frozen=True):
    """Sound JSON that is no part of a log."""


class NotALog(Unreadable):
    """What a reader raises for `Foreign`."""


class Remark(Struct, frozen=True):
    """Something about a sound log that bears on the figures. The report counts each kind."""

    text: str


Found = Recording | Skipped | Remark


class Reader(Protocol):
    """For one file."""

    def knows(self, fields: Fields) -> bool: ...

    def read(self, line: int, value: Json) -> Iterator[Found]:
        """May raise Unreadable."""

    def finish(self) -> Iterator[Found]:
        return iter(())


def seconds(value: object) -> float | None:
    """Unix time, from a number or from ISO 8601. A time with no zone is in UTC."""
    if isinstance(value, str) and re.fullmatch(r"[0-9]{10,13}(\.[0-9]+)?", value):
        value = float(value)
    if isinstance(value, int | float):
        return (value / 1000 if value > LATEST_SECONDS else value) if 0 < value < 1000 * LATEST_SECONDS else None
    try:
        moment = datetime.fromisoformat(as_text(value))
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def unquoted(value: Any) -> Any:
    """Databases and CSV files hold JSON as a string, and sometimes that string as JSON again."""
    while isinstance(value, str) and value.lstrip().startswith(("{", "[", '"')):
        try:
            value = loads(value.encode())
        except ValueError:
            break
    return value


def count(value: object) -> int:
    """Exports also spell a count as text, or with a point."""
    number = re.fullmatch(r"\s*([0-9]{1,12})(?:\.0*)?\s*", str(value))
    return int(number[1]) if number else 0
