"""What a ledger keeps when there is more than it can hold."""

from itertools import product

from tests.support.ledgers import chat, folded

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
