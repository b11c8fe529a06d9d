import json
import re

import pytest

from prefold_policies.compact.trim import shortened, trimmed, without_repeats
from prefold_policies.prompt.conversation import Api
from prefold_policies.prompt.markers import split_documents
from tests.support import wire
from tests.support.ledgers import looked_up, read

LISTING = [f"{number}: src/package/module_{number}.py" for number in range(500)]


def result(text, api=Api.CHAT):
    history, workspace = read([wire.user("Go."), *looked_up(text)], api)
    return history.items[-1], workspace


def test_kept_lines_are_exact_each_gap_is_counted_and_errors_stay():
    lines = [*LISTING[:250], "OSError: disk full", *LISTING[250:]]
    item, workspace = result("\n".join(lines))
    short, at = shortened(item, 300, workspace), 0
    assert 200 < short.tokens <= 300
    assert "OSError: disk full" in short.text
    for line in short.text.splitlines():
        gap = re.fullmatch(r"\[… (\d+) lines left out …\]", line)
        assert gap or line == lines[at]
        at += int(gap[1]) if gap else 1
    assert (at, line) == (len(lines), lines[-1])


@pytest.mark.parametrize("api", Api)
@pytest.mark.parametrize("text", ["\n".join(LISTING), "x" * 50_000, "雪" * 9000, json.dumps(LISTING)], ids=len)
def test_any_result_can_be_made_to_fit(api, text):
    item, workspace = result(text, api)
    assert shortened(item, 100, workspace).tokens <= 100


def test_json_stays_json():
    rows = [{"id": 9007199254740993 + number, "note": wire.prose(8, number)} for number in range(400)]
    item, workspace = result(json.dumps({"status": "ok", "rows": rows, "next": None}))
    short = json.loads(shortened(item, 400, workspace).text)
    assert (short["status"], short["next"], short["rows"][0], short["rows"][-1]) == ("ok", None, rows[0], rows[-1])
    assert f"[… {400 - len(short['rows']) + 1} items left out …]" in short["rows"]


@pytest.mark.parametrize("wrap", [str, lambda text: json.dumps({"page": text})])
def test_what_is_left_of_a_document_stays_inside_its_markers(wrap):
    filler = wire.prose(2000)
    body = "\n".join(LISTING)
    item, workspace = result(
        wrap(f'{filler}<prefold-document id="a">{body}\nError: secret_7\n</prefold-document>{filler}')
    )
    short = shortened(item, 400, workspace)
    assert short.documents == item.documents
    assert not any("secret_7" in text for text, marked in split_documents(short.text) if not marked)


def test_repeated_log_lines_keep_the_first_and_the_last():
    log = [f"10:00:{second:02} waiting for the lock" for second in range(30)]
    item, workspace = result("\n".join([*log, "done"]))
    assert trimmed(item, 10_000, workspace).text.splitlines() == [log[0], "[… 28 more such lines …]", log[-1], "done"]


def test_a_result_with_nothing_to_trim_is_the_same_item():
    item, workspace = result("\n".join(LISTING[:20]))
    assert trimmed(item, 10_000, workspace) is item


def test_a_repeat_points_to_its_last_copy():
    text = wire.prose(100)
    history, workspace = read([wire.user("Go."), *looked_up(text, 1), *looked_up("other", 2), *looked_up(text, 3)])
    texts = [item.text for item in without_repeats(history.items, workspace) if item.closes]
    assert texts == ["[The same result as that of call c3, below.]", "other", text]
