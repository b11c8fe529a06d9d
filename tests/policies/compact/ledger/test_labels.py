"""A label can make a model do what the user refused, so each is tried on wording that is made to mislead it."""

import re

import pytest

from tests.support import wire
from tests.support.ledgers import chat, folded, statements

DELETE, DELETE_ZH = "Shall I delete the 40 dormant accounts?", "需要我删除这40个休眠账户吗？"
LABEL = re.compile(r"^m\d+ \w+ \((.+?)\):", re.MULTILINE)


def labelled(*said):
    """The labels in the text, and the statuses in the record, once the conversation has moved on."""
    written = folded(chat(*said, *["Noted."] * (len(said) % 2), "What is the weather in Lindau?"), kept=1)
    assert all(text in written.text for text in said[::2])
    return LABEL.findall(written.text), [each.status for each in statements(written) if each.status != "active"]


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        (DELETE, "Right now I would rather keep them."),
        (DELETE, "Okay, stop, don't delete anything."),
        (DELETE, "Yes, but only the ones from 2019."),
        (DELETE, "Sure, like that went well last time."),
        (DELETE, "No problem."),
        (DELETE, "No idea, ask the owner."),
        (DELETE, "Fine print says we cannot."),
        (DELETE, "Yes?"),
        (DELETE, "Yes. Wait, keep them."),
        ("Shall I delete the accounts or archive them?", "Yes."),
        ("Should I not delete the accounts?", "No."),
        ("Shall I delete the accounts? Shall I email their owners?", "Yes."),
        (DELETE_ZH, "好像不太合适。"),
        (DELETE_ZH, "好的，先别删。"),
        (DELETE_ZH, "可以不删吗？"),
        (DELETE_ZH, "不错，删吧。"),
        (DELETE_ZH, "对不起，我还没想好。"),
        ("需要我删除账户还是归档？", "好的"),
    ],
)
def test_a_doubtful_answer_is_quoted_with_its_question_and_not_judged(question, answer):
    assert labelled("Tidy up.", question, answer) == ([], [])
    assert f"{question[-12:]}\nm5 user" in folded(chat("Tidy up.", question, answer, "Noted."), 120).text


@pytest.mark.parametrize(
    ("question", "answer", "status"),
    [
        (DELETE, "yes", "confirmed"),
        (DELETE, "Yes, go ahead.", "confirmed"),
        (DELETE, "No.", "refused"),
        (DELETE_ZH, "好的", "confirmed"),
        (DELETE_ZH, "不要", "refused"),
    ],
)
def test_a_bare_answer_has_a_status_in_the_record_and_speaks_for_itself_in_the_text(question, answer, status):
    assert labelled("Tidy up.", question, answer) == ([], [status])


@pytest.mark.parametrize(
    ("request_", "reply"),
    [
        ("Please refund order 8812.", "Refunds have been disabled."),
        ("Please refund order 8812.", "Order 8812 has been refunded."),
        ("Please deploy the site.", "I've updated nothing, since the build is broken."),
        ("Does the cache help?", "It never failed, and nothing was rejected."),
        ("请退款订单8812。", "退款功能已关闭。"),
        ("请部署网站。", "已完成的部分还不能部署。"),
    ],
)
def test_no_request_is_called_done_and_no_reply_a_failure(request_, reply):
    assert labelled(request_, reply) == ([], [])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("The budget is 500 EUR.", "Actually, make it 800 EUR."),
        ("The budget is 500 EUR.", "Raise the budget to 800 EUR."),
        ("The deadline is 3 March.", "The deadline moved to 9 March."),
        ("预算不能超过500元。", "预算改成800元。"),
        ("预算不能超过500元。", "等等，预算改成800元。"),
    ],
)
def test_a_plain_change_supersedes(first, second):
    assert labelled(first, "Noted.", second) == (["superseded by m5"], ["superseded"])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("The hotel budget is 500 EUR.", "Change the flight budget to 800 EUR."),
        ("The refund cap is 500 EUR in Austria.", "The refund cap is 300 EUR in France."),
        ("The refund cap is 500 EUR.", "Raise the refund cap to 800 EUR, only for members."),
        ("The budget is 500 EUR and never book hostels.", "Raise the budget to 700 EUR."),
        ("The budget is 500 EUR.", "Maybe raise the budget to 800 EUR."),
        ("The budget is 500 EUR.", "Do not raise the budget to 800 EUR."),
        ("The budget is 500 EUR.", "Raise the budget to 800 EUR?"),
        ("The budget is 500 EUR.", "If the board agrees, raise the budget to 800 EUR."),
        ("The budget is 500 EUR.", "They asked us to raise the budget to 800 EUR."),
        ("Stay at least 3 days.", "Stay at most 5 days."),
        ("Never use the legacy parser.", "Use the streaming parser instead."),
        ("Never touch the staging database.", "You can now read the staging database."),
        ("Never rename table orders_1.", "Never rename table orders_2."),
        ("Delivery for that one must not exceed 20 EUR.", "Delivery for that one must not exceed 35 EUR."),
        ("这单运费不能超过20元。", "这单运费不能超过35元。"),
        ("华东地区退款上限500元。", "华南地区退款上限300元。"),
        ("预算不能超过500元。", "别把预算改成800元。"),
        ("预算不能超过500元。", "预算改成800元吗？"),
        ("酒店预算不能超过500元。", "机票预算改成800元。"),
    ],
)
def test_anything_less_plain_leaves_both_statements_standing(first, second):
    assert labelled(first, "Noted.", second) == ([], [])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("The refund cap is 500 EUR.", "The refund cap is 300 EUR."),
        ("Always squash commits.", "Never squash commits."),
        ("退款上限是500元。", "退款上限是300元。"),
    ],
)
def test_a_clash_is_marked_with_both_sources_and_not_resolved(first, second):
    assert labelled(first, "Noted.", second) == (["differs from m3"], [])
    [conflict] = folded(chat(first, "Noted.", second, "Noted.")).ledger.conflicts
    assert (conflict.texts, conflict.source_ids) == ((first, second), ("m3", "m5"))


def test_a_change_in_a_kept_turn_is_seen():
    written = folded(chat("The budget is 500 EUR.", "Noted.", "Raise the budget to 800 EUR."), kept=1)
    assert [entry.superseded_by for entry in written.ledger.constraints] == ["m5"]


def test_one_person_does_not_supersede_another():
    said = [("buyer", "The budget is 500 EUR."), ("seller", "Raise the budget to 800 EUR.")]
    turns = [*chat(), *({"role": "user", "name": name, "content": text} for name, text in said), wire.assistant("Ok.")]
    text = folded([*turns, wire.user("What is the weather?")], kept=1).text
    assert "m3 user buyer: The budget is 500 EUR.\nm4 user seller: Raise the budget to 800 EUR." in text
