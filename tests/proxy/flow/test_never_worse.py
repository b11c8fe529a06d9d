"""With no policy, no kind of client pays more than it would direct, or is changed by another's traffic."""

import json
import random
import time
from itertools import pairwise

import pytest
from msgspec.structs import replace

from prefold.flow.learning import marks
from prefold_policies.prompt.conversation import Api
from tests.support import wire
from tests.support.provider import LINKED_FILE, Provider, cost_of, prose, talk

REQUESTS = 22
SETTLED = 10  # requests after which the promise holds
LARGE = 900  # words: enough to be cached


def chat(seed, words=60):
    return talk(REQUESTS, seed, words, opening=prose(LARGE, seed))


def one_shots(number, seed):
    return [wire.user(prose(LARGE, f"{seed}{number}"))], "Summarise this file."


def one_shots_in_the_system_text(number, seed):
    return [wire.user("Summarise it.")], prose(LARGE, f"{seed}{number}")


def one_shots_after_a_handbook(number, seed):
    return one_shots(number, seed)[0], prose(LARGE, seed)


def few_shots(number, seed):
    return [*chat(seed)[:4], *one_shots(number, seed)[0]], None


def judge_of_transcripts(number, seed):
    return talk(3, f"{seed}{number}", LARGE // 4), "Grade this."


def one_search_each(number, seed):
    turns = [wire.user(f"Question {seed}{number // 2}?"), *wire.tool_round(f"{seed}{number}", LARGE)]
    return turns[: 1 + 2 * (number % 2)], "Search, then answer."


def growing(number, seed):
    return chat(seed)[: 2 * number + 1], None


def sliding(number, seed):
    return talk(number + 1, seed)[-9:], None


def sliding_late(number, seed):
    return talk(number + 1, seed, words=60)[-21:], None


def clearing_old_results(number, seed):
    rounds = [wire.tool_round(f"{seed}{at}", 500 if at >= number - 2 else 1) for at in range(number)]
    return [wire.user(f"Fix {seed}."), *(turn for turns in rounds for turn in turns)], None


def retrieving_for_the_last_turn(number, seed):
    return [*talk(number + 1, seed, words=10)[:-1], *one_shots(number, seed)[0]], None


def changing_its_system_text(number, seed):
    return growing(number, seed)[0], f"The user's mood is {prose(9, number)}."


CLIENTS = [
    one_shots,
    one_shots_in_the_system_text,
    one_shots_after_a_handbook,
    few_shots,
    judge_of_transcripts,
    one_search_each,
    growing,
    sliding,
    sliding_late,
    clearing_old_results,
    retrieving_for_the_last_turn,
    changing_its_system_text,
]


def play(proxy, provider, api, client, number, seed="a", key="sk-test"):
    """Returns the usage through prefold, and the usage direct."""
    turns, system = client(number, seed)
    body = wire.request(api, turns, system=system)
    reply = proxy.post(wire.PATHS[api], body, {"Authorization": f"Bearer {key}"})
    assert reply.status_code == 200
    return provider.answered[-1], provider.usage_of(wire.PATHS[api], json.dumps(body).encode())


def ratio(played):
    through, direct = (sum(map(cost_of, usages)) for usages in zip(*played, strict=True))
    return through / direct


@pytest.mark.parametrize("api", Api)
def test_no_client_pays_more_or_sees_another_s_traffic(proxy, upstream, api):
    """They take turns in a seeded order, and a client whose file overflows the window shares each one's key.

    Every client plays on Messages, where we can add to the cost. A seeded few play on each other API.
    """
    provider, order = Provider(upstream, window=128_000), random.Random(api)
    clients = CLIENTS if api is Api.MESSAGES else [growing, *order.sample(CLIENTS[:6], 2), sliding]
    played = {client: [] for client in clients}
    for number in range(REQUESTS if api is Api.MESSAGES else SETTLED + 3):
        for client in order.sample(clients, len(clients)):
            name = client.__name__
            if number == 3:
                overflowing = wire.request(api, talk(2, name, words=9, opening=LINKED_FILE))
                assert proxy.post(wire.PATHS[api], overflowing, {"Authorization": f"Bearer {name}"}).status_code == 400
            played[client].append(play(proxy, provider, api, client, number, name, key=name))
            turns, system = client(number, name)
            sent = wire.request(api, turns, system=system)
            assert wire.without_marks(upstream.last.json) == wire.without_marks(sent)
    ratios = {client.__name__: ratio(usages[SETTLED:]) for client, usages in played.items()}
    assert {name: paid for name, paid in ratios.items() if paid > 1.03} == {}
    if api is Api.MESSAGES:
        assert ratios["growing"] < 0.2
        assert max(ratios["few_shots"], ratios["one_shots_after_a_handbook"]) < 0.6


@pytest.mark.parametrize("neighbour", [one_shots, sliding, clearing_old_results])
def test_a_growing_chat_keeps_its_marks_on_the_same_key_and_on_any_replica(start_proxy, upstream, neighbour):
    provider, replicas = Provider(upstream), [start_proxy() for _ in range(3)]

    def alike(number, seed):
        return neighbour(number, seed)[0], None

    for number in range(16):
        play(replicas[number % 2], provider, Api.MESSAGES, alike, number)
    usages = [play(replicas[number % 3], provider, Api.MESSAGES, growing, number, "b")[0] for number in range(8)]
    assert all(usage.cache_read == before.input for before, usage in pairwise(usages[1:]))


def test_many_chats_that_start_together_lose_no_read_after_their_second_request(proxy, upstream):
    provider = Provider(upstream)
    rounds = [[play(proxy, provider, Api.MESSAGES, growing, at, seed)[0] for seed in range(15)] for at in range(4)]
    assert [usage.cache_read for usage in rounds[2] + rounds[3]] == [usage.input for usage in rounds[1] + rounds[2]]


def test_marks_come_back_once_they_would_pay(proxy, upstream):
    provider = Provider(upstream)
    firsts = [play(proxy, provider, Api.MESSAGES, growing, 0, seed)[0] for seed in range(12)]
    assert not firsts[-1].cache_write
    for seed in range(12, 18):
        first, _ = (play(proxy, provider, Api.MESSAGES, growing, number, seed)[0] for number in range(2))
    assert first.cache_write


@pytest.mark.parametrize("is_slow", [True, False], ids=["a slow client", "a provider that forgets"])
def test_marks_stop_where_the_cache_is_always_cold(proxy, upstream, monkeypatch, is_slow):
    provider, played = Provider(upstream), []
    clock = type("Clock", (), {"monotonic": staticmethod(lambda: time.monotonic() + provider.time * is_slow)})
    monkeypatch.setattr(marks, "time", clock)
    for number in range(REQUESTS):
        provider.time += 600
        through, direct = play(proxy, provider, Api.MESSAGES, growing, number)
        played.append((through, replace(direct, cache_read=0)))
    assert ratio(played[SETTLED:]) <= 1.03
