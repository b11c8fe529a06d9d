"""The simulated provider. It has a prompt cache and no model: each reply is handed to it beforehand."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from prefold.apis.common.rawjson import dumps
from prefold.apis.routing.paths import route_of
from prefold.config.options import MIB
from prefold.engine.shaper import Shaper
from prefold.offline.embedded import LOOPBACK
from prefold.offline.provider_cache import ProviderCache
from prefold.offline.samples import Message
from prefold_policies.prompt.conversation import Api
from prefold_policies.prompt.models import profile_of

LIKE = "gpt-5.6"  # the model whose cache rules and prices it borrows
PATH = "/v1/chat/completions"


class SimulatedProvider:
    def __init__(self) -> None:
        self.next_reply: Message | None = None
        self.reply_to_reminder: Message | None = None  # it is given in place of the next reply, if a note is asked for
        self.last_prompt: list[str] = []  # the text of each message in its history
        self._adapter = Shaper(32 * MIB).adapters[Api.CHAT]
        self._cache, self._profile = ProviderCache(), profile_of(LIKE)

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[str]:
        """Serves on loopback, and yields the base URL."""
        application = web.Application()
        application.router.add_route("POST", "/{path:.*}", self._answer)
        runner = web.AppRunner(application, access_log=None)
        await runner.setup()
        try:
            await web.TCPSite(runner, LOOPBACK, 0).start()
            yield f"http://{LOOPBACK}:{runner.addresses[0][1]}"
        finally:
            await runner.cleanup()

    async def _answer(self, request: web.Request) -> web.Response:
        reply, self.next_reply = self.next_reply, None
        if reply is None:
            message = "The demo's simulated provider answers only its tour. For real traffic, use `prefold serve`."
            return web.json_response({"error": {"message": message, "type": "invalid_request_error"}}, status=400)
        split = self._adapter.split(await request.read())
        prompt = self._adapter.read(split, route_of("POST", PATH), LIKE, self._profile)
        self.last_prompt = [item.text for item in prompt.history.items]
        if self.reply_to_reminder and self.last_prompt[-1].startswith("<prefold-reminder>"):
            reply, self.reply_to_reminder = self.reply_to_reminder, None
        usage = self._cache.send(LIKE, self._profile, prompt.tools, prompt.system + prompt.history.items)
        output = self._adapter.reader(self._profile).item(dumps(reply)).tokens
        cached = {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write}
        finish = "tool_calls" if "tool_calls" in reply else "stop"
        return web.json_response(
            {
                "id": "simulated",
                "object": "chat.completion",
                "model": split.fields.value("model"),
                "choices": [{"index": 0, "message": reply, "finish_reason": finish}],
                "usage": {"prompt_tokens": usage.input, "completion_tokens": output, "prompt_tokens_details": cached},
            }
        )
