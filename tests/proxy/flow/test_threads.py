"""Slow work stays off the event loop, takes its turn by size, and stops when its client leaves."""

import asyncio
import json
import sys
import threading
import time

import pytest
import tiktoken

from prefold.flow.threads import QUICK_EFFORT, THREADS, Threads
from prefold_policies.effort import SLOW, spend
from tests.support import wire

MIB = 2**20
MAX_CALLS = 60_000  # of Python functions, on the loop, for one request; reading any of these bodies takes far more


class Endless:
    """Work that goes on, a step at a time, until it is told to end."""

    def __init__(self):
        self.began, self.may_end, self.ended = threading.Event(), threading.Event(), threading.Event()

    def __call__(self):
        spend(SLOW)
        self.began.set()
        try:
            while not self.may_end.wait(0.001):
                spend(1)
        finally:
            self.ended.set()


@pytest.fixture
def threads():
    threads = Threads()
    yield threads
    threads.close()


def slow_thread_name():
    spend(SLOW)
    return threading.current_thread().name


async def test_quick_work_needs_no_thread(threads):
    assert await threads.run(100, lambda: spend(100) or threading.current_thread()) is threading.current_thread()


async def until_it_passes(threads, crowd, **small):
    running = [asyncio.create_task(threads.run(MIB, work)) for work in crowd]
    await asyncio.to_thread(crowd[0].began.wait, 20)
    try:
        return await asyncio.wait_for(threads.run(work=slow_thread_name, **small), 20)
    finally:
        for work in crowd:
            work.may_end.set()
        await asyncio.wait_for(asyncio.gather(*running), 20)


@pytest.mark.parametrize("small", [{"body_bytes": MIB - 1}, {"body_bytes": 2 * MIB, "known_bytes": 2 * MIB - 99}])
async def test_a_smaller_or_a_warm_request_passes_more_cold_ones_than_there_are_threads(threads, monkeypatch, small):
    monkeypatch.setattr("prefold.flow.threads.BYTES_A_SECOND", 0)
    assert await until_it_passes(threads, [Endless() for _ in range(THREADS + 6)], **small)


async def test_small_work_cannot_starve_a_large_request(threads):
    small = Endless()

    async def large():
        try:
            return await threads.run(60 * MIB, lambda: [spend(SLOW) or time.sleep(0.001) for _ in range(30)])
        finally:
            small.may_end.set()

    steps, _ = await asyncio.wait_for(asyncio.gather(large(), threads.run(100, small)), 20)
    assert (len(steps), small.began.is_set()) == (30, True)


async def test_work_stops_when_its_caller_is_cancelled_whether_it_runs_or_waits(threads):
    first, second = Endless(), Endless()
    running = asyncio.create_task(threads.run(MIB, first))
    await asyncio.to_thread(first.began.wait, 20)
    waiting = asyncio.create_task(threads.run(60 * MIB, second))
    await asyncio.sleep(0.05)
    waiting.cancel()
    await asyncio.sleep(0)
    running.cancel()
    assert await asyncio.to_thread(first.ended.wait, 20)
    await asyncio.wait_for(threads.run(90 * MIB, slow_thread_name), 20)
    assert not second.began.is_set()


def chat_turns(count):
    speakers = (wire.user, wire.assistant)
    return [speakers[at % 2](f"Where is parcel {at}? Keep it under {at} EUR.") for at in range(count)]


def marked_turns():
    turns = wire.agent_run(1)
    for number in range(600):
        text = f'<prefold-document id="pay">{wire.prose(60, number)}</prefold-document>'
        turns += [wire.assistant("", [(f"c{number}", "find", {})]), wire.results((f"c{number}", "find", text))]
    return turns


HEAVY = {
    "a long agent run": lambda: wire.request("messages", wire.agent_run(600)),
    "many short turns": lambda: wire.request("messages", chat_turns(4001)),
    "one huge result": lambda: wire.request("messages", wire.agent_run(1, words=90_000)),
    "many tools": lambda: wire.request("messages", chat_turns(1), tools=[f"t{9999 - at}" for at in range(4000)]),
    "long system text": lambda: wire.request("messages", chat_turns(1), system="Be kind.\n" * 40_000),
    "withheld documents": lambda: wire.request("messages", marked_turns()),
}


@pytest.mark.parametrize("name", HEAVY)
def test_slow_work_never_runs_on_the_event_loop(start_proxy, monkeypatch, name):
    """Work is counted and not timed: calls of Python functions, and characters given to the tokenizer."""
    on_loop, encode = {"calls": 0, "characters": 0}, tiktoken.Encoding.encode_ordinary

    def count_call(_, event, __):
        on_loop["calls"] += event == "call"

    def counting_encode(self, text):
        on_loop["characters"] += len(text) * (sys.getprofile() is count_call)
        return encode(self, text)

    async def watch_the_loop():
        sys.setprofile(count_call)

    monkeypatch.setattr(tiktoken.Encoding, "encode_ordinary", counting_encode)
    proxy = start_proxy(defaults={"budget": {"max_input_tokens": 16_000, "on_overflow": "forward"}})
    proxy.admin("DELETE", "/prefold/documents/pay").raise_for_status()
    proxy.background.run(watch_the_loop())
    body = json.dumps(HEAVY[name]()).encode()
    for _ in ("cold", "warm"):
        on_loop.update(calls=0, characters=0)
        reply = proxy.post("/v1/messages", body)
        proxy.flush()
        assert (reply.status_code, "failed_open" in reply.headers.get("Prefold-Warnings", "")) == (200, False)
        assert 0 < on_loop["calls"] < MAX_CALLS
        assert on_loop["characters"] < 2 * QUICK_EFFORT
