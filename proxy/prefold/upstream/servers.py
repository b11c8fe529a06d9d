"""Asks a server that a team runs itself for its context window, which no table of models can know.

Such a server is often started with a far smaller window than its model was trained for. Each kind of server has a
page that tells, and we try them in turn. A failure costs nothing but the knowledge.
"""

import asyncio
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import urlencode

import msgspec
import structlog
from msgspec import Struct
from yarl import URL

from prefold.apis.common.parts import as_dict, as_list, as_text
from prefold.apis.registry import CREDENTIAL_HEADERS, cloud_at
from prefold.errors import Refusal
from prefold.request.caller import Destination
from prefold.upstream.client import BROKEN
from prefold.upstream.recent import Recent
from prefold.upstream.sender import Sender
from prefold.upstream.urls import url_for

WAIT_SECONDS = 1  # how long a request waits for the first answer
ASK_SECONDS = 5  # for all pages together
ASK_AGAIN_SECONDS = 300
MAX_PAGE_BYTES = 2**20
MAX_MODELS_A_MINUTE = 20  # on one server, since a client can make names up
MAX_MODELS = 1000
WINDOWS = range(256, 10**8)  # any other figure is a placeholder

_VENDOR_HOST = re.compile(
    r"""(?:^|\.) (?:
        (?: openai | anthropic | googleapis | azure | deepseek | groq | aliyuncs | minimaxi | cohere )\.com
      | (?: openrouter | mistral | x | moonshot | together | fireworks | cerebras | perplexity | z )\.ai
      | moonshot\.cn | bigmodel\.cn | minimax\.io | together\.xyz | api\.kimi\.com
    ) $""",
    re.VERBOSE,
)

log = structlog.get_logger()

Headers = Callable[[], Mapping[str, str]]  # makes those that the request will be sent with, in lower case


class ServerFacts(Struct, frozen=True):
    window: int | None = None
    takes_salt: bool | None = False  # None while the server has not said what it is
    may_tell_later: bool = False  # it was down, refused the key, or had not loaded the model


@dataclass(slots=True)
class _Asked:
    facts: ServerFacts = ServerFacts(takes_salt=None)  # noqa: RUF009 (it is frozen)
    task: asyncio.Task[None] | None = None
    began: float = float("-inf")
    after_reply: bool = False  # the last asking followed a good reply, so the model was loaded and the key was good


@lru_cache(maxsize=256)
def is_vendor(base_url: str) -> bool:
    return bool(cloud_at(base_url) or _VENDOR_HOST.search(URL(base_url).host or ""))


class Servers:
    def __init__(self, sender: Sender) -> None:
        self._sender = sender
        self._asked = Recent[_Asked](MAX_MODELS, 86_400)
        self._askings = Recent[int](MAX_MODELS, 60)
        self._running: set[asyncio.Task[None]] = set()

    async def facts(self, destination: Destination, model: str, headers: Headers) -> ServerFacts:
        """Only a request that finds the window unknown waits. Known facts are renewed in the background."""
        asked = self._asked.get((destination.base_url, model)) or _Asked()
        if time.monotonic() - asked.began > ASK_AGAIN_SECONDS:
            self._begin(asked, destination, model, headers, after_reply=False)
        if asked.task and not asked.task.done() and not asked.facts.window:
            await asyncio.wait([asked.task], timeout=max(0, asked.began + WAIT_SECONDS - time.monotonic()))
        return asked.facts

    def ask_again(self, destination: Destination, model: str, headers: Headers) -> None:
        """For after a good reply, when a server that could not tell before may be able to. It asks only once."""
        asked = self._asked.get((destination.base_url, model))
        if asked and asked.facts.may_tell_later and not asked.after_reply:
            self._begin(asked, destination, model, headers, after_reply=True)

    def close(self) -> None:
        for task in self._running:
            task.cancel()

    def _begin(
        self, asked: _Asked, destination: Destination, model: str, headers: Headers, *, after_reply: bool
    ) -> None:
        minute = destination.base_url, time.monotonic() // 60
        if (askings := self._askings.get(minute) or 0) >= MAX_MODELS_A_MINUTE:
            return
        self._askings.put(minute, askings + 1)
        self._asked.put((destination.base_url, model), asked)
        keys = {name: value for name, value in headers().items() if name in CREDENTIAL_HEADERS}
        asked.began, asked.after_reply = time.monotonic(), after_reply
        asked.task = asyncio.create_task(self._renew(asked, _Inquiry(self._sender, destination, model, keys)))
        self._running.add(asked.task)
        asked.task.add_done_callback(self._running.discard)

    async def _renew(self, asked: _Asked, inquiry: "_Inquiry") -> None:
        old, new = asked.facts, await inquiry.run()
        # Ollama forgets a model that it has unloaded, and will load it again with the same window.
        takes_salt = old.takes_salt if new.takes_salt is None else new.takes_salt
        asked.facts = ServerFacts(new.window or old.window, takes_salt, new.may_tell_later)
        if new.window and new.window != old.window:
            host = URL(inquiry.destination.base_url).host
            log.info("server_window", upstream=host, model=inquiry.model, window=new.window)


@dataclass(slots=True)
class _Inquiry:
    """One round of questions about one model."""

    sender: Sender
    destination: Destination
    model: str
    keys: dict[str, str]
    takes_salt: bool | None = None
    may_tell_later: bool = False

    async def run(self) -> ServerFacts:
        with suppress(Refusal, *BROKEN, TimeoutError):
            async with asyncio.timeout(ASK_SECONDS):
                for ask in (self._vllm_or_sglang, self._llama_cpp, self._ollama, self._lm_studio):
                    if windows := [each for each in await ask() if type(each) is int and each in WINDOWS]:
                        return ServerFacts(min(windows), self.takes_salt)
            return ServerFacts(None, self.takes_salt, self.may_tell_later)
        return ServerFacts(None, self.takes_salt, may_tell_later=True)

    async def _vllm_or_sglang(self) -> list[object]:
        listed = _objects((await self._page("/v1/models")).get("data"))
        if not self.may_tell_later:
            owners = {as_text(each.get("owned_by")) for each in listed}
            self.takes_salt = bool(owners & {"vllm", "sglang"}) or any("max_model_len" in each for each in listed)
        sized = [each for each in listed if each.get("max_model_len")]
        names = [self.model, *(each.get("parent") for each in listed if each.get("id") == self.model)]  # of a LoRA
        # SGLang serves its one model under any name.
        found = [each for each in sized if each.get("id") in names] or (sized if len(listed) == 1 else [])
        return [each["max_model_len"] for each in found]

    async def _llama_cpp(self) -> list[object]:
        page = await self._page("/props", urlencode({"model": self.model}, errors="replace"))
        return [as_dict(page.get("default_generation_settings")).get("n_ctx")]

    async def _ollama(self) -> list[object]:
        page, name = await self._page("/api/ps"), self.model.lower()
        self.may_tell_later |= "models" in page
        loaded = _objects(page.get("models"))
        named = (each for each in loaded if as_text(each.get("name") or each.get("model")).lower() in _tagged(name))
        return [each.get("context_length") for each in named]

    async def _lm_studio(self) -> list[object]:
        page = await self._page("/api/v1/models")
        self.may_tell_later |= "models" in page
        return [
            as_dict(instance.get("config")).get("context_length")
            for model in _objects(page.get("models"))
            for instance in _objects(model.get("loaded_instances"))
            if self.model in (instance.get("id"), model.get("key"))
        ]

    async def _page(self, path: str, query: str = "") -> dict[str, Any]:
        """Empty if the server has no such page, or if it is too large or is not JSON."""
        url, body = url_for(self.destination, path, query), bytearray()
        headers = {**self.keys, "User-Agent": "prefold", "Accept": "application/json"}
        async with await self.sender.send("GET", url, headers, None, decode=False) as reply:
            self.may_tell_later |= reply.status in (401, 403, 429) or reply.status >= 500
            while reply.status == 200 and len(body) <= MAX_PAGE_BYTES and (piece := await reply.content.readany()):
                body += piece
        with suppress(ValueError, RecursionError):
            return as_dict(msgspec.json.decode(body)) if len(body) <= MAX_PAGE_BYTES else {}
        return {}


def _objects(value: object) -> list[dict[str, Any]]:
    return [as_dict(each) for each in as_list(value)]


def _tagged(name: str) -> tuple[str, str]:
    return name, f"{name}:latest"
