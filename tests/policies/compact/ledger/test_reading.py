import pytest

from prefold_policies.compact.text.spans import blocks, sentences
from prefold_policies.compact.text.values import values_in
from tests.support import wire
from tests.support.ledgers import chat, folded


@pytest.mark.parametrize(
    ("text", "pieces"),
    [
        ("ok. the cap is 4.5 EUR; use v1.2, e.g. now", ["ok.", "the cap is 4.5 EUR; use v1.2, e.g. now"]),
        ("A line that\nwraps.\r\n- a bullet", ["A line that\nwraps.", "- a bullet"]),
        ("不要辣。预算500元！好吗", ["不要辣。", "预算500元！", "好吗"]),
        ("So we get:\n\\[\nx = 2\n\\]\nGood.", ["So we get:\n\\[\nx = 2\n\\]", "Good."]),
    ],
)
def test_text_is_cut_into_whole_sentences(text, pieces):
    assert [text[start:end] for start, end in sentences(text, 0, len(text))] == pieces


@pytest.mark.parametrize("unit", ["took 10.25s ", "req.url\n", "1,200,300 ", "路径很长，", '{"id": 1234},'])
def test_long_text_is_cut_between_words_and_loses_nothing(unit):
    text = unit * 500
    pieces = [text[start:end] for start, end in blocks(text, 0, len(text))]
    assert "".join("".join(pieces).split()) == "".join(text.split())
    assert max(map(len, pieces)) <= 500
    assert all(piece.endswith(tuple(unit.split())) for piece in pieces)


@pytest.mark.parametrize(
    ("span", "reading", "dimension"),
    [
        ("$1,200.50", 1200.5, "USD"),
        ("5k euros", 5000, "EUR"),
        ("two hundred and thirty dollars", 230, "USD"),
        ("一万五千元", 15_000, "CNY"),
        ("3万元", 30_000, "CNY"),
        ("-4", -4, "number"),
        ("15%", 15, "percent"),
        ("2027-03-01", "2027-03-01", "date"),
        ("March 1st, 2027", "2027-03-01", "date"),
        ("3月1日", "--03-01", "date"),
        ("5:15 pm", "17:15", "time"),
    ],
)
def test_values_are_typed_beside_their_span(span, reading, dimension):
    [value] = values_in(f"It is {span}, I think.")
    assert (value.span, value.reading, value.dimension) == (span, reading, dimension)


@pytest.mark.parametrize(
    "said",
    [
        "pls don't touch the billing code",
        "oh and I’m allergic to peanuts",
        "Reply in French.",
        "You may restart the staging servers.",
        "I'd rather sit by the window.",
        "Refunds go up to 200 EUR. But only in Austria.",
        "别动计费代码",
        "我对花生过敏",
    ],
)
def test_a_constraint_is_found_however_casually_it_is_put(said):
    assert [entry.text for entry in folded(chat(said, "Noted.")).ledger.constraints] == [said]


def test_a_policy_adds_its_own_cues():
    turns = chat("I saw the house style.", "Noted.")
    assert not folded(turns).ledger.constraints
    assert folded(turns, ledger={"constraint_cues": ["(?i)house style"]}).ledger.constraints


def test_items_of_a_list_keep_the_words_that_lead_it():
    constraints = folded(chat("Never do these:\n- Rename columns\n- Squash commits", "Noted.")).ledger.constraints
    assert [entry.text for entry in constraints] == ["Never do these:", "- Rename columns", "- Squash commits"]


def test_room_is_left_empty_before_it_is_filled_with_pleasantries():
    written = folded(
        chat("The mirror is in rack B-12.", "You're welcome.", "镜像在B-12机架。", "不客气。", "?"), kept=1
    )
    assert [section.first for section in written.ledger.omitted_sections] == ["m2", "m4", "m6"]


def test_reasoning_gives_conclusions_but_its_doubts_do_not():
    thought = "<think>Wait, so maybe the side is 3 cm. Therefore the side is 4 cm.</think>The answer is 16."
    conclusions = folded(chat("Find the area.", thought)).ledger.conclusions
    assert [(entry.speaker, entry.text) for entry in conclusions] == [
        ("reasoning", "Therefore the side is 4 cm."),
        ("assistant", "The answer is 16."),
    ]


def test_a_system_message_in_the_history_is_a_constraint_of_the_system():
    turns = [*chat("Hi.", "Hi."), {"role": "system", "content": "The desk closes at noon."}, wire.assistant("Noted.")]
    [constraint] = folded(turns).ledger.constraints
    assert (constraint.speaker, constraint.source_id) == ("system", "m5")
