import pytest

from tests.support import wire
from tests.support.ledgers import chat, folded


def statuses(first, second):
    ledger = folded(chat(first, "Noted.", second, "Noted.")).ledger
    return [entry.status for entry in ledger.constraints], [conflict.source_ids for conflict in ledger.conflicts]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("The budget is 500 EUR.", "Actually, make it 800 EUR."),
        ("The budget is 500 EUR.", "Wait, make it 800 EUR."),
        ("预算不能超过500元。", "等等，预算改成800元。"),
        ("The deadline is 3 March.", "The deadline moved to 9 March."),
        ("Reply in French.", "Reply in German instead."),
        ("Never touch the staging database.", "You can now touch the staging database."),
        ("预算不能超过500元。", "预算改成800元。"),
    ],
)
def test_a_change_supersedes(first, second):
    assert statuses(first, second) == (["superseded", "active"], [])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("The hotel budget is 500 EUR.", "Change the flight budget to 800 EUR."),
        ("The refund cap is 500 EUR in Austria.", "The refund cap is 300 EUR in France."),
        ("The refund cap is 500 EUR.", "Raise the refund cap to 800 EUR, only for members."),
        ("Stay at least 3 days.", "Stay at most 5 days."),
        ("Never use the legacy parser.", "Use the streaming parser instead."),
        ("华东地区退款上限500元。", "华南地区退款上限300元。"),
    ],
)
def test_other_subjects_exceptions_and_bans_all_stand(first, second):
    assert statuses(first, second) == (["active", "active"], [])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("The refund cap is 500 EUR.", "The refund cap is 300 EUR."),
        ("Always squash commits.", "Never squash commits."),
        ("退款上限是500元。", "退款上限是300元。"),
    ],
)
def test_a_clash_is_marked_with_both_sources_and_not_resolved(first, second):
    assert statuses(first, second) == (["active", "active"], [("m3", "m5")])


def test_a_change_of_one_value_leaves_the_ban_beside_it():
    written = folded(
        chat("The budget is 500 EUR and never book hostels.", "Noted.", "Raise the budget to 700 EUR.", "Ok.")
    )
    assert "m3 user (500 EUR superseded by m5): The budget is 500 EUR and never book hostels." in written.text


def test_a_tentative_change_changes_nothing():
    said = statuses("The budget is 500 EUR.", "Maybe raise the budget to 800 EUR.")
    assert said == (["active", "unconfirmed"], [])


def test_a_change_in_a_kept_turn_is_seen():
    written = folded(chat("The budget is 500 EUR.", "Noted.", "Raise the budget to 800 EUR."), kept=1)
    assert [entry.superseded_by for entry in written.ledger.constraints] == ["m5"]


@pytest.mark.parametrize(
    ("proposal", "answer", "status"),
    [
        ("Shall I delete the backups?", "yes", "confirmed"),
        ("Shall I delete the backups?", "No.", "refused"),
        ("需要我删除备份吗？", "好的", "confirmed"),
        ("需要我删除备份吗？", "先别", "refused"),
    ],
)
def test_a_bare_answer_is_kept_with_its_question(proposal, answer, status):
    text = folded(chat("Hi.", proposal, answer, "Noted.")).text
    assert f"m4 assistant: {proposal}\nm5 user ({status}): {answer}" in text


def test_a_folded_request_is_the_goal_and_the_finished_first_task_is_marked():
    request = "Draft a refund note.\nSign it from the desk."
    turns = [wire.user("Email the invoice."), wire.assistant("I emailed the invoice."), wire.user(request)]
    written = folded(turns + wire.agent_run(3)[1:], kept=2)
    assert [entry.text for entry in written.ledger.goal] == [request]
    assert "m2 assistant (completes m1): I emailed the invoice." in written.text


@pytest.mark.parametrize(
    "reply", ["Let's see what I deleted there.", "I removed the import. Now I need to run the tests."]
)
def test_a_reply_that_goes_on_does_not_complete_the_first_task(reply):
    turns = [wire.user("Fix the parser."), wire.assistant(reply), wire.user("Go on.")]
    assert "completes" not in folded(turns + wire.agent_run(3)[1:], kept=2).text


def test_an_answered_request_is_no_goal():
    written = folded(chat("Please book the Alder room.", "The room has been booked."))
    assert not written.ledger.goal
    assert "m3 user (done): Please book the Alder room." in written.text


def test_an_open_point_closes_when_it_is_reported_done():
    turns = chat("Hi.", "The venue booking is not yet confirmed.")
    assert folded(turns).ledger.open_questions
    assert not folded(
        [*turns, wire.user("And?"), wire.assistant("The venue booking is confirmed.")]
    ).ledger.open_questions
