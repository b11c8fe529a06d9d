"""The ledger's one sentence on how to ask."""

import pytest

from prefold_policies.prompt.conversation import Api
from tests.support import wire
from tests.support.shaping import Shaping

RUN = wire.agent_run(40)
BY_TOOL, BY_SHELL = "call mcp__memory__prefold_read with ids", "run `echo prefold-read m7-m9`"


def ledger(shaping, api, body):
    shaping.send(api, body)
    return shaping.shaped.ledger.text


@pytest.mark.parametrize("api", Api)
def test_it_takes_the_form_that_the_tools_allow(api):
    shaping = Shaping(4000)
    for tools, form in [(["Bash"], BY_SHELL), (["Bash", "mcp__memory__prefold_read"], BY_TOOL), (["Wash"], None)]:
        text = ledger(shaping, api, wire.request(api, RUN, tools=tools))
        assert text.count("To read earlier turns") == bool(form)
        assert not form or form in text


def test_a_policy_can_turn_it_off():
    body = wire.request(Api.CHAT, RUN, tools=["bash"])
    assert "To read earlier turns" not in ledger(Shaping(4000, read_back={"enabled": False}), Api.CHAT, body)


def test_a_tool_that_is_loaded_after_a_fold_changes_it_only_at_the_next():
    name, shaping = "mcp__memory__prefold_read", Shaping(6000)
    tools = [{"name": "Bash", "input_schema": {}}, {"name": name, "input_schema": {}, "defer_loading": True}]
    loading = wire.tool_loading(name)

    def ledger_after(turns):
        return ledger(shaping, Api.MESSAGES, wire.request(Api.MESSAGES, turns) | {"tools": tools})

    before = ledger_after(RUN)
    folded = RUN[: shaping.shaped.trigger]
    assert BY_SHELL in before
    assert ledger_after([*folded, *loading]) == before
    assert BY_TOOL in ledger_after([*folded, *loading, *wire.agent_run(80)[81:]])
