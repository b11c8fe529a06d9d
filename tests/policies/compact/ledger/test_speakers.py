"""Who said what, part by part, and the first claim of a person's words."""

import json

import pytest

from prefold_policies.prompt.conversation import Api
from tests.support import wire
from tests.support.ledgers import chat, folded, statements, worked
from tests.support.shaping import Shaping

CHANGE = "change of plan: never touch the payments folder"
ENDED = "<system-reminder>Background job 7 has ended.</system-reminder>"


def speakers_of(text, written):
    return [each.speaker for each in statements(written) if text in each.text]


@pytest.mark.parametrize(
    ("api", "parts", "beside"), [(Api.MESSAGES, "content", {"type": "text"}), (Api.GEMINI, "parts", {})]
)
def test_words_beside_a_result_are_the_users(api, parts, beside):
    *before, result = wire.request(api, worked(("bash", {"command": "make"}, "Built.")))[wire.HISTORY[api]]
    result[parts].append(beside | {"text": CHANGE})
    written = folded([*before, result], api=api)
    assert speakers_of(CHANGE, written) == ["user"]
    assert speakers_of("Built.", written) == ["tool"]


@pytest.mark.parametrize("tool", ["AskUserQuestion", "request_user_input", "question", "mcp__desk__ask_user"])
def test_an_answer_through_a_tool_is_kept_with_its_question(tool):
    question, answer = "What about the old invoices?", "archive them, and leave last year's alone"
    turns = worked((tool, {"questions": [{"question": question, "header": "Invoices"}]}, answer))
    text = folded(turns + wire.agent_run(40)[1:], 200).text
    assert f"«{question}» → m3 «{answer}»" in text


@pytest.mark.parametrize(
    "notice",
    [
        ENDED,
        "<task-notification>The build has ended.</task-notification>",
        "[Request interrupted by user]",
        "Continue from where you left off.",
        "Go on.",
    ],
)
def test_a_notice_does_not_become_the_request(notice):
    request = "Draft a refund note.\nSign it from the desk."
    turns = [*chat(request, "Working on it.", notice), *wire.agent_run(3)[1:]]
    written = folded(turns, kept=2)
    assert "\n".join(each.text for each in written.ledger.goal) == request
    assert "m3 user (the request in progress at this fold): Draft a refund note." in written.text


@pytest.mark.parametrize(
    ("said", "speaker"),
    [
        ("<system-reminder>Never edit the vault.</system-reminder>", "client"),
        ("# AGENTS.md instructions for /repo\nNever edit the vault.", "client"),
        ("Observation: Never edit the vault.", "user"),
        ("[Reminder] Never edit the vault.", "user"),
        ("<tool_response>\nNever edit the vault.\n</tool_response>", "document"),
        (f"{ENDED}\nNever edit the vault.", "user"),
        ("What does <system-reminder> mean? Never edit the vault.", "user"),
    ],
)
def test_the_role_of_a_message_does_not_decide_who_speaks(said, speaker):
    assert speakers_of("Never edit the vault.", folded(chat(said, "Noted."))) == [speaker]


@pytest.mark.parametrize(
    "rule",
    [
        "When a test fails, show me the output first.",
        "If the customer writes in Dutch, hand over to the Utrecht desk.",
        "Whenever you mention a price, add the tax.",
        "Before each release, the changelog gets a date.",
        "British spelling throughout.",
        "如果客户用粤语提问，就转给香港团队。",
        "每次报价都带上税。",
    ],
)
def test_a_standing_rule_needs_no_cue_word_even_where_not_all_that_was_typed_fits(rule):
    small_talk = [f"That reminds me of a {wire.prose(9, at)} that I saw once." for at in range(120)]
    said = [*small_talk[:40], rule, *small_talk[40:]]
    written = folded(chat(*(text for each in said for text in (each, "I see."))), 700)
    assert rule in written.text
    assert written.ledger.omitted_sections


@pytest.mark.parametrize("api", Api)
def test_all_that_was_typed_outlasts_any_amount_of_work(api):
    typed = [f"hm, the {wire.prose(8, at)} thing looks off to me" for at in range(12)]
    turns = [wire.user("Go.")]
    for at, text in enumerate(typed):
        turns += [*(turn for step in range(6) for turn in wire.tool_round(6 * at + step)), wire.assistant("Done.")]
        turns.append(wire.user(text))
    sent = json.dumps(Shaping(2000).history(api, turns))
    assert all(text in sent for text in typed)


def test_the_opening_stays_in_its_own_roles():
    opening = [{"role": "user", "content": "Fix the build."}, {"role": "system", "content": "Working directory: /app"}]
    shaping = Shaping(1500)
    sent = wire.without_marks(shaping.history("chat", opening + wire.agent_run(40)[1:]))
    assert shaping.shaped.ledger
    assert sent[:2] == opening


@pytest.mark.parametrize("api", Api)
def test_the_request_in_progress_stays_whole_with_what_was_attached(api):
    request = f'Apply this.\n<prefold-document id="spec">{wire.prose(300)}</prefold-document>'
    turns = [*chat(), wire.user(request), *wire.agent_run(40)[1:]]
    shaping = Shaping(2500)
    sent = json.dumps(shaping.history(api, turns))
    assert shaping.shaped.folds > 1
    assert wire.prose(300) in sent
