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

LATEST_SECONDS = 10**11  # A larger Unix time is in milliseconds.

Json = dict[str, Any]


class LoggedRequest(Struct, frozen=True):
    """What a log says of one request, beside its messages."""

    end: int | None  # The request held this many of the recording's messages, or all of them if None.
    model: str = ""
    id: str = ""  # It is the same in every copy of the log.
    time: float | None = None
    usage: Usage | None = None
    mark: str | None = None  # The lifetime of a final cache mark that the log leaves out. "" is the API's default.
    is_repeat: bool = False  # Another branch or file has this request too, and was played first.


class Compaction(Struct, frozen=True):
    """The client ran short of room, and replaced all that came before `start` with the messages from there to `end`."""

    start: int
    end: int


class Recording(Struct, frozen=True):
    """One request, or one branch of an agent's session.

    A session's body holds the messages from both sides of each automatic compaction, since a client behind a budget
    would not have compacted. A compaction that the user asked for happens anyway, so it begins a new recording.
    """

    line: int
    api: Api
    model: str  # It is empty if the log names none.
    body: bytes
    requests: tuple[LoggedRequest, ...] = ()  # It is empty if the log has only the body.
    source: str = ""  # The program that wrote the log.
    session: str = ""  # An agent's own id for the conversation.
    agent: str = ""  # The sub-agent within that session, if the work was delegated.
    compactions: tuple[Compaction, ...] = ()


class Skipped(Struct, frozen=True):
    """A record that cannot be played. The reason never quotes the file, which may hold secrets."""

    line: int
    reason: str


class Unrelated(Skipped, frozen=True):
    """Valid JSON that is no part of a log."""


class NotALog(Unreadable):
    """A reader raises this for a value that is `Unrelated`."""


class Remark(Struct, frozen=True):
    """Something about a valid log that affects the figures. The report counts each kind."""

    text: str


Entry = Recording | Skipped | Remark


class Reader(Protocol):
    """Reads one program's format. Each file gets new readers, so a reader may keep state between lines."""

    def knows(self, fields: Fields) -> bool: ...

    def read(self, line: int, value: Json) -> Iterator[Entry]:
        """Raises Unreadable if the value is damaged."""

    def finish(self) -> Iterator[Entry]:
        """Gives what had to wait for the end of the file."""
        return iter(())


def seconds(value: object) -> float | None:
    """Reads a Unix time or an ISO 8601 one, which is in UTC unless it has a zone. Anything else gives None."""
    if isinstance(value, str) and re.fullmatch(r"[0-9]{10,13}(\.[0-9]+)?", value := value.strip()):
        value = float(value)
    if isinstance(value, int | float) and not isinstance(value, bool):
        if not 0 < value < 1000 * LATEST_SECONDS:
            return None
        return value / 1000 if value > LATEST_SECONDS else float(value)
    try:
        moment = datetime.fromisoformat(as_text(value))
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def unquoted(value: Any) -> Any:
    """Parses JSON that a database or a CSV file holds as a string, which is sometimes encoded twice."""
    while isinstance(value, str) and value.lstrip().startswith(("{", "[", '"')):
        try:
            value = loads(value.encode())
        except ValueError:
            break
    return value


def count(value: object) -> int:
    """Reads a count, which exports may write as text, as in "2,310" or "2310.0". Anything else gives 0."""
    number = re.fullmatch(r"\s*([0-9]{1,12}|[0-9]{1,3}(?:,[0-9]{3}){1,3})(?:\.0*)?\s*", str(value))
    return int(number[1].replace(",", "")) if number else 0
