"""An event loop in its own thread, so that servers keep running while a test blocks in a synchronous SDK."""

import asyncio
import threading
import time
from contextlib import AsyncExitStack

import uvloop


class Background:
    def __init__(self):
        self.loop = uvloop.new_event_loop()
        self._stack = AsyncExitStack()
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result(60)

    def enter(self, context):
        return self.run(self._stack.enter_async_context(context))

    def close(self):
        if self.loop.is_running():
            self.run(self._stack.aclose())
            self.loop.call_soon_threadsafe(self.loop.stop)
            self._thread.join()


def wait_for(condition, seconds=20):
    """The condition's first true value. The limit only ends a test that would otherwise hang."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value
