"""When a reminder is sent, and where it stands."""

import json

import pytest

from prefold_policies.compact.notes.reminder import ANNOUNCEMENT
from prefold_policies.enforce.withhold import DocumentStatus
from prefold_policies.prompt.item import DocumentRef
from tests.support import wire
from tests.support.documents import marked
from tests.support.notes import BUDGET, REMINDER, Agent

CLAUDE_CODE = {"tools": ["Bash"], "system": "You are Claude Code, Anthropic's official CLI for Claude."}


def is_ever_reminded(agent, **fields):
    texts = []
    agent.work_until(lambda agent: texts.append(agent.text) or agent.shaped.folds, words=300, **fields)
    return any(REMINDER in text for text in texts)


@pytest.mark.parametrize(
    ("api", "model", "role"),
    [
        ("chat", "gpt-5.4", "system"),
        ("responses", "gpt-6.1-sol", "developer"),
        ("messages", "claude-opus-5-6", "system"),
    ],
)
def test_it_is_a_system_message_where_the_model_takes_one(api, model, role):
    agent = Agent(api, model=model).until_reminded()
    assert agent.prompt[-1]["role"] == role and agent.prompt[-1]["content"].startswith(REMINDER)
    assert agent.prompt[:-1] == wire.without_marks(agent.body)[wire.HISTORY[agent.api]]
    assert "drop_block" not in agent.text, "a new thinking setting would cost the whole cache"


def test_it_follows_the_results_for_a_claude_that_takes_no_system_message():
    result, reminder = Agent("messages").until_reminded().prompt[-1]["content"]
    assert REMINDER not in result["content"] and reminder["text"].startswith(REMINDER)


@pytest.mark.parametrize("api", ["chat", "responses", "messages", "gemini"])
def test_for_other_models_it_adds_no_turn_that_would_end_their_reasoning(api):
    agent = Agent(api, **{} if api == "gemini" else {"model": "qwen3-32b"}).until_reminded()
    theirs = wire.without_marks(agent.body)[wire.HISTORY[agent.api]]
    assert agent.prompt[:-1] == theirs[:-1] and REMINDER in json.dumps(agent.prompt[-1])
    blocks = agent.prompt[-1].get("parts") or agent.prompt[-1].get("content")
    assert not isinstance(blocks, list) or len(blocks) == 1


def test_it_joins_a_shell_s_output_only_once_the_model_has_been_told_to_expect_it():
    agent = Agent(model="qwen3-32b", **CLAUDE_CODE).until_reminded()
    assert agent.shaped.folds == 1 and agent.prompt[1]["content"].endswith(ANNOUNCEMENT)
    assert ANNOUNCEMENT not in Agent(**CLAUDE_CODE).until_folded().prompt[1]["content"]


def test_it_stays_as_it_was_when_the_client_moves_its_cache_mark():
    agent = Agent("messages", model="claude-haiku-4-5").until_reminded()
    agent.body["messages"][-1]["content"][-1]["cache_control"] = {"type": "ephemeral"}
    with_mark = wire.without_marks(agent.shaping.send("messages", agent.body))["messages"]
    assert agent.work(words=5).prompt[: len(with_mark)] == with_mark


def test_the_room_kept_for_recall_does_not_crowd_it_out():
    agent = Agent("messages", 12_000, model="claude-opus-5-6", policy={"recall": {"share": 0.25}})
    agent.work_until(lambda agent: agent.shaped.folds, words=600)
    agent.send(wire.assistant("Done."), wire.user("Go on."), wire.assistant("Yes."), wire.user("And the rest."))
    assert agent.until_reminded().shaped.folds == 1


def test_a_model_that_ignores_it_sees_one_for_each_fold_and_then_fewer():
    agent, reminded = Agent(), []
    while not reminded or agent.shaped.folds < 8:
        assert agent.work(words=300).text.count(REMINDER) <= 1
        assert agent.shaped.layout.total <= BUDGET
        reminded += [agent.shaped.folds] * agent.shaped.notes.reminders
    assert reminded == [0, 1, 3, 7]


@pytest.mark.parametrize(
    "setup",
    [
        {"tools": ()},
        {"tools": ["bash", "Bash", "exec", "exec_command"], "system": "You are a helpful agent."},
        {"tools": ["exec_command"], "system": "You are Codex. <shell>powershell</shell>"},
        {"policy": {"notes": {"enabled": False}}},
        {"policy": {"guards": [{"tool": "prefold_note", "arguments": False}]}},
        {"policy": {"guards": [{"tool": "*", "arguments": {"properties": {"text": {"maxLength": 200}}}}]}},
        {"policy": {"guards": [{"tool": "Bash", "arguments": {"properties": {"command": {"pattern": "^git "}}}}]}}
        | CLAUDE_CODE,
        {"api": "messages", "thread": {"type": "create"}},
        {"budget": 16_000, "system": wire.prose(10_500)},
    ],
    ids=str,
)
def test_none_is_sent_where_no_note_could_come_or_pay(setup):
    assert not is_ever_reminded(Agent(**setup))


@pytest.mark.parametrize(
    "setup",
    [
        CLAUDE_CODE,
        {"tools": ["exec_command"], "system": "You are Codex. <shell>zsh</shell>"},
        {"tools": ["bash"], "system": "You are opencode. OS: darwin, Shell: zsh"},
    ],
)
def test_a_known_agent_is_asked_through_its_shell(setup):
    assert "`echo prefold-note`" in Agent(**setup).until_reminded().prompt[-1]["content"]


@pytest.mark.parametrize(
    ("api", "choice"),
    [
        ("chat", {"tool_choice": {"type": "function", "function": {"name": "read"}}}),
        ("chat", {"tool_choice": "required"}),
        ("responses", {"tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [{"name": "read"}]}}),
        ("messages", {"tool_choice": {"type": "tool", "name": "read"}}),
        ("gemini", {"toolConfig": {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["read"]}}}),
    ],
)
def test_a_forced_choice_of_tool_gets_none(api, choice):
    assert not is_ever_reminded(Agent(api), **choice)


def test_one_that_was_sent_stays_through_a_later_forced_choice():
    agent = Agent().until_reminded()
    before = agent.prompt
    assert REMINDER not in agent.send(tool_choice="none").text
    assert agent.work(words=5, tool_choice="none").prompt[: len(before)] == before


@pytest.mark.parametrize(
    ("api", "turns", "fields"),
    [
        ("responses", [{"type": "compaction_trigger"}], {}),
        ("messages", [], {"compaction": {"type": "summarize"}}),
        ("chat", [wire.user("Your task is to create a detailed summary of the conversation so far.")], {}),
    ],
)
def test_a_request_for_compaction_gets_none(api, turns, fields):
    assert REMINDER not in Agent(api).until_reminded().send(*turns, **fields).text


def test_none_is_sent_while_the_note_would_be_withheld():
    agent = Agent().send(wire.assistant("Ready."), wire.user(marked()))
    agent.documents = DocumentStatus(withheld=frozenset([DocumentRef("pay")]))
    assert not is_ever_reminded(agent)


def test_it_asks_for_no_more_than_the_output_limit_can_hold():
    agent = Agent(budget=8000, max_tokens=450).until_reminded()
    assert "up to 150 words" in agent.text
    assert REMINDER not in agent.send(max_tokens=16).text
