"""Calls the demo's proxy as an application and an operator would."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from prefold.offline.demo.provider import PATH, SimulatedProvider
from prefold.offline.embedded import Embedded
from prefold.offline.samples import Message

MODEL = "simulated-model"


@dataclass(frozen=True, slots=True)
class Answer:
    headers: Mapping[str, str]
    text: str
    input_tokens: int
    cached_tokens: int


@dataclass(frozen=True, slots=True)
class TourClient:
    proxy: Embedded
    provider: SimulatedProvider
    keys: Mapping[str, str]  # by tenant
    admin_token: str

    async def ask(self, tenant: str, body: dict[str, Any], reply: Message, **headers: str) -> Answer:
        """`reply` is what the provider says, if the request reaches it."""
        self.provider.next_reply = reply
        headers = {f"Prefold-{name}": value for name, value in headers.items()} | _bearing(self.keys[tenant])
        async with self.proxy.http.post(PATH, json={"model": MODEL, **body}, headers=headers) as response:
            response.raise_for_status()
            answer = await response.json()
        self.provider.next_reply = None
        text, usage = answer["choices"][0]["message"].get("content") or "", answer["usage"]
        return Answer(response.headers, text, usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"])

    async def admin(self, method: str, route: str, body: object = None) -> Any:
        headers = _bearing(self.admin_token)
        async with self.proxy.http.request(method, f"/prefold/{route}", json=body, headers=headers) as response:
            response.raise_for_status()
            return await response.json()

    async def record_of(self, answer: Answer) -> Any:
        return await self.admin("GET", f"requests/{answer.headers['Prefold-Request-Id']}")


def _bearing(key: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"}
