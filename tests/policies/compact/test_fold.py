import json

import pytest

from prefold_policies.prompt.conversation import Api
from tests.support import wire
from tests.support.shaping import Shaping

CHAT = wire.PATHS[Api.CHAT]


def test_folds_are_rare_and_deep():
    shaping, run, sizes = Shaping(4000), wire.agent_run(60), {}
    for length in range(1, len(run) + 1, 2):
        shaping.history("chat", run[:length])
        sizes.setdefault(shaping.shaped.trigger, shaping.shaped.layout.total)
    assert 2 <= len(sizes) - 1 <= 6
    assert max(sizes.values()) <= 0.7 * 4000


@pytest.mark.parametrize("api", Api)
def test_one_very_long_turn_keeps_its_task_and_newest_round(api):
    body = wire.request(api, wire.agent_run(200))
    sent = wire.without_marks(Shaping(3000).send(api, body))[wire.HISTORY[api]]
    assert "Fix the failing build." in json.dumps(sent[0])
    assert sent[-2:] == wire.without_marks(body)[wire.HISTORY[api]][-2:]


def test_the_newest_request_is_last_and_verbatim():
    turns = [
        wire.user("Email the invoice."),
        *wire.agent_run(12)[1:],
        wire.assistant("Sent."),
        wire.user("Draft a note."),
    ]
    assert Shaping(1200).history("chat", turns)[-1] == {"role": "user", "content": "Draft a note."}


@pytest.mark.parametrize(
    "speakers", [(wire.user, wire.assistant), (wire.user, wire.user), (wire.assistant, wire.assistant)]
)
def test_a_fold_never_makes_a_prompt_larger(speakers):
    turns = [wire.user("Start here"), *(speakers[at % 2](f"note {at}") for at in range(1, 31))]
    for budget in range(60, 190, 7):
        shaping = Shaping(budget)
        shaping.history("chat", turns)
        assert shaping.shaped.layout.total <= min(budget, shaping.conversation.tokens)


def test_a_system_message_in_the_history_stays_in_place_until_it_is_folded():
    turns = [*wire.agent_run(3), {"role": "system", "content": "Never push to main."}]
    shaping = Shaping(2000)
    assert shaping.history("chat", turns, system="You fix builds.")[-1] == turns[-1]
    assert not shaping.shaped.changed
    sent = shaping.history("chat", [*turns, *wire.agent_run(40)[7:]], system="You fix builds.")
    assert sent[0] == {"role": "system", "content": "You fix builds."}
    assert "Never push to main." in sent[1]["content"]


def test_the_newest_result_is_cut_only_when_nothing_else_makes_room():
    shaping = Shaping(2000)
    fits = [*wire.agent_run(10), *wire.tool_round(10, words=1100)]
    assert shaping.history("chat", fits)[-1]["content"] == fits[-1]["answers"][0][2]
    shaping.history("chat", [*wire.agent_run(10), *wire.tool_round(10, words=9000)])
    assert "trim" in shaping.shaped.actions
    assert shaping.shaped.layout.total <= 2000


@pytest.mark.parametrize("api", Api)
@pytest.mark.parametrize("protect", [{"tools": ["get_*"]}, {"patterns": ["CLAUSE-7"]}])
def test_a_protected_result_is_never_trimmed_or_folded(api, protect):
    contract = "CLAUSE-7 " + wire.prose(500)
    call = [
        wire.assistant(calls=[("c", "get_contract", {})], signature="s"),
        wire.results(("c", "get_contract", contract)),
    ]
    run = wire.agent_run(60)
    shaping = Shaping(3000, protect=protect, trim={"max_result_tokens": 200})
    sent = shaping.send(api, wire.request(api, [*run[:5], *call, *run[5:]]))
    wire.check_structure(api, sent)
    assert shaping.shaped.folds > 2
    assert contract in json.dumps(sent)
    assert shaping.shaped.layout.total <= 3000


def test_results_can_be_capped_as_they_arrive():
    shaping = Shaping(trim={"max_result_tokens": 100})
    first = shaping.history("chat", wire.agent_run(1, words=2000))
    assert shaping.shaped.actions == ("cap_results",)
    assert shaping.shaped.layout.total < 160
    assert shaping.history("chat", wire.agent_run(2, words=2000))[:3] == first


def test_a_budget_that_cannot_be_met_is_refused_or_flagged(start_proxy, upstream):
    body = wire.request("chat", wire.agent_run(3), system=wire.prose(5000))
    refused = start_proxy(budget=4000).post(CHAT, body)
    assert (refused.status_code, refused.json()["error"]["code"]) == (400, "context_length_exceeded")
    assert refused.headers["x-should-retry"] == "false"
    forwarded = start_proxy(defaults={"budget": {"max_input_tokens": 4000, "on_overflow": "forward"}}).post(CHAT, body)
    assert forwarded.headers["Prefold-Warnings"] == "over_budget"
    assert [request.json for request in upstream.requests] == [body]


def test_a_header_lowers_the_budget_and_never_raises_it(start_proxy):
    proxy, body = start_proxy(budget=3000), wire.request("chat", wire.agent_run(60))
    for asked, cap in ((1000, 1000), (90_000, 3000)):
        assert int(proxy.post(CHAT, body, {"Prefold-Budget": str(asked)}).headers["Prefold-Tokens-Sent"]) <= cap


@pytest.mark.parametrize("api", Api)
def test_without_a_budget_a_history_of_ten_windows_still_fits(start_proxy, api):
    proxy = start_proxy({"models": {(wire.MODELS | wire.URL_MODELS)[api]: {"window": 6000}}})
    reply = proxy.post(wire.PATHS[api], wire.request(api, wire.agent_run(380)))
    assert int(reply.headers["Prefold-Tokens-Received"]) > 60_000
    assert int(reply.headers["Prefold-Tokens-Sent"]) <= 4800


def test_a_large_output_limit_brings_the_fold_forward(start_proxy):
    proxy = start_proxy({"models": {"gpt-5.4": {"window": 6000}}})
    reply = proxy.post(CHAT, wire.request("chat", wire.agent_run(25), max_completion_tokens=4000))
    assert int(reply.headers["Prefold-Tokens-Sent"]) <= 2000


def test_an_unknown_model_is_never_folded_without_a_budget(proxy):
    reply = proxy.post(CHAT, wire.request("chat", wire.agent_run(200), model="in-house"))
    assert reply.headers["Prefold-Actions"] == "none"


def test_a_call_that_was_never_answered_does_not_stop_folding():
    interrupted = [wire.assistant(calls=[("lost", "read", {})]), wire.user("Stop that. Go on.")]
    shaping, run = Shaping(2000), wire.agent_run(60)
    shaping.history("chat", [*run[:5], *interrupted, *run[5:]])
    assert shaping.shaped.layout.total <= 2000


def test_an_asynchronous_call_waits_through_folds_for_its_output():
    call = {"type": "function_call", "call_id": "slow", "name": "build", "arguments": "{}", "async": True}
    shaping, run = Shaping(2000), wire.agent_run(60)
    assert call in shaping.history("responses", [*run[:5], call, *run[5:], wire.results(("slow", "build", "ok"))])
    assert shaping.shaped.layout.total <= 2000


def test_a_user_who_first_speaks_late_pins_nothing():
    shaping = Shaping(2000)
    shaping.history("chat", [*wire.agent_run(60)[1:], wire.user("How is it going?")], system="Fix the build.")
    assert shaping.shaped.layout.total <= 2000


def test_a_server_tool_that_spans_rounds_is_not_parted_from_its_result():
    program = {"type": "program", "id": "p", "call_id": "run", "code": "..."}
    output = {"type": "program_output", "call_id": "run", "output": "done"}
    run = wire.agent_run(24)
    for budget in range(1500, 3000, 150):
        sent = Shaping(budget).history("responses", [*run[:31], program, *run[31:41], output, *run[41:]])
        assert (program in sent) == (output in sent)


def test_a_round_that_outlives_a_fold_is_trimmed_like_any_other():
    addition = {"role": "system", "content": [{"type": "tool_addition", "tool": {"name": "deploy"}}]}
    shaping, run = Shaping(4000), wire.agent_run(60)
    assert addition in shaping.history("messages", [*run[:3], *wire.tool_round(99, words=5000), addition, *run[3:]])
    assert shaping.shaped.layout.total <= 4000
