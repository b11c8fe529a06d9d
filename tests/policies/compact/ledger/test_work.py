"""The working state, as it is read from the tool traffic of the common agents."""

import json

import pytest

from prefold_policies.prompt.conversation import Api
from tests.support import wire
from tests.support.ledgers import chat, folded, worked
from tests.support.shaping import Shaping

NOISE = [("read", {"path": f"src/unit_{at}.py"}, wire.prose(150, at)) for at in range(40)]
STEPS = "\n".join(f"{at}. Sign the {thing}." for at, thing in enumerate(("tag", "wheel", "image", "notes", "site"), 1))
PATCH = "*** Begin Patch\n*** Update File: {}\n@@\n-RETRY_LIMIT = 3\n+RETRY_LIMIT = 12\n*** End Patch"


def after_much_reading(*steps, **defaults):
    return folded(worked(*steps, *NOISE), 500, **defaults).text


def bash(command, output):
    return "bash", {"command": command}, output


@pytest.mark.parametrize(
    ("tool", "listed", "text"),
    [("TodoWrite", "todos", "content"), ("update_plan", "plan", "step"), ("write_todos", "todos", "description")],
)
def test_the_newest_to_do_list_is_kept_whole_and_no_older_one(tool, listed, text):
    def todos(verb, done):
        items = [{text: f"{verb} part {at}", "status": "completed" if at < done else "pending"} for at in range(6)]
        return tool, {listed: items}, "Updated."

    ledger = after_much_reading(todos("Sketch", 0), todos("Port", 2))
    assert "Sketch" not in ledger
    assert all(f"{'completed' if at < 2 else 'pending'} «Port part {at}»" in ledger for at in range(6))


def test_a_list_that_is_kept_one_item_a_call_shows_each_last_status():
    ledger = after_much_reading(
        ("TaskCreate", {"subject": "Port the parser"}, "Task #1 created successfully"),
        ("TaskCreate", {"subject": "Port the printer"}, "Task #2 created successfully"),
        ("TaskUpdate", {"taskId": "1", "status": "completed"}, "Updated task #1 status"),
    )
    assert "(#1, completed in m6): «Port the parser»" in ledger
    assert "(#2): «Port the printer»" in ledger


def test_the_newest_plan_is_kept_with_its_approval_and_the_ban_that_it_lifted_is_not():
    ban = wire.user("<system-reminder>Plan mode is active. You must not make any edits.</system-reminder>")
    plans = [
        ("ExitPlanMode", {"plan": "1. Rewrite it all."}, "The user doesn't want to proceed with this tool use."),
        ("ExitPlanMode", {"plan": STEPS}, "User has approved your plan. You can now start coding."),
    ]
    ledger = folded([*chat(), ban, *worked(*plans, *NOISE)[1:]], 500).text
    assert all(line in ledger for line in STEPS.splitlines())
    assert "User has approved your plan." in ledger
    assert "Rewrite it all" not in ledger
    assert "must not make any edits" not in ledger


def test_why_the_user_refused_a_plan_outlasts_that_plan():
    refusal = "The user doesn't want to proceed with this tool use. To tell you how, the user said:\nno new tables"
    plans = [("ExitPlanMode", {"plan": "1. Add a table."}, refusal), ("ExitPlanMode", {"plan": STEPS}, "Approved.")]
    assert "no new tables" in after_much_reading(*plans)


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [("Skill", {"skill": "release"}), ("read", {"path": "skills/release/SKILL.md"}), bash("cat AGENTS.md", "")[:2]],
)
def test_loaded_instructions_are_kept_as_the_tools_text(tool, arguments):
    written = folded(worked((tool, arguments, STEPS), (tool, arguments, "Already loaded."), *NOISE), 500)
    assert all(line in written.text for line in STEPS.splitlines())
    assert not written.ledger.constraints


def test_files_are_listed_as_changed_whatever_kind_of_call_changed_them():
    edit = {"file_path": "a.py", "old_string": "RETRY_LIMIT = 3", "new_string": "RETRY_LIMIT = 12"}
    operation = {"type": "update_file", "path": "c.py", "diff": "@@\n-RETRY_LIMIT = 3\n+RETRY_LIMIT = 12"}
    turns = [
        *worked(("Edit", edit, "Updated.")),
        {"type": "custom_tool_call", "call_id": "b", "name": "apply_patch", "input": PATCH.format("b.py")},
        {"type": "custom_tool_call_output", "call_id": "b", "output": "Success."},
        {"type": "apply_patch_call", "call_id": "c", "status": "completed", "operation": operation},
        {"type": "apply_patch_call_output", "call_id": "c", "status": "completed"},
    ]
    changed = folded(turns, api=Api.RESPONSES).text.partition("Files changed:")[2]
    assert all(f"«{file}»" in changed for file in ("a.py", "b.py", "c.py"))
    assert changed.count("RETRY_LIMIT = 12") == 3
    assert "RETRY_LIMIT = 3" not in changed


@pytest.mark.parametrize(
    "step",
    [
        bash("cat > conf/app.toml <<'EOF'\nretries = 12\nEOF", ""),
        bash("sed -i 's/retries = 3/retries = 12/' conf/app.toml", ""),
        bash("python - <<'EOF'\nopen('conf/app.toml', 'w').write('retries = 12')\nEOF", ""),
        ("exec_command", {"cmd": f"apply_patch <<'EOF'\n{PATCH.format('conf/app.toml')}\nEOF"}, "Success."),
        ("save_it", {"path": "conf/app.toml", "content": "retries = 12"}, "Saved."),
    ],
)
def test_a_file_changed_by_a_command_or_an_unknown_tool_is_listed(step):
    ledger = after_much_reading(step)
    assert "«conf/app.toml»" in ledger.partition("Files changed:")[2].partition("Files read:")[0]
    assert "= 12" in ledger


@pytest.mark.parametrize(
    "step",
    [
        ("Edit", {"file_path": "a.py", "old_string": "x", "new_string": "y"}, "<tool_use_error>Not found."),
        bash("python - <<'EOF'\nopen('a.py', 'w').write(y)\nEOF", "Exit code 1\nNameError: y"),
    ],
)
def test_a_change_that_failed_is_no_change(step):
    assert "Files changed" not in folded(worked(step)).text


def test_a_file_is_one_file_by_its_full_and_its_short_path_and_none_if_it_was_not_found():
    edit = {"file_path": "/shop/app/src/a.py", "old_string": "RETRY_LIMIT = 3", "new_string": "RETRY_LIMIT = 12"}
    missed = ("Read", {"file_path": "src/b.py"}, "File does not exist.")
    ledger = folded(worked(bash("cat src/a.py", "RETRY_LIMIT = 3"), missed, ("Edit", edit, ""), bash("pwd", "/"))).text
    assert (ledger.count("a.py"), "RETRY_LIMIT = 3" in ledger, "Files read" in ledger) == (1, False, False)


def test_text_that_a_later_edit_replaced_is_gone():
    values = ["RETRY_LIMIT = 3", "RETRY_LIMIT = 50", "RETRY_LIMIT = 12"]
    edits = [
        ("Edit", {"file_path": "a.py", "old_string": values[at], "new_string": values[at + 1]}, "") for at in (0, 1)
    ]
    ledger = folded(worked(*edits)).text
    assert [value in ledger for value in values] == [False, False, True]


def test_a_command_stands_once_with_its_last_outcome():
    ledger = after_much_reading(
        bash("pytest -q", "FAILED test_a.py\n1 failed"), bash("pytest -q", "14 passed in 0.25s")
    )
    assert ledger.count("pytest -q") == 1
    assert "«pytest -q» → m5 «14 passed in 0.25s»" in ledger
    assert "FAILED" not in ledger


@pytest.mark.parametrize("tool", ["run_tests", "runTests", "mcp__ci__lint"])
def test_so_does_a_tool_that_runs_checks(tool):
    log = "Collecting the cases of this module.\n" * 20
    ledger = after_much_reading(*((tool, {"path": "tests"}, log + end) for end in ("1 failed", "14 passed")))
    assert ledger.count(tool) == 1
    assert "14 passed" in ledger


@pytest.mark.parametrize("allowance", range(60, 260, 10))
def test_a_failure_is_never_shown_without_the_pass_that_followed(allowance):
    failure = bash("pytest tests/test_zones.py", "KeyError: 'harbour_zone' in load_zones\n1 failed")
    ledger = folded(worked(failure, bash("pytest", "14 passed")), allowance).text
    assert "KeyError" not in ledger or "14 passed" in ledger


def test_commits_and_running_jobs_are_kept():
    ledger = after_much_reading(
        bash("git commit -am 'Raise the limit'", "[main 4f9c2ab] Raise the limit\n 1 file changed"),
        bash("npm run dev", "Command running in background with ID: b7x2"),
    )
    assert "[main 4f9c2ab] Raise the limit" in ledger
    assert "b7x2" in ledger


def test_a_polled_job_ends_with_the_command_that_started_it():
    started = ("exec_command", {"cmd": "cargo test"}, "Process running with session ID 41\nOutput:\nCompiling")
    polled = ("write_stdin", {"session_id": 41}, "Process exited with code 0\nOutput:\ntest result: ok. 9 passed")
    ledger = after_much_reading(started, polled)
    assert "«cargo test» → m5 «test result: ok. 9 passed»" in ledger
    assert "running" not in ledger


def test_what_was_only_read_takes_one_line():
    ledger = folded(worked(*NOISE[:3]), ledger={"excerpt_share": 0}).text
    assert "\nFiles read: m3 «src/unit_0.py», m5 «src/unit_1.py», m7 «src/unit_2.py»\n" in ledger
    assert NOISE[0][2][:20] not in ledger


def test_a_policy_names_its_own_tools():
    steps = [("house_rules", {"topic": "releases"}, STEPS * 3)]
    assert after_much_reading(*steps, ledger={"tools": {"instructions": ["house_*"]}}).count("Sign the site") == 3
    assert "Sign the" not in after_much_reading(*steps, ledger={"tools": {"quiet": ["house_*"]}})


@pytest.mark.parametrize("api", Api)
def test_one_large_write_does_not_stop_the_agent(api):
    write = ("Write", {"file_path": "site/index.html", "content": wire.prose(17_000)}, "File created.")
    shaping = Shaping(4000)
    sent = shaping.send(api, wire.request(api, worked(*NOISE[:2], write)))
    wire.check_structure(api, sent)
    assert shaping.shaped.layout.total <= 4000
    assert "site/index.html" in json.dumps(sent)
