"""Holds the recordings between reading and playing, in a temporary database that has no name.

Exports often list the newest request first, a sweep has to know the sizes before it begins, and a pipe can be read
only once. None of that may take memory in proportion to the logs.
"""

import sqlite3
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from prefold.offline.replay.recording import LoggedRequest, Recording

_DECODER = msgspec.msgpack.Decoder(Recording)


class Spool:
    def __init__(self) -> None:
        self._files: list[str] = []
        self._database = sqlite3.connect("")
        self._database.executescript(
            """
            PRAGMA journal_mode = OFF;
            CREATE TABLE recordings (time REAL, file INTEGER, recording BLOB);
            CREATE INDEX by_time ON recordings (time);
            CREATE TABLE seen (id TEXT PRIMARY KEY) WITHOUT ROWID;
            """
        )
        self.size = 0  # The bytes in all the bodies.

    def add(self, file: str, recording: Recording) -> None:
        if self._files[-1:] != [file]:
            self._files.append(file)
        self.size += len(recording.body)
        row = (
            recording.requests[0].time if recording.requests else None,
            len(self._files) - 1,
            msgspec.msgpack.encode(recording),
        )
        self._database.execute("INSERT INTO recordings VALUES (?, ?, ?)", row)

    def __iter__(self) -> Iterator[tuple[str, Recording]]:
        """Gives each recording with its file's name, oldest first. Those with no time keep their order."""
        self._database.execute("DELETE FROM seen")
        for file, packed in self._database.execute("SELECT file, recording FROM recordings ORDER BY time, rowid"):
            recording = _DECODER.decode(packed)
            yield self._files[file], replace(recording, requests=tuple(map(self._checked, recording.requests)))

    def close(self) -> None:
        self._database.close()

    def _checked(self, logged: LoggedRequest) -> LoggedRequest:
        is_new = not logged.id or self._database.execute("INSERT OR IGNORE INTO seen VALUES (?)", (logged.id,)).rowcount
        return replace(logged, is_repeat=not is_new)
