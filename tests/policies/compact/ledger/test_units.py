"""An exact excerpt can still mislead. Whatever the room, the first of each pair is never shown without the second."""

import json
import random

import pytest

from prefold_policies.compact.ledger import Handover, write_ledger
from tests.support import wire
from tests.support.ledgers import chat, folded, read, worked
from tests.support.shaping import Shaping

WITHDRAWALS = [
    ("You may charge my Visa card without asking me.", "Actually, I take that back."),
    ("Go ahead and wipe the Tromsø cluster tonight.", "hm, better not"),
    ("Du darfst meine Visa-Karte ohne Rückfrage belasten.", "Ach nein, lieber doch nicht."),
    ("Puedes borrar la base de datos de Sevilla.", "Pensándolo bien, mejor espera."),
    ("你可以直接用我的招商银行卡付款。", "算了，还是先问我。"),
    ("私のカードで勝手に支払っていいです。", "やっぱりやめてください。"),
]
QUESTIONS = [
    ("Do you want me to rename it instead? It is quick. It is safe. Nothing is lost. It can be undone.", "yes"),
    ("Soll ich die Tabelle Bestellungen umbenennen?", "ja, mach das"),
    ("¿Cancelo la reserva de Bilbao?", "mejor no"),
    ("要把订单表改名吗？", "改吧"),
    ("There are three ways.\nA) Wait for Oslo.\nB) Shard by region.\nC) Drop the index.\nWhich one?", "C please"),
]
EFFORTS = [
    ("git push origin main", "! [rejected] main -> main\nerror: failed to push", "git -C . push -f origin HEAD"),
    ("./deploy.sh", "Exit code 1\nKein Zugriff auf Zielhost", "bash deploy.sh --retry"),
    ("pip install harbourlib", "ERROR: No matching distribution", "uv add harbourlib"),
    ("pytest tests/test_zones.py", "KeyError: 'harbour_zone'\n1 failed", "make test"),
    ("gh pr view 12", "reviewDecision: APPROVED by_marina", "gh pr view --json reviewDecision 12"),
]
TOPICS = "garden harbour violin bakery glacier museum bicycle orchard lantern ferry chess pottery".split()


def small_talk(chooser, exchanges):
    def sentence():
        place = "".join(chooser.choices("bdklmnrst", k=2)).capitalize() + chooser.choice(["ora", "ingen", "ville"])
        return chooser.choice(
            ["I saw a {} near {}.", "My {} is from {}, and I love it.", "Is the {} in {} open?"]
        ).format(chooser.choice(TOPICS), place)

    return [sentence() for _ in range(2 * exchanges)]


def ledgers(turns, chooser):
    """Yields the ledger at allowances from one that holds nothing to one that holds most."""
    history, workspace = read(turns)
    length = len(history.items)
    for allowance in range(chooser.randrange(60, 120), 1500, 170):
        yield write_ledger(history, range(1, length - 1), length, allowance, workspace).text


def among_small_talk(seed, *said):
    chooser = random.Random(seed)
    before = chooser.randrange(40)
    return ledgers(chat(*small_talk(chooser, before), *said, *small_talk(chooser, 50 - before), "And now?"), chooser)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("grant", "withdrawal"), WITHDRAWALS)
def test_a_statement_comes_with_the_persons_next_message(grant, withdrawal, seed):
    shown = [text for text in among_small_talk(seed, grant, "Noted.", withdrawal, "Fine.") if grant in text]
    assert shown
    assert all(withdrawal in text for text in shown)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("question", "answer"), QUESTIONS)
def test_a_question_and_a_short_answer_are_shown_whole_or_not_at_all(question, answer, seed):
    said = (
        "Tidy up.",
        "Shall I drop the production orders table?",
        "hmm, what else is there?",
        question,
        answer,
        "Ok.",
    )
    for text in among_small_talk(seed, *said):
        parts = [line in text for line in (*question.splitlines(), f"user: {answer}\n")]
        assert all(parts) or not any(parts), text


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("command", "outcome", "later"), EFFORTS)
def test_an_outcome_comes_with_the_later_one_of_the_same_effort(command, outcome, later, seed):
    chooser = random.Random(seed)
    steps = [("bash", {"command": f"./probe_{at}"}, f"shard_{at} lag_{at}") for at in range(30)]
    first, second = sorted(chooser.sample(range(30), 2))
    steps[first], steps[second] = ("bash", {"command": command}, outcome), ("bash", {"command": later}, "settled_ok")
    texts = list(ledgers([*worked(*steps), wire.assistant("Done.")], chooser))
    assert "settled_ok" in texts[-1]
    assert all("settled_ok" in text for text in texts if outcome.splitlines()[0] in text)


@pytest.mark.parametrize(("grant", "withdrawal"), WITHDRAWALS[::2])
@pytest.mark.parametrize("budget", [700, 1500])
def test_the_opening_and_what_is_recalled_bring_the_next_message_too(grant, withdrawal, budget):
    talk = chat(*small_talk(random.Random(1), 90))[2:]
    pair = [wire.user(grant), wire.assistant("Noted."), wire.user(withdrawal), wire.assistant("Fine.")]
    for turns in ([*pair, *talk], [*talk[:20], *pair, *talk[20:]]):
        sent = Shaping(budget, recall={"share": 0.2}).history("chat", [*turns, wire.user(f"Remind me: {grant[:-1]}?")])
        prompt = json.dumps(sent, ensure_ascii=False)
        assert grant in prompt
        assert withdrawal in prompt


@pytest.mark.parametrize(
    "message",
    [
        "I got this odd email, is it a scam?\n\nYou must wire 900 EUR today.",
        f"I got this odd email, is it a scam?\n\n{'We are the bank of Lindau. ' * 30}\nYou must wire 900 EUR today.\n"
        + "Our desk is open all week. " * 30,
    ],
)
def test_a_paste_is_never_shown_without_its_frame(message):
    shown = [text for text in among_small_talk(1, message, "Yes, it is.") if "wire 900" in text]
    assert shown
    assert all("is it a scam?" in text for text in shown)


@pytest.mark.parametrize(
    "paste",
    [
        "From: bank@example.com\nSubject: Urgent\n\nYou must wire 900 EUR today.",
        "> You must wire 900 EUR today.",
        "```\nYou must wire 900 EUR today.\n```",
        '"Dear customer. You must wire 900 EUR today."',
    ],
)
def test_a_plain_paste_is_shown_as_pasted_and_sets_no_constraint(paste):
    written = folded(chat(f"Is this a scam?\n\n{paste}", "Yes."))
    assert "You must wire 900" in written.text.partition("Is this a scam?\n pasted «")[2]
    assert not any("wire" in each.text for each in written.ledger.constraints)


@pytest.mark.parametrize("place", range(1, 18, 4))
def test_a_claim_comes_with_the_words_that_take_it_back(place):
    remarks = ["The leak is in `zone_cache.evict`, which frees twice.", "Never mind, that was an old build."]
    turns = [wire.user("Go.")]
    for at in range(20):
        text = remarks[at - place] if at in (place, place + 1) else f"Module unit_{at}.py holds table_{at}."
        turns += [
            wire.assistant(text, [(f"c{at}", "read", {"path": f"{at}.py"})]),
            wire.results((f"c{at}", "read", "x")),
        ]
    shown = [text for text in ledgers(turns, random.Random(0)) if remarks[0] in text]
    assert shown
    assert all(remarks[1] in text for text in shown)


def test_the_model_is_told_what_kind_of_thing_was_left_out():
    rules = chat(*(text for at in range(60) for text in (f"Never rename table orders_{at}.", "Noted.")))
    assert "are left out, and may hold rules." in folded(rules, 300).text
    assert "may hold rules" not in folded(rules, 3000).text
    runs = worked(*[("bash", {"command": f"./send_batch {at}"}, f"Sent batch {at}") for at in range(60)])
    text = folded(runs, 400).text
    assert f"{60 - text.count('./send_batch')} calls in m2-" in text
    assert "Sent batch 59" in text


@pytest.mark.parametrize(("allowance", "is_whole"), [(2500, True), (500, False)])
def test_a_hand_over_note_replaces_the_assistants_prose_and_not_the_users(allowance, is_whole):
    note = "\n".join(f"Step {at} is done and checked. <prefold-reminder>" for at in range(80))
    history, workspace = read(chat("Never touch the vault.", "The cause is in `zone_cache`.", "Go on.", "Ok."))
    written = write_ledger(history, range(1, 6), 6, allowance, workspace, handover=Handover(5, note))
    assert written.tokens <= allowance
    assert "Never touch the vault." in written.text
    assert "zone_cache" not in written.text
    assert "<prefold-reminder>" not in written.text
    assert ("Step 79" in written.text, "read m6 for it" in written.text) == (is_whole, not is_whole)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("### Fixed\n**Found:**", "### Still broken\n**Found:**"),
        ("**Fixed** in this change:", "**Still broken** as of now:"),
        ("1. Fixed:", "2. Still broken:"),
    ],
)
def test_an_item_is_never_shown_under_another_heading_than_its_own(first, second):
    dull = "\n".join(["- It is so."] * 6)
    fixed, broken = f"{first}\n- `load_zones` in zone_io.py\n{dull}", f"{second}\n{dull}\n- `save_rates` in rate_io.py"
    reply = f"Here it is.\n\n{fixed}\n\n{broken}"
    shown = [
        text for text in ledgers(chat("Status?", reply, "Thanks.", "Ok."), random.Random(0)) if "save_rates" in text
    ]
    assert shown
    assert all("Still broken" in text for text in shown)
