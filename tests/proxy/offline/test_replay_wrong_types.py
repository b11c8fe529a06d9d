"""A wrong value in any field of any format costs at most its own record."""

import copy
import json

import pytest

from prefold.config.policy_file import load_policy
from prefold.offline.replay.play.parsing import LogParser
from prefold_policies.prompt.conversation import Api
from tests.proxy.offline import test_replay_agents as agents
from tests.proxy.offline import test_replay_gateways as gateways
from tests.support.logs import ClaudeLog, CodexLog, results_of, tool_use
from tests.support.wire import PATHS, agent_run, request

WRONG = [None, True, -1, 0.5, 10**30, "", "x", "\ud83d", [], [1], [{}], {}, {"a": [None]}]


def claude_code():
    log = agents.chat(ClaudeLog(), "one")
    log.reply(tool_use("a"))
    before, log.parent = log.result("a", "one"), None
    kept = {"headUuid": before, "tailUuid": before, "anchorUuid": f"s1-{len(log.lines) + 1}"}
    log.line("system", logicalParentUuid=before, compactMetadata={"trigger": "auto", "preservedSegment": kept})
    log.user("Summary.", isCompactSummary=True)
    log.line("attachment", attachment={"type": "queued_command", "prompt": "Hurry."})
    log.reply("Done.")
    return log.lines


def codex():
    log = CodexLog(history_base={"thread_id": "c0", "end_ordinal_exclusive": 1})
    log.exchange("one?", "one.", 1000)
    log.line("compacted", message="", replacement_history=[{"role": "user", "content": "Kept."}])
    log.say("user", "two?")
    log.line("event_msg", type="thread_rolled_back", num_turns=1)
    log.call("c")
    log.output("c")
    log.usage(1001)
    return log.lines


def opencode():
    session = agents.opencode_session("openai", "gpt-5.4")
    session["messages"][6]["parts"][0] |= {"auto": True, "tail_start_id": "m4"}
    return [session]


BODY = request(Api.CHAT, agent_run(1, words=3), system="Hi.", tools=["read"])
LOGS = {
    "Claude Code": claude_code(),
    "Codex": codex(),
    "opencode": opencode(),
    **{each.__name__: [each(BODY)] for each in (gateways.payload, gateways.spend_row, gateways.generation)},
    "blob_row": [gateways.blob_row(BODY)],
    **{api: [{"url": PATHS[api], "body": request(api, agent_run(1, words=3), tools=["read"])}] for api in Api},
}


def places_in(value, path=()):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield (*path, key)
        yield from places_in(value[key], (*path, key))


def damaged(lines, path, wrong):
    holder = lines = copy.deepcopy(lines)
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = wrong
    return "\n".join(map(json.dumps, lines)).encode()


@pytest.mark.parametrize("name", LOGS)
def test_a_wrong_value_in_any_field_is_played_or_reported(name):
    """The wrong values take turns, since all of them in every field would take minutes."""
    parser = LogParser(load_policy(None), "default")
    for number, path in enumerate(places_in(LOGS[name])):
        wrong = WRONG[number % len(WRONG)]
        results = results_of(damaged(LOGS[name], path, wrong), parser=parser)
        assert results.requests or results.skipped or results.remarks or results.ignored_files, (path, wrong)
        json.dumps(results.as_json(), allow_nan=False)
