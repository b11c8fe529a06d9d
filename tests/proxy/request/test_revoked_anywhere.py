"""If a request names a revoked document anywhere, all of its text is withheld or the request is refused."""

import gzip
import json
import random
import re

import pytest

from prefold_policies.enforce.notices import WITHHELD_NOTICE
from prefold_policies.prompt.conversation import Api
from tests.support import wire
from tests.support.documents import CLOSE, OPEN, PDF, SECRET, marked, revoking, text_block
from tests.support.proxy import KEY
from tests.support.wire import PATHS, assistant, request, results, user

CHAT, MESSAGES = PATHS[Api.CHAT], PATHS[Api.MESSAGES]
BATCHES = "/v1/messages/batches"

EXTRAS = {
    Api.CHAT: (
        [{"role": "user", "name": "bo", "content": [{"type": "file", "file": {"filename": "a", "file_data": "b"}}]}],
        {"prediction": {"type": "content", "content": "So"}, "stop": ["end"]},
    ),
    Api.RESPONSES: (
        [
            {"type": "reasoning", "id": "rs", "summary": [{"type": "summary_text", "text": "Hm"}]},
            {"type": "file_search_call", "id": "fs", "queries": ["q"], "results": [{"file_id": "f", "text": "t"}]},
            {"role": "user", "content": [{"type": "input_file", "file_url": "u"}, {"type": "new", "words": ["w"]}]},
        ],
        {"instructions": "Help.", "prompt": {"id": "p", "variables": {"context": "c"}}},
    ),
    Api.MESSAGES: (
        [
            {
                "role": "assistant",
                "content": [
                    {"type": "mcp_tool_use", "id": "m", "name": "kb", "input": {"q": "q"}},
                    {"type": "mcp_tool_result", "tool_use_id": "m", "content": [text_block("t")]},
                    text_block("So", citations=[{"type": "char_location", "cited_text": "c", "document_index": 0}]),
                ],
            },
            {
                "role": "user",
                "content": [
                    PDF | {"title": "t", "context": "c"},
                    {"type": "search_result", "source": "s", "title": "t", "content": [text_block("t")]},
                ],
            },
        ],
        {"metadata": {"user_id": "u"}},
    ),
    Api.GEMINI: (
        [
            {"role": "model", "parts": [{"functionCall": {"name": "f"}}, {"executableCode": {"code": "c"}}]},
            {"role": "user", "parts": [{"functionResponse": {"name": "f", "response": ["r", {"k": "v"}]}}]},
        ],
        {"systemInstruction": "Help.", "labels": {"team": "hr"}},
    ),
    Api.CONVERSE: (
        [
            {
                "role": "assistant",
                "content": [
                    {
                        "citationsContent": {
                            "content": [{"text": "So"}],
                            "citations": [{"sourceContent": [{"text": "c"}]}],
                        }
                    }
                ],
            },
            {
                "role": "user",
                "content": [
                    {"document": {"name": "n", "context": "c", "source": {"text": "t"}}},
                    {"searchResult": {"source": "s", "content": [{"text": "t"}]}},
                    {"guardContent": {"text": {"text": "t"}}},
                    {"toolResult": {"toolUseId": "j", "content": [{"json": {"k": "v"}}]}},
                ],
            },
        ],
        {"additionalModelRequestFields": {"system": "s"}, "promptVariables": {"v": {"text": "t"}}},
    ),
}


def full_request(api):
    turns = [
        user("Hello."),
        assistant("Looking.", [("c", "search", {"q": "pay"})], "sig"),
        results(("c", "search", "r")),
    ]
    items, fields = EXTRAS[api]
    return request(api, turns + items, system="Help.", tools=["search"], **fields)


def with_each_string(value, text):
    """Copies of `value`, each with `text` added to another of its strings or keys."""
    if isinstance(value, str):
        yield value + text
    elif isinstance(value, list):
        for at, member in enumerate(value):
            yield from ([*value[:at], changed, *value[at + 1 :]] for changed in with_each_string(member, text))
        yield [*value, text]
    elif isinstance(value, dict):
        for key, member in value.items():
            yield from (value | {key: changed} for changed in with_each_string(member, text))
        yield value | {text: 1}


def escaped(spelled, chooser):
    """The same JSON, with some characters of each tag as escapes."""

    def respelled(tag):
        return "".join(f"\\u{ord(each):04x}" if chooser.random() < 0.3 else each for each in tag[0])

    return re.sub(r"(?i)</?prefold-document( id=)?|pay", respelled, spelled)


def check_rule(reply, upstream):
    warned = "document_withheld" in reply.headers.get("Prefold-Warnings", "")
    if reply.status_code == 403:
        assert (upstream.requests, warned) == ([], False)
    else:
        sent = upstream.requests.pop().text
        assert (reply.status_code, "ZEBRA" in sent, warned) == (200, False, True)


@pytest.mark.parametrize("mode", ["enforce", "policy_only"])
@pytest.mark.parametrize("api", Api)
def test_a_marker_in_any_string_of_a_request(start_proxy, upstream, api, mode):
    proxy, chooser, statuses = revoking(start_proxy(defaults={"mode": mode})), random.Random(api + mode), set()
    forms = [marked(), marked().replace("prefold-document", "PreFold-dOCUMENT"), json.dumps(marked()), OPEN + SECRET]
    for variants in zip(*(with_each_string(full_request(api), form) for form in forms), strict=True):
        spelled = json.dumps(chooser.choice(variants))
        body = chooser.choice([spelled, escaped(spelled, chooser)]).encode()
        check_rule(reply := proxy.post(PATHS[api], body), upstream)
        statuses.add(reply.status_code)
    assert statuses == {200, 403}


@pytest.mark.parametrize("path", [CHAT, "/v1/embeddings", BATCHES])
@pytest.mark.parametrize(
    "spell",
    [
        *(lambda text, name=name: text.encode(name) for name in ("utf-16", "utf-16-be", "utf-32-le", "utf-8-sig")),
        lambda text: text[:-1].encode() + b', "messages": []}',
        lambda text: text.replace('"messages"', '"Messages"').encode(),
        lambda text: text.encode() + b"\n{}",
        lambda text: text.replace('\\"', '"').encode(),
    ],
    ids=["utf-16", "utf-16-be", "utf-32-le", "bom", "key twice", "letter case", "json lines", "unescaped quotes"],
)
def test_a_body_that_is_forwarded_unread_is_checked_all_the_same(proxy, upstream, path, spell):
    revoking(proxy, "薪资")
    revoked, fit = (
        spell(json.dumps(request("chat", [user(marked(id=id))]), ensure_ascii=False)) for id in ("薪资", "faq")
    )
    reply = proxy.post(path, revoked, {"Content-Type": "application/x-www-form-urlencoded"})
    assert (reply.status_code, "'薪资'" in reply.json()["error"]["message"], upstream.requests) == (403, True, [])
    proxy.post(path, fit)
    assert upstream.last.body == fit


def test_an_id_in_a_legacy_encoding_is_refused_since_it_cannot_be_checked(proxy, upstream):
    body = json.dumps(request("chat", [user(marked(id="café"))]), ensure_ascii=False).encode("latin-1")
    assert (proxy.post(CHAT, body).json()["error"]["code"], upstream.requests) == ("unreadable_body", [])


@pytest.mark.parametrize(
    ("step", "status"),
    [
        ("prefold.apis.adapter.Adapter.read", 403),
        ("prefold_policies.shaping.planning._order", 200),
        ("prefold.apis.adapter.Adapter.write", 500),
    ],
)
def test_a_fault_of_ours_lets_nothing_through(proxy, upstream, monkeypatch, step, status):
    monkeypatch.setattr(step, lambda *_, **__: 1 / 0)
    reply = revoking(proxy).post(CHAT, request("chat", [user(marked())]))
    assert (reply.status_code, any("ZEBRA" in sent.text for sent in upstream.requests)) == (status, False)


def test_the_last_check_refuses_what_withholding_missed(proxy, upstream, monkeypatch):
    monkeypatch.setattr("prefold_policies.enforce.withhold._Removals.of", lambda *_: None)
    check_rule(reply := revoking(proxy).post(CHAT, request("chat", [user(marked())])), upstream)
    assert reply.status_code == 403


def test_observe_mode_does_not_say_that_it_withheld(start_proxy, upstream):
    reply = revoking(start_proxy(mode="observe")).post(CHAT, request("chat", [user(marked())]))
    assert (reply.headers["Prefold-Actions"], "Prefold-Warnings" in reply.headers) == ("would_withhold", False)


@pytest.mark.parametrize(
    "text",
    [
        f'<prefold-document id="pay" title="5" disk <1TB">{SECRET}{CLOSE}',
        f'<prefold-document title="5" disk <1TB" id="pay">{SECRET}{CLOSE}',
        f'<prefold-document title="5" disk >1TB" id="pay">{SECRET}{CLOSE}',
        f'<prefold-document title="5 id="pay">{SECRET}{CLOSE}',
        f'<prefold-document id="pay" {SECRET}{CLOSE}',
        f'<prefold-document id="pay>{SECRET}{CLOSE}',
        f'<prefold-document id="pay version="3">{SECRET}{CLOSE}',
        f"<prefold-document id=pay\n{SECRET}{CLOSE}",
        f"<prefold-document id=“pay”>{SECRET}{CLOSE}",
        f'<prefold-document id="faq" id="pay">{SECRET}{CLOSE}',
        f'<prefold-document id="pay" version="">{SECRET}{CLOSE}',
        f"{OPEN}It ends at {CLOSE}. {SECRET}{CLOSE}",
        f"{OPEN}From <prefold-document> to {CLOSE}. {SECRET}{CLOSE}",
        f"{OPEN}To {CLOSE} from <prefold-document>. {SECRET}{CLOSE}",
        f"{OPEN}To {CLOSE}, as in {marked('this', 'faq')}. {SECRET}{CLOSE}",
    ],
)
def test_a_doubtful_marker_is_withheld_to_its_furthest_end(proxy, upstream, text):
    revoking(proxy)
    for wrap in (str, json.dumps):
        reply = proxy.post(CHAT, request("chat", [user(wrap(f"Before {text} after"))]))
        assert upstream.last.json["messages"][0]["content"] == wrap(f"Before {WITHHELD_NOTICE} after")
        assert set(reply.headers["Prefold-Warnings"].replace(",", " ").split()) <= {
            "doubtful_marker",
            "document_withheld",
        }
    assert proxy.post("/v1/embeddings", {"input": [text]}).status_code == 403


@pytest.mark.parametrize(
    "text",
    [
        "Use <prefold-document> tags.",
        f"Stray {CLOSE}",
        "Cut off at <prefold-document",
        '<prefold-document id="faq" title="5" disk <1TB">Open at 9.',
        '<prefold-document id="payroll>Open at 9.',
        '<prefold-document id="a\x01b" version="\x01">Open at 9.',
    ],
)
def test_a_doubtful_marker_of_no_revoked_document_is_forwarded_with_a_warning(proxy, upstream, text):
    body = json.dumps(request("chat", [user(text)])).encode()
    reply = revoking(proxy).post(CHAT, body)
    assert (reply.status_code, reply.headers["Prefold-Warnings"], upstream.last.body) == (200, "doubtful_marker", body)


def test_reasoning_that_repeats_a_marker_leaves_once_its_turn_is_over(proxy, upstream):
    thought = {"type": "thinking", "thinking": f"It says {marked()}", "signature": "sig"}
    call = {"type": "tool_use", "id": "c", "name": "read", "input": {}}
    turns = [user("Go."), {"role": "assistant", "content": [thought, call]}, results(("c", "read", "ok"))]
    assert revoking(proxy).post(MESSAGES, request("messages", turns)).status_code == 403
    assert proxy.post(MESSAGES, request("messages", [*turns, assistant("Done."), user("Next.")])).is_success
    assert upstream.last.json["messages"][1]["content"] == [call]


def test_a_calls_arguments_stay_json(proxy, upstream):
    turns = [user("Go."), assistant("", [("c", "save", {"text": OPEN + SECRET})]), results(("c", "save", "ok"))]
    revoking(proxy).post(CHAT, request("chat", turns))
    [call] = upstream.last.json["messages"][1]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"withheld": WITHHELD_NOTICE}


def test_reading_back_gives_no_withheld_text_and_a_reply_to_it_is_not_read_back_either(start_proxy, upstream):
    def asks(call_id, what):
        return [assistant("", [(call_id, "prefold_read", {"what": what})]), results((call_id, "prefold_read", "ok"))]

    turns = [user("Help."), assistant("Yes."), user(marked()), assistant(f"So {SECRET}"), user("Again?")]
    turns += [*asks("a", "m3-m4"), assistant("It was ZEBRA-2."), user("Other things.")]
    turns += [each for at in range(30) for each in (assistant(wire.prose(60, at)), user(wire.prose(60, -at - 1)))]
    proxy, body = start_proxy(budget=3000), request("chat", turns + asks("b", "m3-m8"), tools=["prefold_read"])
    proxy.post(CHAT, body)
    answer = upstream.last.json["messages"][-1]["content"]
    assert (SECRET in answer, "ZEBRA-2" in answer) == (True, True)
    revoking(proxy).post(CHAT, body)
    assert (WITHHELD_NOTICE in upstream.last.json["messages"][-1]["content"], "ZEBRA" in upstream.last.text) == (1, 0)


def batch(mib, last):
    """In pieces. Its last request holds `last`."""
    entry = json.dumps({"custom_id": "a", "params": request("messages", [user(marked("x" * 2**20, "faq"))])})
    final = json.dumps({"custom_id": "z", "params": request("messages", [user(last)])})
    return [b'{"requests": [', *[entry.encode() + b","] * mib, final.encode(), b"]}"]


def test_a_batch_of_70_mib_is_checked_as_it_streams(proxy, upstream):
    http, fit = revoking(proxy).http, batch(70, "Hello.")
    refused = http.post(BATCHES, content=iter(batch(20, marked())), headers=KEY)
    assert (refused.status_code, "'pay'" in refused.text, upstream.requests) == (403, True, [])
    assert http.post(BATCHES, content=iter(fit), headers=KEY).is_success
    assert upstream.last.body == b"".join(fit)


def test_a_compressed_body_is_checked_and_forwarded_as_it_came(start_proxy, upstream):
    proxy = revoking(start_proxy(max_body_mib=1))
    revoked, fit = (gzip.compress(b"".join(batch(3, last)), 1) for last in (marked(), "Hello."))
    assert [proxy.post(BATCHES, body, {"Content-Encoding": "gzip"}).status_code for body in (revoked, fit)] == [
        403,
        200,
    ]
    assert [sent.body for sent in upstream.requests] == [fit]


def test_a_batch_may_name_more_documents_than_one_request(proxy, upstream):
    chunks = [marked("x", f"kb/{number}") for number in range(10_001)]
    assert revoking(proxy).post("/v1/embeddings", {"input": chunks}).is_success
    assert proxy.post("/v1/embeddings", {"input": [*chunks, marked()]}).status_code == 403


def test_a_message_has_a_limit_on_its_tags(proxy, monkeypatch):
    monkeypatch.setattr("prefold_policies.prompt.markers.MAX_TAGS", 3)
    assert proxy.post(CHAT, request("chat", [user(marked() * 2)])).json()["error"]["code"] == "too_many_documents"


def test_a_multipart_upload_is_not_searched(proxy, upstream):
    assert revoking(proxy).http.post("/v1/files", files={"file": marked().encode()}, headers=KEY).is_success
    assert SECRET.encode() in upstream.last.body


@pytest.mark.parametrize("api", Api)
def test_a_long_run_of_marked_chunks_is_shaped_the_same_warm_and_cold(start_proxy, upstream, api):
    turns = [user("Find the rates.")]
    for number in range(40):
        chunks = [marked(wire.prose(30, number), f"faq#{number}"), marked(id=f"pay#{number}" if number % 3 else "pay")]
        turns += [assistant(f"ZEBRA {number}" * (0 < number < 9), [(f"c{number}", "search", {})])]
        turns += [results((f"c{number}", "search", " ".join(chunks)))]
    policy = {"documents": {"chunk_separator": "#"}, "budget": {"max_input_tokens": 2500}}
    warm = revoking(start_proxy(defaults=policy))
    for length in range(41, 82, 4):
        warm.post(PATHS[api], request(api, turns[:length])).raise_for_status()
    start_proxy(defaults=policy).post(PATHS[api], request(api, turns))
    assert upstream.last.body == upstream.requests[-2].body
    assert ("prefold-ledger" in upstream.last.text, "ZEBRA" in upstream.last.text) == (True, False)
