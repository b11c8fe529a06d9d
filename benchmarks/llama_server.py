"""What a real llama-server does for one growing chat: direct, behind a sliding window, and behind prefold.

    python -m benchmarks.llama_server [--layers 1] [--clock]

Cache hits and tokens processed are the server's own figures. The first use downloads llama.cpp and a model of 135M
parameters with `micromamba`. Times mean something only on an idle machine.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from benchmarks.rig.report import print_row, print_table
from prefold.offline.evaluation.suite import generate
from prefold.offline.samples import Message
from tests.integration.local_model import chat_server
from tests.support.proxy import ProcessProxy, ProxyClient

WINDOW, LARGE_WINDOW, MAX_TOKENS = 2048, 8192, 200
CHAT_TOKENS = 5000  # by prefold's count
JOINED = 3  # the generated messages are very short, so this many make one
ROLES = ("user", "assistant")
PATIENCE = 1800  # seconds
COLUMNS = ["", "Answered", "Prompt tokens", "From the cache", "Processed", "First token, median", "Mean", "Worst"]

Messages = list[Message]


@dataclass(frozen=True)
class Answer:
    cached: int
    processed: int
    first_token_seconds: float


def requests_of(messages: Messages, *, with_clock: bool) -> Iterator[Messages]:
    system, *rest = messages
    asked, answered = ([each["content"] for each in rest if each["role"] == role and each["content"]] for role in ROLES)
    turns = [
        {"role": role, "content": " ".join(texts[start : start + JOINED])}
        for start in range(0, min(len(asked), len(answered)), JOINED)
        for role, texts in zip(ROLES, (asked, answered), strict=True)
    ]
    for length in range(1, len(turns) + 1, 2):
        clock = f"Current time: 2026-03-02 {9 + length // 60:02}:{length % 60:02}:00\n" * with_clock
        yield [system | {"content": clock + system["content"]}, *turns[:length]]


def sliding(server: ProxyClient) -> Callable[[Messages], Messages]:
    """Keeps the system text, the first task and the newest turns that fit, by the server's own exact count."""
    dropped = 0

    def size(messages: Messages) -> int:
        prompt = server.post("/apply-template", {"messages": messages}).json()["prompt"]
        return len(server.post("/tokenize", {"content": prompt}).json()["tokens"])

    def slide(messages: Messages) -> Messages:
        nonlocal dropped
        while size(kept := messages[:2] + messages[2 + dropped :]) > WINDOW - MAX_TOKENS:
            dropped += 2
        return kept

    return slide


def ask(client: ProxyClient, messages: Messages) -> Answer | None:
    """None if the request was refused."""
    # The chat's replies are scripted, so llama.cpp's own `n_predict` stops the model after one token.
    body = {"model": "smol", "messages": messages, "max_tokens": MAX_TOKENS, "n_predict": 1, "stream": True}
    began, first, timings = time.perf_counter(), 0.0, {}
    once = {"Connection": "close"}  # the server closes it after a stream anyway
    with client.http.stream("POST", "/v1/chat/completions", json=body, headers=once, timeout=PATIENCE) as reply:
        if reply.status_code != 200:
            return None
        for chunk in (json.loads(line[6:]) for line in reply.iter_lines() if line.startswith("data: {")):
            first = first or time.perf_counter() - began
            timings = chunk.get("timings", timings)
    return Answer(timings["cache_n"], timings["prompt_n"], first)


def play(way: str, requests: list[Messages], layers: int | None) -> None:
    with ExitStack() as stack:
        window = LARGE_WINDOW if way == "Direct, in a window four times as large" else WINDOW
        client = ProxyClient(stack.enter_context(chat_server(window=window, layers=layers)))
        fit = sliding(client) if way == "Sliding window" else list
        if way == "prefold":
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            client = ProcessProxy(["--port", 0, "--upstream", client.url, "--data-dir", folder], folder / "log")
            stack.callback(client.stop)
        answers = [answer for messages in requests if (answer := ask(client, fit(messages)))]
    cached, processed = sum(each.cached for each in answers), sum(each.processed for each in answers)
    seconds = [each.first_token_seconds for each in answers]
    times = (f"{summary(seconds):.2f} s" for summary in (statistics.median, statistics.mean, max))
    total = cached + processed
    print_row(
        way, f"{len(answers)} of {len(requests)}", f"{total:,}", f"{cached / total:.0%}", f"{processed:,}", *times
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--layers", type=int, help="cut the model short: the same counts, in far less time")
    parser.add_argument("--clock", action="store_true", help="put the time at the top of the system text")
    options = parser.parse_args()
    requests = list(requests_of(generate("en", 1, CHAT_TOKENS, seed=1)[0].messages, with_clock=options.clock))
    print_table(f"llama-server with a window of {WINDOW:,} tokens, on one thread", COLUMNS)
    for way in ("Direct", "Direct, in a window four times as large", "Sliding window", "prefold"):
        play(way, requests, options.layers)


if __name__ == "__main__":
    main()
