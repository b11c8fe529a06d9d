"""What counts as a copy of a document's text, and what takes its place."""

import html
import json

import pytest

from prefold_policies.enforce.copies import CopyFinder, merged, sentences_of
from prefold_policies.enforce.notices import WITHHELD_NOTICE, edits_at, edits_of_all, with_edits
from tests.support.leaks import DOCUMENT, FORMS, SENTENCES


def cleared(document, text):
    finder = CopyFinder()
    finder.add(sentences_of(document))
    return with_edits(text, edits_at(text, merged(text, finder.copies_in(text)))).replace(WITHHELD_NOTICE, "#")


def test_a_sentence_is_found_however_either_side_spells_it():
    for document in (DOCUMENT, json.dumps(DOCUMENT), html.escape(DOCUMENT)):
        for text in (form(sentence) for form in FORMS for sentence in SENTENCES):
            assert "SECRET" not in cleared(document, text)


@pytest.mark.parametrize(
    ("document", "text", "left"),
    [
        ("Hello. The cap is 731 EUR a day. Bye.", "So the cap is 731 EUR a day. Right?", "So # Right?"),
        ("Hello. The cap is 73 EUR a day. Bye.", "So the cap is 73 EUR a day.", "So the cap is 73 EUR a day."),
        (
            "Refunds are capped at 731 EUR for each order.",
            "Refunds are capped at 731 EUR",
            "Refunds are capped at 731 EUR",
        ),
        ("Ann: 90k\nBo: 80k\nCy: 70k\nDi: 60k", "Ann: 90k\nBo: 80k\nCy: 70k\nDi: 60k\nEnd", "#\nEnd"),
        ("Ask Prof. Lee about bonus 7. Or not.", "Ask Prof. Lee about bonus 7.", "#"),
        ("A cap of 731 EUR\napplies to all.", "A cap of 731 EUR applies to all. OK", "# OK"),
        ("  7\tRefunds are capped at 731 EUR.", "Refunds are capped at 731 EUR.", "#"),
        ('{"a": "Refunds are capped at 731 EUR", "b": 1}', "refunds are capped at 731 EUR!", "#"),
        ("x\n\nsk9aa8bb7cc6dd5ee4ff3gg2hh1ii", "key=sk9aa8bb7cc6dd5ee4ff3gg2hh1ii;", "key=#;"),
        ("=================== End ===================", "The end.", "The end."),
        (" ".join(map(str, range(100))), " ".join(map(str, range(102))), "# 100 101"),
    ],
)
def test_only_whole_sentences_and_lines_of_some_length_count(document, text, left):
    assert cleared(document, text) == left


def test_json_keeps_its_structure():
    record = {"type": "create", "name": "Ann Lee", "salary": 90000, SENTENCES[0]: True, SENTENCES[2]: None}
    left = json.loads(cleared(json.dumps(record), json.dumps({"row": record, "page": 1})))
    assert left == {"row": {"type": "create", "name": "#", "salary": "#", "# 2": True, "# 3": None}, "page": 1}

    text = json.dumps({"type": "exec", "command": ["echo", "A note"], "timeout_ms": 5})
    left = json.loads(with_edits(text, edits_of_all(text)))
    assert left == {"type": "exec", "command": [WITHHELD_NOTICE] * 2, "timeout_ms": 5}
