"""Holds the recordings between reading and playing, in a temporary database that has no name.

Exports often list the newest request first, a sweep has to know the sizes before it begins, and a pipe can be read
only once. None of that may take memory in proportion to the logs.
"""

import sqlite3
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from prefold.offline.replay.formats.recording import Recording, Sent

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
        self.size = 0  # of all the bodies, in bytes

    def add(self, file: str, recording: Recording) -> None:
        if self._files[-1:] != [file]:
            self._files.append(file)
        self.size += len(recording.body)
        row = (
            recording.sent[0].time if recording.sent else None,
            len(self._files) - 1,
            msgspec.msgpack.encode(recording),
        )
        self._database.execute("INSERT INTO recordings VALUES (?, ?, ?)", row)

    def __iter__(self) -> Iterator[tuple[str, Recording]]:
        """Each with its file: the oldest first, or else as they were added."""
        self._database.execute("DELETE FROM seen")
        for file, packed in self._database.execute("SELECT file, recording FROM recordings ORDER BY time, rowid"):
            recording = _DECODER.decode(packed)
            yield self._files[file], replace(recording, sent=tuple(map(self._checked, recording.sent)))

    def close(self) -> None:
        self._database.close()

    def _checked(self, sent: Sent) -> Sent:
        is_new = not sent.id or self._database.execute("INSERT OR IGNORE INTO seen VALUES (?)", (sent.id,)).rowcount
        return replace(sent, is_repeat=not is_new)
