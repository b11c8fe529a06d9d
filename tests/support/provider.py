"""A simulated provider for a `RecordingUpstream`. It counts, caches, bills and refuses, and has no model."""

from collections import defaultdict
from functools import cache

from aiohttp import web
from msgspec.structs import replace

from prefold.apis.routing.paths import route_of
from prefold.engine.shaper import Shaper
from prefold.offline.provider_cache import CacheConditions, ProviderCache
from prefold_policies.prompt.models import profile_of
from tests.support import wire

OVERFLOW = "This model's maximum context length is {limit} tokens. However, your messages resulted in {size} tokens."
LINKED_FILE = "https://files.example/book.pdf"

_SHAPER = Shaper()
prose = cache(wire.prose)  # a growing chat repeats its turns


def talk(requests, seed=0, words=150, opening=None):
    """The history at a chat's request of that number."""
    turns = [(wire.assistant if at % 2 else wire.user)(prose(words, f"{seed}-{at}")) for at in range(2 * requests - 1)]
    return [wire.user(opening), *turns[1:]] if opening else turns


class Provider:
    """`density` is its tokens for each of ours, or a function from the `Received` to that.

    It counts 150,000 tokens for LINKED_FILE. `answered` has the usage of each prompt that it took.
    """

    def __init__(self, upstream, *, window=None, density=1, complaint=OVERFLOW, status=400):
        self.window, self.density, self.complaint, self.status = window, density, complaint, status
        self.answered, self.refused, self.time = [], 0, 0
        self._upstream, self._caches = upstream, defaultdict(ProviderCache)
        upstream.handler = self._handle

    def usage_of(self, path, body, credential="direct"):
        route = route_of("POST", path.partition("?")[0])
        adapter = _SHAPER.adapters[route.api]
        split = adapter.split(body)
        model = route.model or split.fields.model
        profile = profile_of(model)
        prompt = adapter.read(split, route, model, profile)
        conditions = CacheConditions(self.time, route.api in profile.marks_on, prompt.traits.final_mark)
        items = (*prompt.system, *prompt.history.items)
        return self._caches[credential].send(model, profile, prompt.tools, items, conditions)

    async def _handle(self, request, received):
        usage = self.usage_of(received.path, received.body, received.headers.get("Authorization"))
        density = self.density(received) if callable(self.density) else self.density
        size = round(usage.input * density) + 150_000 * (LINKED_FILE.encode() in received.body)
        if self.window and size > self.window:
            self.refused += 1
            complaint = self.complaint.format(size=size, limit=self.window, over=self.window + 1)
            return web.Response(status=self.status, text=complaint)
        self.answered.append(replace(usage, input=size, output=5))
        self._upstream.reply = {"usage": self.answered[-1]}
        return await self._upstream.answer(request, received)


def cost_of(usage):
    """In plain input tokens."""
    return usage.input - 0.9 * usage.cache_read + 0.25 * usage.cache_write
