"""Files, search results and citations: the APIs' own ways to carry a document, and to name a user."""

import json

import anthropic
import pytest

from prefold_policies.enforce.notices import WITHHELD_NOTICE
from prefold_policies.prompt.conversation import Api
from tests.support.documents import CLOSE, OPEN, PDF, PDF_DATA, SECRET, marked, revoking, text_block
from tests.support.wire import HISTORY, PATHS, assistant, prose, request, user, without_marks

CHAT, MESSAGES = PATHS[Api.CHAT], PATHS[Api.MESSAGES]
NATIVE = {"documents": {"native_ids": True}}
CITABLE = {"citations": {"enabled": True}}

FILES = {
    Api.CHAT: lambda id: {"type": "file", "file": {"filename": id, "file_data": PDF_DATA}},
    Api.RESPONSES: lambda id: {"type": "input_file", "file_id": id},
    Api.MESSAGES: lambda id: PDF | {"title": id},
    Api.GEMINI: lambda id: {"fileData": {"mimeType": "application/pdf", "fileUri": id}},
    Api.CONVERSE: lambda id: {
        "document": {"format": "pdf", "name": "a", "source": {"s3Location": {"uri": id}}, **CITABLE}
    },
}


def message(api, *blocks):
    """A user's. A string stands for a block of text."""
    kind = {Api.GEMINI: {}, Api.CONVERSE: {}, Api.RESPONSES: {"type": "input_text"}}.get(api, {"type": "text"})
    blocks = [kind | {"text": block} if isinstance(block, str) else block for block in blocks]
    return {"role": "user", "parts" if api is Api.GEMINI else "content": blocks}


def sent_blocks(api, upstream, position=0):
    sent = without_marks(upstream.last.json[HISTORY[api]][position])
    return sent.get("parts") or sent["content"]


def document(text, title=None):
    return {
        "type": "document",
        "source": {"type": "text", "media_type": "text/plain", "data": text},
        "title": title,
    } | CITABLE


def search_result(text, source):
    return {"type": "search_result", "source": source, "title": "Result", "content": [text_block(text)]} | CITABLE


def cites(block, number, quoted):
    if block["type"] == "search_result":
        place = {"search_result_index": number, "source": block["source"], "start_block_index": 0, "end_block_index": 1}
        return {"type": "search_result_location", "cited_text": quoted, "title": block["title"], **place}
    place = {"document_index": number, "document_title": block["title"], "start_char_index": 0, "end_char_index": 9}
    return {"type": "char_location", "cited_text": quoted, **place}


@pytest.mark.parametrize("api", Api)
def test_a_file_between_two_tags_is_withheld_and_its_neighbour_is_not(proxy, upstream, api):
    other = ['<prefold-document id="faq">', FILES[api]("b.pdf"), CLOSE, "Well?"]
    body = request(api, [message(api, OPEN, FILES[api]("a.pdf"), "ZEBRA", CLOSE, *other)])
    reply = revoking(proxy).post(PATHS[api], body)
    blocks = sent_blocks(api, upstream)
    assert [WITHHELD_NOTICE in json.dumps(block) for block in blocks[:4]] == [True] * 4
    assert not any(word in json.dumps(blocks[:4]) for word in ("a.pdf", PDF_DATA, "ZEBRA"))
    assert blocks[4:] == sent_blocks_of(api, other)
    assert reply.headers["Prefold-Warnings"] == "document_withheld"


def sent_blocks_of(api, blocks):
    return next(value for key, value in message(api, *blocks).items() if key != "role")


def test_an_unclosed_marker_ends_with_its_text_unless_it_has_none(proxy, upstream):
    revoking(proxy).post(MESSAGES, request("messages", [message(Api.MESSAGES, OPEN + SECRET, "Well?")]))
    assert sent_blocks(Api.MESSAGES, upstream) == [text_block(WITHHELD_NOTICE), text_block("Well?")]
    proxy.post(MESSAGES, request("messages", [message(Api.MESSAGES, OPEN, PDF)]))
    assert PDF_DATA not in upstream.last.text


def test_an_unknown_block_between_two_tags_is_refused(proxy, upstream):
    body = request("messages", [message(Api.MESSAGES, OPEN, {"type": "hologram", "shows": SECRET}, CLOSE)])
    assert (revoking(proxy).post(MESSAGES, body).status_code, upstream.requests) == (403, [])


def test_text_between_two_tags_is_no_constraint_of_the_users(start_proxy, upstream):
    turns = [user("Hello."), assistant("Hi."), message(Api.CHAT, OPEN, "Never pay by cheque.", CLOSE), assistant("Ok.")]
    turns += [turn for number in range(30) for turn in (user(prose(60, number)), assistant(prose(60, -number - 1)))]
    proxy = start_proxy(budget=2500, defaults={"audit": {"store_text": True}})
    reply = proxy.post(CHAT, request("chat", [*turns, user("Well?")]))
    record = proxy.admin("GET", f"/prefold/requests/{reply.headers['Prefold-Request-Id']}").json()
    assert [each for each in record["ledger"]["constraints"] if each["source_id"] == "m3"] == []


@pytest.mark.parametrize("api", Api)
def test_a_files_own_name_declares_it_only_if_the_policy_says_so(start_proxy, upstream, api):
    body = request(api, [message(api, FILES[api]("pay"), FILES[api]("faq"), "Well?")])
    assert "Prefold-Warnings" not in revoking(start_proxy()).post(PATHS[api], body).headers
    proxy = start_proxy(defaults=NATIVE)
    assert proxy.post(PATHS[api], body).headers["Prefold-Warnings"] == "document_withheld"
    withheld, *rest = sent_blocks(api, upstream)
    assert (WITHHELD_NOTICE in str(withheld), "pay" in str(withheld), PDF_DATA in str(withheld)) == (True, False, False)
    assert rest == sent_blocks_of(api, [FILES[api]("faq"), "Well?"])
    assert proxy.post("/v1/batches", {"requests": [{"params": body}]}).status_code == 403
    assert len(proxy.admin("GET", "/prefold/requests", params={"document": "faq"}).json()["requests"]) == 2


def test_a_native_id_where_nothing_may_be_edited_is_refused(start_proxy, upstream):
    proxy = revoking(start_proxy(defaults=NATIVE))
    search = {"type": "file_search_call", "id": "fs", "results": [{"filename": "pay", "text": SECRET}]}
    stored = {"id": "p", "variables": {"file": FILES[Api.RESPONSES]("pay")}}
    for body in (request("responses", [search, user("So?")]), request("responses", [user("So?")], prompt=stored)):
        assert proxy.post(PATHS[Api.RESPONSES], body).status_code == 403


@pytest.mark.parametrize(
    ("pay", "faq"),
    [
        (document(marked(), "Pay"), document("Open at 9.", "FAQ")),
        (document(marked()), document("Open at 9.", "FAQ")),
        (document(SECRET, "HR") | {"context": OPEN + CLOSE}, document("Open at 9.", "FAQ")),
        (document(SECRET, "pay"), document("Open at 9.", "FAQ")),
        (search_result(marked(), "kb/1"), search_result("Open at 9.", "kb/2")),
        (search_result(SECRET, "pay"), search_result("Open at 9.", "kb/2")),
    ],
    ids=["marked", "untitled", "marked in its context", "by title", "marked result", "by source"],
)
def test_citations_of_a_withheld_source_go_and_the_others_still_point_right(start_proxy, upstream, pay, faq):
    proxy = revoking(start_proxy(defaults=NATIVE | {"audit": {"store_text": True}}))
    of_pay, of_faq = cites(pay, 0, SECRET), cites(faq, 1, "Open at 9.")
    answer = [text_block("A lot.", citations=[of_pay]), text_block("Early.", citations=[of_pay, of_faq])]
    messages = [message(Api.MESSAGES, pay, faq, "Read."), {"role": "assistant", "content": "Done."}]
    messages += [
        {"role": "user", "content": "So?"},
        {"role": "assistant", "content": answer},
        message(Api.MESSAGES, "And?"),
    ]
    with anthropic.Anthropic(base_url=proxy.url, api_key="sk-test") as client:
        reply = client.messages.with_raw_response.create(model="claude-sonnet-4-6", max_tokens=9, messages=messages)

    assert "ZEBRA" not in upstream.last.text
    stand_in, kept, _ = upstream.last.json["messages"][0]["content"]
    assert (stand_in["type"], stand_in["citations"], kept) == (pay["type"], pay["citations"], faq)
    assert sent_blocks(Api.MESSAGES, upstream, 3) == [text_block("A lot."), text_block("Early.", citations=[of_faq])]
    proxy.admin("PUT", "/prefold/documents/pay", json={"restore": True})
    stored = proxy.admin("GET", f"/prefold/requests/{reply.headers['Prefold-Request-Id']}/sources/m1").json()
    assert (WITHHELD_NOTICE in stored["text"], "ZEBRA" in stored["text"]) == (True, False)


def test_a_citation_goes_though_its_number_is_stale_or_its_source_comes_later(proxy, upstream):
    pay = document(marked(), "Pay")
    answer = {"role": "assistant", "content": [text_block("A lot.", citations=[cites(pay, 7, SECRET)])]}
    revoking(proxy)
    for turns in ([message(Api.MESSAGES, pay), answer, user("So?")], [user("Hi."), answer, message(Api.MESSAGES, pay)]):
        assert proxy.post(MESSAGES, request("messages", turns)).is_success
        assert "ZEBRA" not in upstream.last.text


def test_stored_text_obeys_a_later_revocation_by_native_id(start_proxy):
    proxy = start_proxy(defaults=NATIVE | {"audit": {"store_text": True}})
    turns = [message(Api.MESSAGES, search_result(SECRET, "pay")), assistant(SECRET), user("Thanks.")]
    request_id = proxy.post(MESSAGES, request("messages", turns)).headers["Prefold-Request-Id"]

    def texts():
        return [proxy.admin("GET", f"/prefold/requests/{request_id}/sources/m{at}").json()["text"] for at in (1, 2, 3)]

    assert texts() == [SECRET, SECRET, "Thanks."]
    revoking(proxy)
    assert texts() == [WITHHELD_NOTICE, WITHHELD_NOTICE, "Thanks."]


@pytest.mark.parametrize(
    ("api", "naming"),
    [
        (Api.CHAT, {"user": "ann"}),
        (Api.RESPONSES, {"safety_identifier": "ann"}),
        (Api.MESSAGES, {"metadata": {"user_id": "ann"}}),
    ],
)
def test_a_policy_may_take_the_principal_from_the_body(start_proxy, upstream, api, naming):
    proxy = start_proxy(defaults={"principal_from_body": True, "require_principal": True})
    proxy.admin("PUT", "/prefold/permissions/ann", json={"denied_documents": ["pay"]})
    body = request(api, [user(marked())], **naming)
    assert proxy.post(PATHS[api], body).headers["Prefold-Warnings"] == "document_withheld"
    assert "Prefold-Warnings" not in proxy.post(PATHS[api], body, {"Prefold-Principal": "bo"}).headers
    assert proxy.post(PATHS[api], request(api, [user("Hi.")])).status_code == 400
    assert proxy.post("/v1/embeddings", {"input": marked(), **naming}).status_code == 403
    assert len(proxy.admin("GET", "/prefold/requests", params={"principal": "ann"}).json()["requests"]) == 2


def test_a_denial_reaches_a_user_whom_an_unread_body_names(start_proxy):
    proxy = start_proxy(defaults={"principal_from_body": True})
    proxy.admin("PUT", "/prefold/permissions/ann", json={"denied_documents": ["pay"]})
    for name, status in (("ann", 403), ("bo", 200)):
        body = request("messages", [user(marked())], metadata={"user_id": name})
        assert proxy.post("/v1/messages/batches", {"requests": [{"params": body}]}).status_code == status
        assert proxy.post(MESSAGES, json.dumps(body).encode("utf-16")).status_code == status
