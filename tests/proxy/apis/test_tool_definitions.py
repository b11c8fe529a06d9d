"""The two tools that `prefold` exports are the two that the proxy acts on."""

import json

import pytest
from typer.testing import CliRunner

from prefold import prefold_note, prefold_read, tool_definitions
from prefold.cli import app
from prefold_policies.prompt.conversation import Api
from tests.support import wire
from tests.support.shaping import Shaping


@pytest.mark.parametrize("api", Api)
def test_the_proxy_finds_both_tools_and_answers_a_read(api):
    calls = [("r", "prefold_read", {"what": "m3"}), ("n", "prefold_note", {"text": "Half done."})]
    answers = [("r", "prefold_read", prefold_read("m3")), ("n", "prefold_note", prefold_note("Half done."))]
    tools = {"tools": tool_definitions(api)}
    fields = {"toolConfig": tools} if api is Api.CONVERSE else tools
    shaping = Shaping(4000)
    turns = [*wire.agent_run(40), wire.assistant(calls=calls), wire.results(*answers)]

    shaping.send(api, wire.request(api, turns) | fields)

    assert sorted(shaping.conversation.tools.names) == ["prefold_note", "prefold_read"]
    assert "read_back" in shaping.shaped.actions
    assert any(item.writes_note for item in shaping.conversation.history.items)


def test_the_command_prints_the_same_definitions():
    printed = CliRunner().invoke(app, ["tools", "--api", "responses"]).stdout
    assert json.loads(printed) == tool_definitions("responses")


def test_an_unknown_api_is_named():
    with pytest.raises(ValueError, match="one of chat, responses"):
        tool_definitions("openai")
