"""The document and permission routes, and what a change does to a conversation that still holds the old text."""

import json
from urllib.parse import quote

import pytest

from prefold_policies.enforce.notices import OUTDATED_NOTICE, WITHHELD_NOTICE
from prefold_policies.prompt.conversation import Api
from tests.support.wire import PATHS, assistant, check_structure, prose, request, results, user

CHAT = PATHS[Api.CHAT]
REFUNDS = "/prefold/documents/refunds"
CLAUSE = "Refunds must never exceed 731 EUR under clause ZEBRA-9."


def marked(text=CLAUSE, id="refunds", version="v3"):
    return f'<prefold-document id="{id}" version="{version}">{text}</prefold-document>'


def asking(text, api=Api.CHAT):
    return request(api, [user(text)])


def refusal(reply):
    return reply.status_code, reply.json()["error"]["code"]


def test_the_refund_policy_walk_through(start_proxy, upstream):
    proxy = start_proxy(defaults={"response_cache": {"enabled": True}})

    question = f"{marked()} What is the cap?"

    def ask(text=question):
        reply = proxy.post(CHAT, asking(text))
        return reply.headers["Prefold-Cache"], reply.headers.get("Prefold-Warnings")

    unrelated = marked("Open 9 to 5.", "faq")
    assert [ask(), ask(), ask(unrelated)] == [("miss", None), ("hit", None), ("miss", None)]
    assert proxy.admin("PUT", REFUNDS, json={"version": "v4"}).json() == {
        "id": "refunds",
        "version": "v4",
        "revoked": False,
    }
    assert ask() == ("miss", "document_outdated")
    assert OUTDATED_NOTICE + CLAUSE in upstream.last.text
    assert proxy.admin("DELETE", REFUNDS).json()["revoked"]
    assert [ask(), ask()] == [("miss", "document_withheld")] * 2
    assert upstream.last.json["messages"][0]["content"] == f"{WITHHELD_NOTICE} What is the cap?"
    assert ask(unrelated) == ("hit", None)

    assert proxy.admin("PUT", REFUNDS, json={"version": "v3"}).json()["revoked"]
    assert not proxy.admin("PUT", REFUNDS, json={"restore": True}).json()["revoked"]
    assert ask() == ("miss", None)
    assert 'prefold_invalidations_total{kind="revocation"} 1.0' in proxy.http.get("/metrics").text


@pytest.mark.parametrize("api", Api)
def test_revoked_text_leaves_system_text_messages_and_tool_results(proxy, upstream, api):
    turns = [
        user(f"Read {marked()}"),
        assistant("Looking.", [("c1", "search", {})]),
        results(("c1", "search", marked())),
    ]
    proxy.admin("DELETE", REFUNDS)
    assert proxy.post(
        PATHS[api], request(api, turns, system=f"Help. {marked()} {marked('Open 9 to 5.', 'faq')}")
    ).is_success
    sent = upstream.last.text
    assert ("ZEBRA" in sent, sent.count(WITHHELD_NOTICE), "Open 9 to 5." in sent) == (False, 3, True)
    check_structure(api, upstream.last.json)


def test_revoked_text_and_replies_to_it_leave_ledger_and_recall_across_a_restart(start_proxy, upstream):
    turns = [user("Help me with a claim."), assistant("Gladly.")]
    turns += [
        user(f"What is the cap? {marked()}"),
        assistant("Therefore the refund cap is 731 EUR, by clause ZEBRA-9."),
    ]
    turns += [user("Never pay by cheque."), assistant("Understood.")]
    for number in range(30):
        turns += [user(prose(60, number)), assistant(prose(60, -number - 1))]
    body = request(Api.CHAT, [*turns, user("Which clause sets the refund cap in EUR, again?")])

    proxy = start_proxy(budget=2500)
    assert "fold" in proxy.post(CHAT, body).headers["Prefold-Actions"]
    assert "ZEBRA-9" in upstream.last.text
    proxy.admin("DELETE", REFUNDS)
    assert proxy.post(CHAT, body).is_success
    warm = upstream.last
    assert ["731" in warm.text, "ZEBRA" in warm.text, "Never pay by cheque" in warm.text] == [False, False, True]
    proxy.stop()
    assert start_proxy(budget=2500).post(CHAT, body).is_success
    assert upstream.last.body == warm.body


def test_a_denial_reaches_only_requests_of_that_subject(proxy, upstream):
    for subject in ("ann", "interns", "bo@example.com"):
        proxy.admin("PUT", f"/prefold/permissions/{subject}", json={"denied_documents": ["refunds"]})
    state = proxy.admin("PUT", "/prefold/permissions/ann", json={"version": 8}).json()
    assert state == {"subject": "ann", "version": "8", "denied_documents": ["refunds"]}
    for headers, sees in [
        ({"Prefold-Principal": "ann"}, False),
        ({"Prefold-Principal": "cy", "Prefold-Permissions": "eu, interns@2"}, False),
        ({"Prefold-Permissions": "bo@example.com"}, False),
        ({"Prefold-Principal": "cy", "Prefold-Permissions": "eu"}, True),
    ]:
        assert proxy.post(CHAT, asking(marked()), headers).is_success
        assert ("ZEBRA" in upstream.last.text) == sees


def test_text_that_cannot_be_withheld_gets_403(proxy, upstream):
    proxy.admin("DELETE", REFUNDS)
    header = {"Prefold-Documents": "refunds"}
    assert refusal(proxy.post(CHAT, asking(CLAUSE), header)) == (403, "document_revoked")
    frozen = [user(marked()), {"type": "compaction", "id": "cmp_1", "encrypted_content": "opaque"}, user("Go on.")]
    assert proxy.post("/v1/responses", request(Api.RESPONSES, frozen)).status_code == 403
    embedding = {"model": "text-embedding-3-small", "input": CLAUSE}
    assert refusal(proxy.post("/v1/embeddings", embedding, header)) == (403, "document_revoked")
    assert not upstream.requests
    assert proxy.post(CHAT, asking(marked()), header).is_success
    assert proxy.post("/v1/embeddings", embedding, {"Prefold-Documents": "shipping"}).is_success


@pytest.mark.parametrize(
    ("policy", "by_marker", "by_header"),
    [("flag", OUTDATED_NOTICE, 200), ("withhold", WITHHELD_NOTICE, 403), ("refuse", None, 403)],
)
def test_a_policy_chooses_what_outdated_text_gets(start_proxy, upstream, policy, by_marker, by_header):
    proxy = start_proxy(defaults={"documents": {"on_outdated": policy}})
    proxy.admin("PUT", REFUNDS, json={"version": "v4"})
    old = {"Prefold-Documents": "refunds@v3"}
    for text, headers in [(marked(), {}), (f'<prefold-document id="refunds">{CLAUSE}', old)]:
        reply = proxy.post(CHAT, asking(text), headers)
        assert by_marker in upstream.requests.pop().text if by_marker else refusal(reply) == (403, "document_outdated")
    assert proxy.post(CHAT, asking(CLAUSE), old).status_code == by_header
    assert "Prefold-Warnings" not in proxy.post(CHAT, asking(marked(version="v4"))).headers


def test_awkward_ids_are_the_same_in_a_route_a_header_and_a_marker(proxy, upstream):
    for name in ["kb/Refund policy.pdf", "s3://a//b/../c:d?e#f", "退款政策", "a,b@c", "50%25", "{x}+y"]:
        assert proxy.admin("DELETE", f"/prefold/documents/{quote(name, safe='')}").json()["id"] == name
        assert proxy.post(CHAT, asking("?"), {"Prefold-Documents": quote(name)}).status_code == 403
        assert proxy.post(CHAT, asking(marked(id=name))).is_success
        assert "ZEBRA" not in upstream.last.text
        assert len(proxy.admin("GET", "/prefold/requests", params={"document": name}).json()["requests"]) == 2
    assert proxy.admin("GET", "/prefold/documents/kb/Refund policy.pdf").json()["revoked"]
    assert proxy.post(CHAT, asking("?"), {"Prefold-Documents": "退款政策".encode()}).status_code == 403


def escaping(characters):
    """As the JSON writers of .NET, Go and Java do."""

    def write(text):
        spelled = json.dumps(text).replace(r"\"", r"\u0022" if '"' in characters else r"\"")
        return spelled.translate({ord(each): f"\\u{ord(each):04X}" for each in characters if each != '"'})

    return write


@pytest.mark.parametrize(
    "wrap",
    [str, json.dumps, lambda text: json.dumps(json.dumps(text)), escaping("<>&'\""), escaping("<>&'=")],
    ids=["plain", "json", "json twice", "dotnet", "gson"],
)
def test_a_revocation_finds_a_marker_however_it_is_written(proxy, upstream, wrap):
    for name, attributes in [
        ("a", 'id="a" chunk-id="7" url="https://kb/view?id=7" note="see id=8"'),
        ("b", 'title="<30 days" id="b"'),
        ("c", f'id="c" url="{"x" * 3000}"'),
        ("d", '\r\n\tversion = "v3"\nID=d \n'),
        ("HR > Pay", 'id="HR > Pay"'),
        ("view?page=1&section=2&x", 'id="view?page=1&section=2&amp;x"'),
        ("docs\\new\\u2024.md", 'id="docs\\new\\u2024.md"'),
        ("退款🙂", "id='退款🙂'"),
    ]:
        proxy.admin("DELETE", f"/prefold/documents/{quote(name, safe='')}").raise_for_status()
        result = wrap(f"Before <prefold-document {attributes}>{CLAUSE}</prefold-document> after")
        turns = [user("Look."), assistant("", [("c1", "search", {})]), results(("c1", "search", result))]
        assert proxy.post(CHAT, request(Api.CHAT, turns)).is_success, name
        assert upstream.last.json["messages"][-1]["content"] == wrap(f"Before {WITHHELD_NOTICE} after"), name


def test_bad_input_gets_a_400_that_names_it_and_changes_nothing(proxy):
    batch = {"documents": [{"id": "good", "revoke": True}, {"id": "bad\n"}]}
    for reply, named in [
        (proxy.admin("PUT", "/prefold/documents/a%0Ab", json={}), r"'a\nb'"),
        (proxy.admin("DELETE", "/prefold/documents/caf%E9"), "not UTF-8"),
        (proxy.admin("DELETE", "/prefold/documents/"), "is empty"),
        (proxy.admin("DELETE", "/prefold/documents/view?page=7"), "'page=7'"),
        (proxy.admin("PUT", REFUNDS, content='{"version": "第四版"}'.encode("gbk")), "not UTF-8"),
        (proxy.admin("PUT", REFUNDS, json={"version": ""}), "version: '' is empty"),
        (proxy.admin("PUT", REFUNDS, json={"version": 1.1}), "version"),
        (proxy.admin("PUT", REFUNDS, json={"versoin": "v4"}), "versoin"),
        (proxy.admin("PUT", REFUNDS, content=b"version=v4"), "Invalid JSON"),
        (proxy.admin("PUT", REFUNDS, content=b"[" * 100_000), "Invalid JSON"),
        (proxy.admin("PUT", "/prefold/permissions/ann", json={"denied_documents": "refunds"}), "denied_documents"),
        (proxy.admin("POST", "/prefold/invalidations", json=batch), "documents.1.id"),
        (proxy.admin("POST", "/prefold/invalidations", json={"documents": [{"id": "a"}] * 10_001}), "at most 10000"),
        (proxy.admin("POST", "/prefold/invalidations", content=b""), "Invalid JSON"),
        (proxy.admin("POST", "/prefold/versions", json={"format": 2}), "format"),
        (proxy.post(CHAT, asking("?"), {"Prefold-Documents": "refunds@"}), "'refunds@'"),
    ]:
        assert (reply.status_code, named in reply.json()["error"]["message"]) == (400, True), reply.text
    assert proxy.admin("GET", "/prefold/versions").json() == {"format": 1, "documents": [], "permissions": []}
    assert len(proxy.admin("GET", "/prefold/requests").json()["requests"]) == 1


def test_loading_an_export_restores_what_was_lost_and_undoes_nothing(start_proxy, tmp_path):
    old, new = start_proxy(), start_proxy(data_dir=tmp_path / "new")
    documents = [{"id": "a", "version": "1", "revoke": True}, {"id": "b", "version": "1"}]
    batch = {"documents": documents, "permissions": [{"subject": "ann", "denied_documents": ["b"]}]}
    assert old.admin("POST", "/prefold/invalidations", json=batch).json() == {"documents": 2, "permissions": 1}
    export = old.admin("GET", "/prefold/versions").content

    documents = [{"id": "b", "version": "2", "revoke": True}]
    batch = {"documents": documents, "permissions": [{"subject": "ann", "denied_documents": ["c"]}]}
    new.admin("POST", "/prefold/invalidations", json=batch)
    assert [new.admin("POST", "/prefold/versions", content=export).json()["changed"] for _ in range(2)] == [2, 0]
    assert new.admin("GET", "/prefold/versions").json() == {
        "format": 1,
        "documents": [{"id": "a", "version": "1", "revoked": True}, {"id": "b", "version": "2", "revoked": True}],
        "permissions": [{"subject": "ann", "version": None, "denied_documents": ["b", "c"]}],
    }
