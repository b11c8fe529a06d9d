"""Calls the reader or the extractor model, and counts its calls and tokens."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from prefold.errors import StartupError
from prefold.extraction.endpoint import CallFailed, Completion, Endpoint
from prefold.upstream.sender import Sender


@dataclass
class Model:
    role: str
    name: str
    endpoint: Endpoint
    timeout: float
    upstream: Sender
    calls: Counter[str] = field(default_factory=Counter)  # Counted as "answered", or by the reason for failure.
    tokens: int = 0

    async def complete(self, request: Mapping[str, object]) -> Completion | None:
        """Returns None if the call failed. An endpoint that has never answered ends the run instead."""
        try:
            completion = await self.endpoint.complete(self.upstream, {**request, "model": self.name}, self.timeout)
        except CallFailed as failure:
            if not self.calls["answered"]:
                url = self.endpoint.url.with_user(None).with_query(None)
                raise StartupError(f"the {self.role} at {url} did not answer: {failure}") from None
            self.calls[str(failure)] += 1
            return None
        self.calls["answered"] += 1
        self.tokens += completion.usage.input + completion.usage.output if completion.usage else 0
        return completion
