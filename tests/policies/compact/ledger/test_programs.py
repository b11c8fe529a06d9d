"""Codex's `exec`: a program that calls the tools, often several at once."""

import json

import pytest

from prefold_policies.prompt.conversation import Api
from tests.support import wire
from tests.support.ledgers import folded

PATCH = json.dumps("*** Begin Patch\n*** Update File: a.py\n@@\n-RETRY_LIMIT = 3\n+RETRY_LIMIT = 12\n*** End Patch")
PATCH_AND_TEST = f'await tools.apply_patch({PATCH});\ntext(await tools.exec_command({{cmd: "pytest"}}))'


def ledger_of(*runs, allowance=2000):
    turns = [wire.user("Go.")]
    for number, (program, printed) in enumerate(runs):
        output = f"Script completed\nWall time 0.2 seconds\nOutput:\n{printed}"
        turns += [
            {"type": "custom_tool_call", "call_id": f"c{number}", "name": "exec", "input": program},
            {"type": "custom_tool_call_output", "call_id": f"c{number}", "output": output},
        ]
    return folded(turns, allowance, api=Api.RESPONSES).text


@pytest.mark.parametrize(
    ("program", "command"),
    [
        ("""await tools.exec_command({cmd: 'make NAME="a b"', workdir: "/app"})""", 'make NAME="a b"'),
        (r"""await tools.exec_command({"cmd": "make it\'s"})""", "make it's"),
        ("// it's quick\nconst cmd = `make all`;\nawait tools.exec_command({cmd})", "make all"),
        (r'await tools.exec_command({cmd: "make \ud83d\ude80 \ud83d"})', "make 🚀 \ufffd"),
    ],
)
def test_a_command_is_quoted_as_the_text_that_it_stands_for(program, command):
    assert f"«{command}» → m3 «Built.»" in ledger_of((program, "Built."))


def test_a_patch_holds_though_the_tests_after_it_fail():
    ledger = ledger_of((PATCH_AND_TEST, "FAILED test_a.py\n1 failed"))
    assert "«pytest» → m3 «FAILED test_a.py" in ledger
    assert "RETRY_LIMIT = 12" in ledger.partition("Files changed:")[2]


def test_a_patch_that_failed_is_no_change():
    assert "Files changed" not in ledger_of((PATCH_AND_TEST, "apply_patch verification failed: no such lines"))


def test_the_newest_plan_is_kept_beside_a_command():
    plan = 'await tools.update_plan({plan: [{step: "Port it", status: "%s"}, {step: "Ship it", status: "pending"}]});'
    ledger = ledger_of((plan % "pending", "{}"), (plan % "completed" + PATCH_AND_TEST, "3 passed"))
    assert "completed «Port it», pending «Ship it»" in ledger
    assert ledger.count("Port it") == 1


@pytest.mark.parametrize("allowance", range(60, 200, 10))
def test_a_failure_among_several_commands_is_not_shown_without_the_pass(allowance):
    both = 'await Promise.all([tools.exec_command({cmd: "git status"}), tools.exec_command({cmd: "pytest -x"})])'
    runs = (both, "KeyError: 'harbour_zone'"), ('await tools.exec_command({cmd: "pytest"})', "14 passed")
    ledger = ledger_of(*runs, allowance=allowance)
    assert "KeyError" not in ledger or "14 passed" in ledger


def test_a_job_is_followed_through_results_that_are_printed_as_json():
    started = 'text(await tools.exec_command({cmd: "cargo test"}))', '{"session_id": 41, "output": ""}'
    polled = "text(await tools.write_stdin({session_id: 41}))", '{"exit_code": 0, "output": "9 passed\\n"}'
    assert "session_id «41»" in ledger_of(started)
    assert "«cargo test» → m5 «9 passed»" in ledger_of(started, polled)
