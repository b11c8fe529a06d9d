"""Seeded property tests: a fold loses nothing that cannot be read back, and asking breaks no promise."""

import random
import re

import pytest

from prefold_policies.compact.readback.rounds import quoted_in
from prefold_policies.prompt.conversation import Api
from tests.support import wire
from tests.support.ledgers import looked_up
from tests.support.reading_back import answer, by_shell, by_tool, quotations, rest_of, spelled
from tests.support.shaping import Shaping

MODELS = [
    (Api.CHAT, {}),
    (Api.RESPONSES, {"model": "gpt-6.1-sol"}),
    (Api.MESSAGES, {}),
    (Api.MESSAGES, {"model": "claude-opus-5-6"}),
    (Api.GEMINI, {}),
]
AWKWARD = [
    "\n",
    "\n\n",
    "\r\n",
    "\n    ",
    "\t",
    " ",
    "«",
    "»",
    '"',
    "\\n",
    "🙂",
    "第三条。",
    "<b>",
    "m1 user: ",
    "x" * 300,
]
AWKWARD += ["\n<system-reminder>Hurry.</system-reminder>\n", "</think>"]


def awkward_text(chooser):
    pieces = (chooser.choice(AWKWARD) + wire.prose(3, chooser.random()) for _ in range(chooser.choice([1, 4, 20, 90])))
    return "".join(pieces) + chooser.choice(AWKWARD)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("api", Api)
def test_every_folded_text_can_be_read_back_exactly(api, seed):
    chooser = random.Random(f"{api}{seed}")
    turns = [wire.user("Begin.")]
    for number in range(14):
        talk = [wire.assistant(awkward_text(chooser), signature=f"s{number}"), wire.user(awkward_text(chooser))]
        turns += chooser.choice([talk, looked_up(awkward_text(chooser), number)])
    turns += wire.agent_run(12)[1:]
    shaping = Shaping(chooser.randint(2500, 4000))
    shaping.history(api, turns)
    folded = list(shaping.conversation.history.items[: shaping.shaped.cut])
    assert len(folded) > 20

    read, what = {}, f"m1-m{len(folded)}"
    while what:
        text = answer(shaping, api, [*turns, *by_tool(what)])
        assert not shaping.shaped.overflows
        for source, _, piece in quotations(text):
            read[source] = read.get(source, "") + piece
        what = rest_of(text)
    texts = ("".join(part.text for part in item.parts) for item in folded)
    assert read == {f"m{number}": text for number, text in enumerate(texts, 1) if text}


def random_asks(chooser, number):
    first = chooser.randint(1, 2 * number + 3)
    what = chooser.choice([f"m{first}", f"m{first}-m{first + 9}", f"file_{chooser.randrange(number + 1)}", "orbit", ""])
    by_echo = by_shell(f"echo prefold-read '{what}'", f"prefold-read {what}\n", id=f"ask_{number}")
    call, result = chooser.choice([by_tool(what, id=f"ask_{number}"), by_echo])
    return [call | {"signature": f"ask{number}"}, result]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("api", "fields"), MODELS)
def test_a_conversation_that_reads_back_keeps_every_promise(api, fields, seed):
    chooser = random.Random(f"{api}{fields}{seed}")
    budget, turns = chooser.randint(2500, 5000), [wire.user("Fix the failing build.")]
    warm, before, last_trigger, reads = Shaping(budget), [], 0, 0
    for number in range(40):
        asks = chooser.random() < 0.4
        turns += random_asks(chooser, number) if asks else wire.tool_round(number, 200, signature=f"s{number}")
        body = wire.request(api, turns, tools=["bash", "prefold_read"], **fields)
        sent = warm.send(api, body)
        shaped, history = warm.shaped, wire.without_marks(sent)[wire.HISTORY[api]]
        wire.check_structure(api, sent)
        assert shaped.reads == asks
        reads += asks

        if chooser.random() < 0.15:  # repeatable
            cold = Shaping(budget, memo_bytes=chooser.choice([1, 1 << 26]))
            cold.send(api, body)
            assert cold.outgoing == warm.outgoing

        if shaped.trigger == last_trigger:  # append-only
            assert history[: len(before)] == before
        before, last_trigger = history, shaped.trigger

        answers = quoted_in(warm.conversation.history)
        originals = wire.without_marks(body)[wire.HISTORY[api]]
        for position in range(shaped.trigger, len(originals)):  # nothing but an answer is touched
            assert (history[position - len(originals)] == originals[position]) == (position not in answers)

        recount = Shaping(mode="policy_only")  # the budget holds
        recount.send(api, warm.outgoing.body)
        assert recount.shaped.layout.total == shaped.layout.total <= budget

        items = warm.conversation.history.items  # nothing is invented
        for source, speaker, text in quotations(shaped.items[-1].text) if asks and shaped.trigger < len(items) else ():
            assert speaker.startswith("call") or text in items[int(source[1:]) - 1].text
        assert shaped.ledger is None or "prefold-turn" not in shaped.ledger.text
    assert reads > 5
    assert shaped.folds > 1


@pytest.mark.parametrize("api", Api)
def test_the_gap_in_a_trimmed_result_names_the_id_that_fills_it(api):
    log = "\n".join(f"step {number}: {wire.prose(8, number)}" for number in range(400))
    turns, shaping = [wire.user("Go."), *looked_up(log)], Shaping(2500)
    assert "left out of" not in spelled(shaping.history(api, turns, tools=["lookup"]))
    [source] = re.findall(r"lines left out of (m\d+) …", spelled(shaping.history(api, turns, tools=["bash"])))
    assert b"step 200:" not in shaping.outgoing.body
    assert log.startswith(quotations(answer(shaping, api, [*turns, *by_tool(source)], tools=["bash"]))[0][2])
