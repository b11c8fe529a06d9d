"""The coding agents' settings, as the guide gives them, keep the agents' features."""

import json
import os
import sys

import pytest
import yaml
from aiohttp import web

from prefold.request.identity import hash_of, new_key
from tests.integration import agents
from tests.integration.agents import DONE, TASK, NoteReader, in_javascript, with_the_read_tool, write_notes
from tests.support.deploy import DEPLOY
from tests.support.manual import example
from tests.support.packages import Npm, offline_environment

GUIDE = "coding-agents.md"
OLDER_CLAUDE_CODE = Npm(("@anthropic-ai/claude-code@2.1.240",))
SEARCH = ("exec", 'text(await tools.web__run({search_query: [{q: "tides"}]}))')


@pytest.fixture
def notes(tmp_path):
    return write_notes(tmp_path / "notes", 14)


def searching(script):
    async def answer(request, received):
        if request.path.endswith("/alpha/search"):
            return web.json_response({"output": "High tide is at noon."})
        return await script(request, received)

    return answer


def has_its_features(request):
    tools = request.json["tools"]
    return ("ToolSearch" in [tool["name"] for tool in tools], any(tool.get("eager_input_streaming") for tool in tools))


@pytest.mark.parametrize("version", [agents.CLAUDE_CODE, OLDER_CLAUDE_CODE], ids=["current", "older"])
def test_claude_code_keeps_tool_search_and_streamed_arguments(start_proxy, upstream, notes, tmp_path, version):
    proxy, upstream.handler = start_proxy(example(GUIDE, "Keep it running", "yaml")), NoteReader(0, None)
    (settings := tmp_path / "home/.claude/settings.json").parent.mkdir(parents=True)
    settings.write_text(example(GUIDE, "Claude Code", "json", proxy.url))
    environment = offline_environment(tmp_path / "home", **agents.CLAUDE_CODE_OFFLINE)

    assert agents.last_line_of([version.program("claude"), "--print", TASK], notes, environment) == DONE

    assert has_its_features(upstream.last) == (True, True)


@pytest.mark.parametrize("tenant", ["developers", "ci"])
def test_codex_searches_and_compacts_under_the_example_policy(
    start_proxy, upstream, notes, tmp_path, monkeypatch, tenant
):
    policy, key = yaml.safe_load((DEPLOY / "policies/coding-agents.yaml").read_text()), new_key()
    policy["tenants"][tenant]["key_sha256"] = hash_of(key)
    for each in policy["upstreams"].values():
        each["url"] = upstream.url
        monkeypatch.setenv(each["api_key_env"], "held")
    upstream.handler = searching(NoteReader(2, in_javascript, reported={0: 260_000}, then=[SEARCH]))
    settings = example(GUIDE, "Codex", "toml", start_proxy(policy).url)

    assert agents.run_codex(settings, notes, tmp_path / "home", key) == DONE

    assert "sealed-summary" in upstream.last.text
    assert ("High tide" in upstream.last.text) == (tenant == "developers")


@pytest.mark.parametrize("forwards", [True, False], ids=["the guide's policy", "a hard budget"])
def test_opencodes_summary_is_one_message_that_only_a_soft_budget_lets_through(
    tapped, upstream, notes, tmp_path, forwards
):
    policy = yaml.safe_load(example(GUIDE, "Keep it running", "yaml"))
    policy["defaults"]["budget"] |= {"max_input_tokens": 14_000} | ({} if forwards else {"on_overflow": "reject"})
    tap, pages = tapped(policy=policy), 50
    upstream.handler = NoteReader(pages, with_the_read_tool, reported={pages - 1: 2_000_000})
    notes = write_notes(tmp_path / "more", pages)
    provider = json.loads(example(GUIDE, "opencode", "json", tap.url))["provider"]["anthropic"]
    provider["options"]["apiKey"] = "sk-test"

    try:
        ending = agents.run_opencode("anthropic/claude-sonnet-4-6", provider, notes, tmp_path / "home")
    except AssertionError as failure:
        ending = str(failure)

    at, summary = next((at, each) for at, each in enumerate(tap.requests) if "tools" not in each.json)
    assert len(summary.json["messages"]) == 1
    assert int(tap.answers[at][1]["Prefold-Tokens-Received"]) > 14_000
    assert (tap.answers[at][0], ending == DONE) == ((200, True) if forwards else (400, False))


@pytest.mark.parametrize("agent", ["claude", "codex", "opencode"])
def test_prefold_run_needs_no_settings(upstream, notes, tmp_path, agent):
    package, arguments = {
        "claude": (OLDER_CLAUDE_CODE, ["--print"]),
        "codex": (agents.CODEX, ["exec", "--skip-git-repo-check"]),
        "opencode": (agents.OPENCODE, ["run", "--model", "anthropic/claude-sonnet-4-6", "--title", "Notes"]),
    }[agent]
    upstream.handler = searching(NoteReader(0, None, then=[SEARCH] * (agent == "codex")))
    agents.configure_codex("", tmp_path / "home")
    environment = offline_environment(tmp_path / "home", CODEX_API_KEY="sk-test", **agents.CLAUDE_CODE_OFFLINE)
    environment["PATH"] = f"{package.program(agent).parent}{os.pathsep}{environment['PATH']}"
    _, *command, _ = example(GUIDE, "Try it once", "sh").splitlines()[-1].split()
    command[1:1] = ["--upstream", upstream.url]

    said = agents.last_line_of([sys.executable, "-m", "prefold", *command, agent, *arguments, TASK], notes, environment)

    assert said == DONE
    assert upstream.last.path.startswith("/v1/")
    assert {"claude": "ToolSearch", "codex": "High tide", "opencode": TASK}[agent] in upstream.last.text
