"""Plans, lists, questions and changes in shapes that the table of tools does not name."""

import pytest

from prefold_policies.prompt.conversation import Api
from tests.support import wire
from tests.support.ledgers import chat, folded, worked

TABLES = ("users", "orders", "carts", "coupons", "refunds", "parcels")
STEPS = [f"{at}. Move the {table} table and compare its row count." for at, table in enumerate(TABLES, 1)]
PLAN = "\n".join(STEPS)
PROBES = worked(*[("bash", {"command": f"./probe_{at} --fast"}, f"shard_{at} lag_{at}") for at in range(60)])[1:]


def after_much_work(turns, api=Api.CHAT):
    return folded([*turns, *PROBES], 600, api=api).text


@pytest.mark.parametrize("api", Api)
@pytest.mark.parametrize(
    "turns",
    [
        worked(("write_file", {"file_path": "docs/PLAN.md", "content": PLAN}, "Saved.")),
        worked(("bash", {"command": f"cat > todo.md <<'EOF'\n{PLAN}\nEOF"}, "")),
        [wire.user("Go."), wire.assistant(f"Here is my plan:\n\n{PLAN}"), wire.user("Fine.")],
        [wire.user("Go."), wire.assistant(f"<proposed_plan>\n{PLAN}\n</proposed_plan>"), wire.user("Fine.")],
    ],
)
def test_a_plan_in_a_file_or_a_reply_is_kept_whole(turns, api):
    ledger = after_much_work(turns, api)
    assert all(step in ledger for step in STEPS)


def test_ticking_off_a_step_leaves_the_others():
    tick = {"path": "PLAN.md", "old_string": STEPS[1], "new_string": "2. Done: orders."}
    ledger = after_much_work(worked(("write", {"path": "PLAN.md", "content": PLAN}, ""), ("edit", tick, "")))
    assert [step in ledger for step in STEPS] == [step != STEPS[1] for step in STEPS]
    assert "Done: orders." in ledger


def test_the_newest_list_of_an_unknown_tool_is_kept_whole():
    def checklist(done):
        return "set_checklist", {"items": [{"label": step, "done": done} for step in STEPS]}, "Saved."

    ledger = after_much_work(worked(checklist(False), checklist(True)))
    assert all(f"completed «{step}»" in ledger for step in STEPS)
    assert "pending" not in ledger


@pytest.mark.parametrize(
    ("tool", "arguments", "stays"),
    [
        ("todo", {}, True),
        ("todo", {"command": "view"}, True),
        ("todo", {"merge": True, "todos": [{"id": "1", "status": "completed"}]}, True),
        ("task_create", {"title": "Call the bank", "status": "open"}, True),
        ("todo", {"todos": []}, False),
    ],
)
def test_only_a_new_list_replaces_the_list(tool, arguments, stays):
    assert (STEPS[5] in folded(worked(("todo", {"todos": STEPS}, "Saved."), (tool, arguments, "Done."))).text) is stays


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("confirm_with_operator", {"prompt": "Delete or archive"}),
        ("pick", {"question": "Delete or archive", "options": ["delete", "archive"]}),
        ("ping_owner", {"message": "Delete or archive?"}),
    ],
)
def test_an_answer_through_an_unknown_tool_is_kept_with_its_question(tool, arguments):
    ledger = after_much_work(worked((tool, arguments, "archive them, and leave last year's alone")))
    assert "Delete or archive" in ledger
    assert "leave last year's alone" in ledger


def test_instructions_about_errors_are_no_error():
    skill = f"# Error handling\n{PLAN * 3}\nThe end."
    assert "The end." in folded(worked(("Skill", {"skill": "errors"}, skill))).text


@pytest.mark.parametrize(
    "step",
    [
        ("http_request", {"method": "POST", "path": "/refunds", "content": "order 8812"}, "declined_by_bank"),
        ("edit_file", {"path": "a.py", "oldText": "a = 1", "newText": "a = 2", "dryRun": True}, "would_change"),
    ],
)
def test_a_path_and_a_text_do_not_always_change_a_file(step):
    ledger = folded(worked(step)).text
    assert "Files changed" not in ledger
    assert step[2] in ledger


def test_a_deleted_file_has_no_text():
    write = ("write_file", {"path": "old.py", "content": "RETRY_LIMIT = 3"}, "Saved.")
    ledger = folded(worked(write, ("delete_file", {"path": "old.py"}, "Deleted."))).text
    assert "delete_file: deletes «old.py»" in ledger
    assert "RETRY_LIMIT" not in ledger


@pytest.mark.parametrize(
    ("step", "file"),
    [
        (("bash", {"command": "cat > 'my notes.md' <<'EOF'\nAsk about the keys.\nEOF"}, ""), "my notes.md"),
        (("bash", {"command": "echo 'all: build' >> Makefile"}, ""), "Makefile"),
        (("apply_patch", {"input": "*** Begin Patch\n*** Update File: a.py\n*** Move to: b.py\n"}, "Done."), "b.py"),
    ],
)
def test_a_file_is_listed_however_it_is_named(step, file):
    assert f"«{file}»" in folded(worked(step)).text.partition("Files changed:")[2]


def test_an_unknown_tool_keeps_arguments_that_are_mere_options_elsewhere():
    ledger = folded(worked(("place_order", {"type": "refund", "model": "X5", "n": 3}, "order_77"))).text
    assert "type «refund», model «X5», n «3»" in ledger


def test_a_list_of_what_did_not_happen_is_no_failure():
    output = (
        "Command: make\nDirectory: (root)\nOutput: 3 passed\nError: (none)\nExit Code: 0\nSignal: (none)\n"
        "Background PIDs: (none)\nProcess Group PGID: 77"
    )
    assert "«make» → m3 «3 passed»" in folded(worked(("run_shell_command", {"command": "make"}, output))).text


def test_calls_that_share_an_id_are_answered_in_their_order():
    calls = [(ref, "bash", {"command": f"make {table}"}) for ref, table in zip("aab", TABLES, strict=False)]
    answers = [(ref, "bash", f"{table}_built") for ref, table in zip("aab", TABLES, strict=False)]
    ledger = folded([wire.user("Go."), wire.assistant("", calls), wire.results(*answers)]).text
    assert "«make orders» → m4 «orders_built»" in ledger


@pytest.mark.parametrize("change", ["Raise the budget to {} EUR.", "Make it {} EUR."])
def test_a_limit_that_changed_many_times_is_kept_with_its_subject_and_its_last_value(change):
    changes = [text for amount in range(501, 600) for text in ("Noted.", change.format(amount))]
    ledger = folded(chat("The budget is 500 EUR.", *changes), 300).text
    assert "599 EUR" in ledger
    assert "budget" in ledger
