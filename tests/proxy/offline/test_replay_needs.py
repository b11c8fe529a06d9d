import json

import pytest

from prefold.config.policy_file import load_policy
from prefold.offline.replay.formats.spelling import SPELLERS, LoggedTurn, ToolUse
from prefold.offline.replay.play.parsing import LogParser
from prefold.offline.replay.recording import Recording
from prefold.offline.replay.retention.matching import NeedsTally
from prefold.offline.replay.retention.needs import needs_of
from prefold_policies.policy.compaction import ToolKinds
from prefold_policies.prompt.conversation import Api
from tests.support.logs import invoke, replay, save
from tests.support.wire import HISTORY, prose

PLAN = "Move the retry logic into the client.\nThen delete the old queue worker."
RULE = "The export has to stay readable by the bank."
REPORT = "The client now retries by itself."


def said(text):
    return LoggedTurn("user", text)


def used(tool, result="Done.", **arguments):
    return LoggedTurn("assistant", "", (ToolUse(f"{tool}{len(result)}", tool, arguments, result),))


def body_of(turns, api=Api.CHAT):
    return {HISTORY[api]: [item for turn in turns for item in SPELLERS[api](turn)]}


def items_of(turns, api=Api.CHAT):
    recording = Recording(1, api, "", json.dumps(body_of(turns, api)).encode())
    return LogParser(load_policy(None), "default").parse(recording).items


def needs_in(*turns, api=Api.CHAT):
    return needs_of(items_of([said("Go."), *turns], api), ToolKinds())


def kept(turns, prompt):
    (tally := NeedsTally()).add(needs_in(*turns), items_of([said(prompt)]))
    return tally


WORK = [
    used("ExitPlanMode", plan=PLAN),
    used("Edit", file_path="/shop/src/client.py", old_string="tries = 1", new_string="tries = 3"),
    used("Bash", "collected 3 items\n3 passed in 0.2s", command="pytest tests/client 2>&1 | tail -5"),
    LoggedTurn("assistant", REPORT),
    said(f"Thanks. {RULE}"),
]


@pytest.mark.parametrize("api", SPELLERS)
def test_each_kind_of_need_is_found_in_every_api(api):
    assert [(need.kind, need.text) for need in needs_in(*WORK, api=api)] == [
        ("typed", RULE),
        *(("plan", step) for step in PLAN.splitlines()),
        ("files", "src/client.py"),
        ("outcomes", "pytest tests/client"),
        ("report", REPORT),
    ]


@pytest.mark.parametrize(
    ("turns", "texts"),
    [
        ([used("ExitPlanMode", plan="Rewrite all of it in one go."), WORK[0]], PLAN.splitlines()),
        ([used("ExitPlanMode", PLAN)], PLAN.splitlines()),
        ([LoggedTurn("assistant", f"Here it is.\n<proposed_plan>\n{PLAN}\n</proposed_plan>")], PLAN.splitlines()),
        ([used("TodoWrite", todos=[{"content": task, "status": "pending"}]) for task in ("Old", "New")], ["New"]),
        ([*(used("TaskCreate", subject=task) for task in "AB"), used("TaskUpdate", taskId="1")], ["A", "B"]),
        (
            [used("apply_patch", input="*** Begin Patch\n*** Update File: a/b.go\n*** Add File: c.go")],
            ["a/b.go", "c.go"],
        ),
        ([used("shell", command=["bash", "-lc", "echo hi > notes.txt"])], ["notes.txt"]),
        ([used("run_tests", "All passed.", path="tests/a.py")], ["tests/a.py"]),
        ([used("Read", file_path="a.py"), used("Bash", command="git status")], []),
        ([used("exec_command", "Process running with session ID 7", cmd="make test")], []),
        ([said("<system-reminder>\nThe to-do list is empty just now.\n</system-reminder>")], []),
        (
            [said("It prints:\n```\nA line from the program's log.\n```\n预算不能超过三百元。好。")],
            ["预算不能超过三百元。"],
        ),
    ],
)
def test_only_what_is_current_and_cannot_be_had_again_is_a_need(turns, texts):
    assert [need.text for need in needs_in(*turns)] == texts


def test_of_a_long_paste_only_the_ends_count():
    lines = [f"This is line {number}." for number in range(500)]
    assert [need.text for need in needs_in(said("\n".join(lines)))] == lines[:20] + lines[-20:]


def test_names_do_not_make_up_for_a_lost_plan():
    files = [f"src/file_{number}.py" for number in range(50)]
    turns = [WORK[0], *(used("Write", file_path=file, content="pass") for file in files)]
    tally = kept(turns, f"{' '.join(files)} «retry … client … queue worker»")
    assert (tally.by_kind()["files"], tally.by_kind()["plan"], tally.overall()) == (1, 0, 0.5)


def test_layout_and_escapes_make_no_difference():
    turns = [said("Keep the café's “old” menu,   for now.")]
    assert kept(turns, json.dumps('m1 user: «Keep the café\'s "old"\n menu, for now»')).overall() == 1


@pytest.mark.parametrize(
    ("prompt", "share"),
    [
        ("«make test» → «3 passed»", 1),
        ("«make test» → «1 failed, 2 passed»", 0),
        ("«make test»", 0),
        (f"«make test» {prose(600, 1)} «make lint» → «3 passed»", 0),
    ],
    ids=["last", "stale", "none", "another's"],
)
def test_a_command_counts_only_with_its_last_outcome(prompt, share):
    turns = [used("Bash", outcome, command="make test") for outcome in ("1 failed, 2 passed", "3 passed")]
    assert kept(turns, prompt).overall() == share


@pytest.fixture
def session(tmp_path):
    """The plan comes early, and a long run of reading follows it."""
    reading = [used("Read", prose(300, number), file_path=f"{number}.py") for number in range(40)]
    return save(
        tmp_path / "a.jsonl", [body_of([said("Go."), reading[0], *WORK, *reading, LoggedTurn("assistant", "Ok.")])]
    )


def test_a_replay_shows_which_row_lost_the_plan(session):
    direct, _, half, ours, _ = replay(session, "--budget", 5000)["strategies"].values()
    assert direct["needs_kept_by_kind"] == ours["needs_kept_by_kind"] == dict.fromkeys(half["needs_kept_by_kind"], 1)
    assert half["needs_kept"] == half["needs_kept_by_kind"]["plan"] == 0
    assert "to-dos" in invoke(session, "--budget", 5000).stdout


def test_a_ledger_with_no_room_does_not_score_as_if_it_had(session, policy_path):
    policy = policy_path({"defaults": {"ledger": {"share": 0.01, "max_share": 0.01}}})
    assert replay(session, "--budget", 5000, "--policy", policy)["strategies"]["prefold"]["needs_kept"] < 0.5


def test_nothing_is_claimed_where_nothing_was_shortened(session):
    assert {row["needs_kept"] for row in replay(session)["strategies"].values()} == {None}
    assert "to-do list" not in invoke(session).stdout
