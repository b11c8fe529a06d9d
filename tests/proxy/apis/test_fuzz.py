"""The parsers on the request's side, against generated input."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prefold.apis.common import rawjson
from prefold.errors import Refusal
from prefold_policies.enforce.notices import withhold_texts
from prefold_policies.prompt.conversation import Api
from prefold_policies.prompt.item import DocumentRef
from prefold_policies.prompt.markers import marked_documents, split_documents
from tests.support import wire
from tests.support.shaping import Shaping

KEYS = st.sampled_from(
    """role content type text id call_id tool_use_id tool_calls tool_call_id function arguments name input output parts
    functionCall functionResponse response source data cache_control ttl thoughtSignature""".split()
)
WORDS = st.sampled_from(
    """user assistant system tool model text input_text tool_use tool_result function_call function_call_output thinking
    reasoning compaction document shell_call_output Timestamp:1798226949""".split()
)
LEAVES = st.none() | st.booleans() | st.integers() | st.text(max_size=8)
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=4), inner), max_leaves=12
)
NEAR_MISSES = st.recursive(
    LEAVES | WORDS | WORDS | st.just(wire.prose(150)),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=5),
    max_leaves=10,
)
ITEMS = st.fixed_dictionaries(
    {}, optional={"role": WORDS, "type": WORDS} | dict.fromkeys(("content", "parts", "output"), NEAR_MISSES)
)


@given(st.dictionaries(st.text(max_size=4), VALUES), st.sampled_from([None, 0, 2]), st.booleans())
def test_an_object_splits_into_its_own_bytes(value, indent, ascii_only):
    raw = json.dumps(value, indent=indent, ensure_ascii=ascii_only).encode()
    members = rawjson.members(raw)
    assert all(member in raw for member in members.values())
    assert json.loads(rawjson.object_of(members)) == value


@given(st.lists(st.sampled_from([*'{}[],:"\\ 1', '"a"', '"a":', "\\ud83d", "\\ude42", "null"]), max_size=14))
@settings(max_examples=400)
def test_broken_json_is_unreadable_and_nothing_worse(pieces):
    raw = ("{" + "".join(pieces) + "}").encode()
    try:
        members = rawjson.members(raw)
    except rawjson.Unreadable:
        return
    assert len(members) == len(json.loads(raw, object_pairs_hook=list))


@pytest.mark.parametrize("api", Api)
@given(st.lists(ITEMS, max_size=8), NEAR_MISSES, NEAR_MISSES)
@settings(max_examples=60)
def test_items_of_any_shape_can_be_shaped(api, items, system, tools):
    body = {"model": "claude-opus-5-6" if api is Api.MESSAGES else "gpt-5.6", "tools": tools, wire.HISTORY[api]: items}
    body |= dict.fromkeys(("system", "instructions", "systemInstruction"), system)
    try:
        sent = Shaping(400, instructions="Be brief.").send(api, body)
    except (rawjson.Unreadable, Refusal):
        return
    assert "Be brief." in json.dumps(sent)


def test_a_known_beginning_elsewhere_in_the_body_is_not_taken_for_the_history():
    shaping, known = Shaping(), wire.request("chat", wire.agent_run(30))
    shaping.send("chat", known)
    shaping.send("chat", {"metadata": known, "model": "gpt-5.4", "messages": [{"role": "user", "content": "hi"}]})
    assert [item.text for item in shaping.conversation.history.items] == ["hi"]


@pytest.mark.parametrize("indent", [None, 2])
def test_a_known_beginning_reads_as_a_cold_body_does(indent):
    warm, run = Shaping(), wire.agent_run(30)
    for length, model in ((41, "gpt-5.4"), (43, "gpt-5.4"), (61, "gpt-4"), (45, "gpt-5.4")):
        body = json.dumps(
            wire.request("chat", run[:length], system="Hi.", model=model, stream=True, stream_options={}), indent=indent
        )
        cold = Shaping()
        assert warm.send("chat", body.encode()) == cold.send("chat", body.encode())
        assert warm.conversation == cold.conversation


MARKER_PIECES = [
    '<prefold-document id="a">',
    "<prefold-document id='b' version=2>",
    "</prefold-document>",
    "<prefold-document",
    ">",
    '"',
    "\\",
    "x",
]


@given(st.lists(st.sampled_from(MARKER_PIECES), max_size=10))
@settings(max_examples=300)
def test_withholding_leaves_no_marker_of_the_document(pieces):
    text = "".join(pieces)
    found = marked_documents(text)
    assert all(0 <= marked.start <= marked.body_start <= marked.body_end <= marked.end <= len(text) for marked in found)
    assert all(piece in text for piece, _ in split_documents(text))
    [cleared] = withhold_texts([text], {DocumentRef("a")})
    assert DocumentRef("a") not in [marked.document for marked in marked_documents(cleared)]


@pytest.mark.parametrize(
    "escape",
    [
        str,
        json.dumps,
        lambda text: json.dumps(json.dumps(text)),
        lambda text: json.dumps(text).replace("<", "\\u003c").replace(">", "\\u003e").replace("/", "\\/"),
    ],
)
def test_a_marker_is_found_inside_json_strings_too(escape):
    text = escape('before <prefold-document version="v3" id="hr/退款 &amp; more">secret</prefold-document> after')
    [marked] = marked_documents(text)
    assert marked.document == DocumentRef("hr/退款 & more", "v3")
    assert text[marked.body_start : marked.body_end] == "secret"
