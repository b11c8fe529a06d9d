"""A pipe whose reader has stopped."""

import os
from contextlib import contextmanager, suppress


@contextmanager
def full_pipe():
    """Its writing end."""
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb"), os.fdopen(writing, "w") as file:
        os.set_blocking(writing, False)
        with suppress(BlockingIOError):
            while True:
                os.write(writing, bytes(4096))
        os.set_blocking(writing, True)
        yield file
