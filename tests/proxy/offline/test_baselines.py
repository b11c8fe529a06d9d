import json
from itertools import pairwise

import pytest

from prefold.apis.routing.paths import route_of
from prefold.engine.shaper import Shaper
from prefold.offline.baselines import drop_half, sliding_window
from prefold.offline.provider_cache import ProviderCache
from prefold_policies.prompt.conversation import Api
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import Role, total_tokens
from prefold_policies.prompt.models import ModelProfile
from tests.support.wire import agent_run, assistant, prose, request, user

BUDGET = 2500


def read(api, turns, system="Be brief."):
    adapter = Shaper().adapters[api]
    split = adapter.split(json.dumps(request(api, turns, system=system)).encode())
    return adapter.read(split, route_of("POST", "/"), "model", ModelProfile())


def growing(api, rounds=30):
    turns = agent_run(rounds, parallel=2, signature="c2ln")
    return [read(api, turns[:length]) for length in range(1, len(turns) + 1, 2)]


@pytest.mark.parametrize("api", Api)
@pytest.mark.parametrize("baseline", [sliding_window, drop_half])
def test_a_baseline_fits_the_budget_and_keeps_the_task_the_newest_round_and_whole_exchanges(api, baseline):
    conversations = growing(api)
    assert conversations[-1].tokens > 3 * BUDGET
    for conversation in conversations:
        kept, items = baseline(conversation, BUDGET), conversation.history.items
        assert total_tokens(conversation.system + kept) <= BUDGET
        assert (kept[0], kept[-1]) == (items[0], items[-1])
        assert History().extended(kept).settled[-1]
        assert all(item.role is Role.ASSISTANT for item in kept[1:2])
        assert sum(len(item.opens) for item in kept) == sum(len(item.closes) for item in kept)


def test_dropping_half_extends_its_last_prompt_far_more_often_than_a_window():
    def breaks(baseline):
        prompts = [baseline(conversation, 2 * BUDGET) for conversation in growing(Api.CHAT, 40)]
        return sum(after[: len(before)] != before for before, after in pairwise(prompts))

    assert 0 < 3 * breaks(drop_half) < breaks(sliding_window)


@pytest.mark.parametrize("baseline", [sliding_window, drop_half])
def test_the_newest_round_stays_even_if_it_alone_is_over_the_budget(baseline):
    conversation = read(Api.CHAT, agent_run(3))
    items = conversation.history.items
    assert baseline(conversation, 10) == (items[0], *items[-2:])


def test_the_simulated_cache_reads_the_longest_prefix_that_it_has_seen():
    cache, profile = ProviderCache(), ModelProfile(cache_minimum=100, marks_on=(Api.CHAT,))

    def send(turns, model="a", **head):
        conversation = read(Api.CHAT, turns, **head)
        usage = cache.send(model, profile, conversation.tools, conversation.system + conversation.history.items)
        assert usage.input == conversation.tokens
        return usage

    turns = [user(prose(200)), assistant("Yes."), user(prose(200, 1))]
    first, second = send(turns[:1]), send(turns)
    assert (first.cache_read, first.cache_write) == (0, first.input)
    assert (second.cache_read, second.cache_write) == (first.input, second.input - first.input)
    assert send([turns[0], assistant("No."), turns[2]]).cache_read == first.input
    assert send(turns, system="Be kind.").cache_read == send(turns, model="b").cache_read == 0
    assert send(turns).cache_read == second.input
    assert send([user("Too short.")]).cache_write == send([user("Too short.")]).cache_read == 0
