"""A change to a document reaches its chunks, and denials add up."""

import pytest

from prefold_policies.prompt.conversation import Api
from tests.support.wire import PATHS, request, user

CHUNKED = {"documents": {"chunk_separator": "#"}, "response_cache": {"enabled": True}, "audit": {"store_text": True}}
HANDBOOK, ANN = "/prefold/documents/handbook", "/prefold/permissions/ann"


def ask(proxy, name, version="c1", **headers):
    text = f'<prefold-document id="{name}" version="{version}">ZEBRA</prefold-document> Well?'
    return proxy.post(PATHS[Api.CHAT], request(Api.CHAT, [user(text)]), {"Prefold-Principal": "ann", **headers})


@pytest.mark.parametrize(
    "bar", [("DELETE", HANDBOOK, None), ("PUT", ANN, {"deny": ["handbook"]})], ids=["revoked", "denied"]
)
def test_barring_a_document_reaches_its_chunks_and_no_other(start_proxy, upstream, bar):
    proxy, (method, path, body) = start_proxy(defaults=CHUNKED), bar
    proxy.admin(method, path, json=body).raise_for_status()
    proxy.admin("DELETE", "/prefold/documents/faq%231")
    for names, flows in [
        (["handbook", "handbook#12", "handbook#12#3", "handbook #12", "handbook#", "faq#1#2"], False),
        (["handbook2#1", "x#handbook", "#handbook", "faq", "faq#12"], True),
    ]:
        for name in names:
            assert ask(proxy, name).is_success
            assert ("ZEBRA" in upstream.last.text) == flows, name
    assert ask(proxy, "other", **{"Prefold-Documents": "handbook#3@v1"}).status_code == 403


def test_without_a_separator_a_chunk_is_a_document_of_its_own(proxy, upstream):
    proxy.admin("DELETE", HANDBOOK)
    ask(proxy, "handbook#12")
    assert "ZEBRA" in upstream.last.text


def test_a_new_version_of_the_parent_ends_reuse_but_outdates_no_chunk(start_proxy):
    def outcome():
        headers = ask(proxy, "handbook#12").headers
        return headers["Prefold-Cache"], headers.get("Prefold-Warnings")

    proxy = start_proxy(defaults=CHUNKED)
    assert [outcome(), outcome()] == [("miss", None), ("hit", None)]
    proxy.admin("PUT", HANDBOOK, json={"version": "v2"})
    assert [outcome(), outcome()] == [("miss", None), ("hit", None)]
    proxy.admin("PUT", f"{HANDBOOK}%2312", json={"version": "c2"})
    assert outcome() == ("miss", "document_outdated")


def test_the_audit_trail_is_listed_read_and_purged_by_the_parent(start_proxy, monkeypatch):
    monkeypatch.setattr("prefold.admin.requests.SETTLE_SECONDS", 0)
    proxy = start_proxy(defaults=CHUNKED)
    ids = [ask(proxy, name).headers["Prefold-Request-Id"] for name in ("handbook#1", "handbook#2", "handbooks#1")]
    listed = proxy.admin("GET", "/prefold/requests?document=handbook").json()["requests"]
    assert sorted(found["documents"] for found in listed) == [["handbook#1@c1"], ["handbook#2@c1"]]
    proxy.admin("PUT", ANN, json={"deny": ["handbook"]})
    texts = [proxy.admin("GET", f"/prefold/requests/{name}/sources/m1").json()["text"] for name in ids]
    assert ["ZEBRA" in text for text in texts] == [False, False, True]
    purged = proxy.admin("DELETE", "/prefold/requests?document=handbook").json()
    assert purged == {"purged": {"requests": 2, "texts": 2, "cached_values": 2}}


def test_too_many_parents_are_refused(start_proxy):
    text = "".join(f'<prefold-document id="{n}{"#" * 1000}">x</prefold-document>' for n in range(101))
    reply = start_proxy(defaults=CHUNKED).post(PATHS[Api.CHAT], request(Api.CHAT, [user(text)]))
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, "too_many_documents")


def test_an_id_with_a_star_is_taken_with_a_warning(proxy):
    for method, path, body in [
        ("DELETE", f"{HANDBOOK}*", None),
        ("PUT", f"{HANDBOOK}*", {"version": "2"}),
        ("PUT", ANN, {"deny": ["handbook*"]}),
        ("PUT", ANN, {"denied_documents": ["a", "handbook*"]}),
        ("POST", "/prefold/invalidations", {"documents": [{"id": "a"}, {"id": "handbook*"}]}),
    ]:
        [warning] = proxy.admin(method, path, json=body).json()["warnings"]
        assert warning.startswith("'handbook*': * is not a wildcard")


def test_denials_add_up_and_a_reply_says_what_was_lifted(proxy):
    def change(**body):
        state = proxy.admin("PUT", ANN, json=body).json()
        return "".join(state["denied_documents"]), state.get("lifted")

    assert [change(deny=["a"]), change(deny=["b", "c"])] == [("a", None), ("abc", None)]
    assert change(allow=["a", "z"], deny=["d"]) == ("bcd", ["a"])
    assert change(denied_documents=["b"], deny=["e"]) == ("be", ["c", "d"])
    batch = [{"subject": "ann", "deny": ["f"]}, {"subject": "ann", "allow": ["b"]}]
    assert proxy.admin("POST", "/prefold/invalidations", json={"permissions": batch}).json()["lifted"] == {"ann": ["b"]}
    for body, code in [
        ({"deny": ["a"], "allow": ["a"]}, "invalid_body"),
        ({"deny": list(range(9999))}, "too_many_denials"),
    ]:
        assert proxy.admin("PUT", ANN, json=body).json()["error"]["code"] == code
    assert change() == ("ef", None)
