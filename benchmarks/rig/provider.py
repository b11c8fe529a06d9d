"""A Chat Completions provider that does as little as it can: `python -m benchmarks.rig.provider PORT`.

A stream has X-Events events, X-Pause seconds apart. With a pause, a proxy meets each alone, as it would a model's.
"""

import asyncio
import json
import re
import sys
from itertools import cycle, islice

import uvloop
from aiohttp import web

from tests.support.replies import reply_body, reply_events

EVENTS = 200
PAUSE_SECONDS = 0.001

_STREAMS = re.compile(rb'"stream": ?true')
_WHOLE = json.dumps(reply_body("chat", text="A word. " * 30)).encode()
# The words differ, because LiteLLM ends a stream that repeats itself.
_OPENING, *_WORDS, _FINISH, _USAGE, _DONE = reply_events("chat", text="Here is yet another word")


async def answer(request: web.Request) -> web.StreamResponse:
    if not _STREAMS.search(await request.read()):
        return web.Response(body=_WHOLE, content_type="application/json")
    pause = float(request.headers.get("X-Pause", PAUSE_SECONDS))
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    await response.write(_OPENING + _WORDS[-1])
    for word in islice(cycle(_WORDS), int(request.headers.get("X-Events", EVENTS))):
        await asyncio.sleep(pause)
        await response.write(word)
    await response.write_eof(_FINISH + _USAGE + _DONE)
    return response


if __name__ == "__main__":
    application = web.Application(client_max_size=2**28)
    application.router.add_post("/v1/chat/completions", answer)
    options = {"access_log": None, "handler_cancellation": True, "backlog": 2048, "loop": uvloop.new_event_loop()}
    web.run_app(application, host="127.0.0.1", port=int(sys.argv[1]), **options)
