"""Reads what the proxy has counted, and bills prompts as a provider with a prompt cache would."""

import json
from bisect import bisect

from prometheus_client.parser import text_string_to_metric_families

from prefold.apis.replies.usage import Usage
from tests.support.wire import PATHS, request, without_marks


def metric(proxy, name, **labels):
    """The sum of the samples that have these labels."""
    lines = [line for line in proxy.http.get("/metrics").text.splitlines() if line.startswith(f"prefold_{name}")]
    families = text_string_to_metric_families("\n".join(lines))
    samples = [sample for family in families for sample in family.samples if sample.name == f"prefold_{name}"]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def record_of(proxy, response):
    return proxy.admin("GET", f"/prefold/requests/{response.headers['Prefold-Request-Id']}").json()


def ask(proxy, turns, api="chat", headers=None, **fields):
    """Sends one request, and returns its audit record."""
    return record_of(proxy, proxy.post(PATHS[api], request(api, turns, **fields), headers))


def growing(turns):
    """Each history that a client sends in the course of a conversation."""
    return [turns[:end] for end in range(1, len(turns) + 1, 2)]


def _shared(one, other):
    return bisect(range(1, len(one) + 1), False, key=lambda size: one[:size] != other[:size])


class CachingProvider:
    """A `reply` for the recording upstream. A token is five characters of JSON, so it never agrees with the proxy."""

    def __init__(self, remembers=3):
        self.remembers = remembers
        self.prompts = []
        self.usages = []

    def __call__(self, received):
        return {"usage": self.bill(received.json)}

    def bill(self, body):
        fields = ("tools", "system", "systemInstruction", "messages", "input", "contents")
        prompt = json.dumps([without_marks(body.get(field)) for field in fields])
        tokens, needs_marks = len(prompt) // 5, "max_tokens" in body
        caches = tokens >= 1024 and (not needs_marks or "cache_control" in json.dumps(body))
        shared = max((_shared(prompt, seen) // 5 for seen in self.prompts[-self.remembers :]), default=0)
        read = shared if caches and shared >= 1024 else 0
        self.prompts += [prompt] * caches
        self.usages.append(Usage(tokens, read, tokens - read if caches and needs_marks else 0, output=5))
        return self.usages[-1]
