"""A text stream whose writer never waits and never fails: a thread does the writing, and what it cannot is dropped."""

import io
import os
import selectors
import stat
import threading
from collections.abc import Iterator
from queue import SimpleQueue
from typing import TextIO

MAX_WAITING_BYTES = 4 * 2**20
ATOMIC_WRITE = 4096  # bytes; a pipe may mix a longer write with another worker's
DRAIN_SECONDS = 1.0


class LogStream(io.TextIOBase):
    def __init__(self, file: TextIO | None) -> None:
        """`file` is None where the process was started without it."""
        self._file = file
        self._lost = 0
        self._begin()
        if hasattr(os, "register_at_fork"):  # a new worker reports what its supervisor has lost
            os.register_at_fork(after_in_child=self._begin, after_in_parent=self.take_lost)

    def write(self, text: str) -> int:
        data = text.encode(errors="backslashreplace")
        with self._lock:
            if self._waiting_bytes + len(data) > MAX_WAITING_BYTES or not self._has_thread():
                self._lost += data.count(b"\n")
            else:
                self._waiting_bytes += len(data)
                self._queue.put(data)
        return len(text)

    def isatty(self) -> bool:
        return self._file is not None and self._file.isatty()

    def take_lost(self) -> int:
        """Returns how many lines were dropped since the last call."""
        with self._lock:
            lost, self._lost = self._lost, 0
        return lost

    def drain(self) -> None:
        """Writes the remaining lines before the process ends. It gives up on a reader that has stopped."""
        with self._lock:
            self._lock.wait_for(lambda: not self._waiting_bytes, DRAIN_SECONDS)

    def _begin(self) -> None:
        """Starts afresh.

        A forked worker does so too, since it has none of its parent's threads and must not repeat its lines.
        """
        self._lock = threading.Condition()
        self._queue: SimpleQueue[bytes] = SimpleQueue()
        self._waiting_bytes = 0
        self._started = False

    def _has_thread(self) -> bool:
        if not self._started:
            try:
                threading.Thread(target=self._run, name="log", daemon=True).start()
            except RuntimeError:  # the system allows no more
                return False
            self._started = True
        return True

    def _run(self) -> None:
        torn = False
        while True:
            data = self._queue.get()
            unwritten = self._write_out(b"\n" + data if torn else data)
            if written := data[: max(0, len(data) - unwritten)]:
                torn = bool(unwritten) and not written.endswith(b"\n")  # the next line must not join half of one
            with self._lock:
                self._lost += data.count(b"\n", len(written))
                self._waiting_bytes -= len(data)
                self._lock.notify_all()

    def _write_out(self, data: bytes) -> int:
        """Returns how many bytes a full disk or a closed pipe left unwritten."""
        unwritten = len(data)
        try:
            if self._file is not None:
                descriptor = self._file.fileno()
                for piece in [data] if stat.S_ISREG(os.fstat(descriptor).st_mode) else _in_whole_lines(data):
                    while piece:
                        count = _write_some(descriptor, piece)
                        piece, unwritten = piece[count:], unwritten - count
        except (OSError, ValueError):
            pass
        return unwritten


def _in_whole_lines(data: bytes) -> Iterator[bytes]:
    start = 0
    while start < len(data):
        end = data.rfind(b"\n", start, start + ATOMIC_WRITE) + 1 or data.find(b"\n", start) + 1 or len(data)
        yield data[start:end]
        start = end


def _write_some(descriptor: int, data: bytes) -> int:
    try:
        return os.write(descriptor, data)
    except BlockingIOError:  # whoever started us made the pipe so
        with selectors.DefaultSelector() as selector:
            selector.register(descriptor, selectors.EVENT_WRITE)
            selector.select()
        return 0
