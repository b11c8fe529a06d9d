"""What a ledger keeps when there is more than it can hold."""

from itertools import product

import pytest

from tests.support import wire
from tests.support.ledgers import chat, folded, worked

TOWNS = [first + second for first, second in product(["Al", "Bor", "Cas", "Dun", "Eld"], ["ton", "by", "wick", "ham"])]


def typed(*messages):
    """Each of the person's messages, and a reply that says nothing."""
    return [text for message in messages for text in (message, "Ok.")]


def test_a_next_message_does_not_spend_room_on_the_one_after_it():
    wishes = [
        (f"I want a hotel in {town} or {town}field.", f"I want it near {town}gate.", "Thanks a lot.") for town in TOWNS
    ]
    asides = [(f"Is {town}mouth far from there?", "Thanks.") for town in TOWNS[:5]]
    text = folded(chat(*typed(*(message for each in asides + wishes for message in each))), 900).text
    assert text.count("mouth far from") == 5
    assert text.count("I want a hotel") == len(TOWNS)


def test_a_longer_yes_brings_the_proposal_only_where_it_is_kept_for_its_own_sake():
    proposal = "Shall I look at the other things that they have there too, or would that be too much for now?"
    yes = "Yes, and tell me the phone number as well."
    said = [text for town in TOWNS for text in (f"I want a quiet hotel in {town}.", proposal, yes, "Ok.")]
    own = ("Hm.", "Shall I book the Seehof?", "Yes, I want it for two nights from the 9th of May.", "Ok.")
    text = folded(chat(*own, *said), 1100).text
    assert text.count("I want a quiet hotel") == len(TOWNS)
    assert "assistant: Shall I book the Seehof?\nm5 user: Yes, I want it" in text


def test_rules_that_are_much_alike_leave_room_for_a_limit_that_has_no_cue():
    things = product(["lamp", "sofa", "desk", "clock", "rug", "mirror"], ["attic", "hall", "yard", "cellar", "loft"])
    rules = [text for each in things for text in typed("Do not put my {} in the {}.".format(*each), "Thanks.")]
    limit = typed("Thanks again.", "There are 865 dollars left in the pot for the window blinds.", "Thanks.")
    text = folded(chat(*rules[:60], *limit, *rules[60:]), 700).text
    assert "865 dollars" in text
    assert text.count("Do not put") >= 8


def test_a_date_is_new_even_where_none_of_its_words_is():
    things = ["room", "car", "table", "boat", "bike", "hall", "court", "desk"]
    trips = list(product(things, ["3rd of March", "9th of April"]))
    trips.insert(3, ("room", "9th of March"))
    said = typed(*(message for trip in trips for message in ("I want the {} on the {}.".format(*trip), "Thanks.")))
    assert "the 9th of March" in folded(chat(*said), 300).text


@pytest.mark.parametrize(("complaints", "is_kept"), [(1, False), (2, True)])
def test_a_reply_that_a_harness_rejects_does_not_replace_the_findings_before_it(complaints, is_kept):
    finding = "The cause is that `zone_cache.evict` frees each entry twice."
    attempt = f"I have to see the rest of it first. {wire.prose(30)}\n```\nls\n```\n```\npwd\n```"
    complaint = (
        "Please always provide exactly one action in triple backticks, found two actions. "
        "If you have completed your assignment, consult the first message about how to submit it."
    )
    turns = [
        wire.user("Go."),
        wire.assistant(finding, [("c", "read", {"path": "a.py"})]),
        wire.results(("c", "read", "x")),
    ]
    turns += [wire.assistant(attempt), wire.user(complaint)] * complaints
    assert (finding in folded(turns).text) == is_kept


def test_checks_that_have_since_passed_again_leave_room_for_older_calls_with_effects():
    sent = ("bash", {"command": "./notify"}, "done")
    checks = [("bash", {"command": f"./fmt && pytest | tail -{at}"}, f"{at} passed") for at in range(10, 40)]
    reads = [("grep", {"pattern": f"unit_{at}"}, f"src/unit_{at}.py:1: load_{at}(zone_{at})") for at in range(60)]
    used = [("read", {"path": f"src/unit_{at}.py"}, f"load_{at}(zone_{at})") for at in range(60)]
    text = folded(worked(sent, *checks, *reads, *used), 500).text
    assert "./notify" in text
    assert "39 passed" in text


def test_the_rest_of_a_pasted_log_does_not_outrank_what_a_search_found():
    log = "\n".join(f"12:00:{at:02} the worker took the next job from the queue" for at in range(60))
    found = "\n".join(f"send({town}, order, zone, rate)" for town in TOWNS[:12])
    turns = [*chat(f"Why is it slow?\n```\n{log}\n```"), *worked(("grep", {"pattern": "send"}, found))[1:]]
    assert folded(turns, 350).text.count("send(") == 12


def test_another_agents_report_outranks_a_page_that_was_fetched():
    def told(verb):
        return "\n\n".join(f"The cause is that the {town}{verb} office {verb} each order twice." for town in TOWNS)

    turns = worked(("Task", {"description": "Find it"}, told("sends")), ("fetch", {"url": "wiki"}, told("bills")))
    text = folded(turns, 400).text
    assert text.count("office sends") > text.count("office bills")


def test_what_the_assistant_found_outranks_the_lines_that_it_read():
    turns = [wire.user("Go.")]
    for at, town in enumerate(TOWNS):
        lines = "\n".join(
            f"{thing}_{at} = load_{at}({thing}_{at + 1}, {thing}_{at + 2})"
            for thing in ("zone", "rate", "cost", "step")
        )
        finding = f"The {town} office sends each order twice."
        turns += [
            wire.assistant(finding, [(f"c{at}", "read", {"path": f"{at}.py"})]),
            wire.results((f"c{at}", "read", lines)),
        ]
    assert folded(turns, 350).text.count("sends each order") == len(TOWNS)
