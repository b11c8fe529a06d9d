"""The first ledger that is sent for a fold is the one that every replica keeps sending."""

import pytest

from prefold_cache_keys.protocols import StoreUnavailable
from tests.support.extraction import IMPLIED, conversation, extractions, forwarded, read_ahead, settle
from tests.support.redis import RedisServer
from tests.support.wire import assistant, user

MANUAL = '<prefold-document id="manual" version="1">The vault code is kept in the greenhouse.</prefold-document>'
WITH_MANUAL = [assistant("Send it."), user(MANUAL), assistant("So look in the greenhouse."), user("Thanks.")]


def ledger(proxy, upstream, turns=None, headers=None):
    text = forwarded(proxy, upstream, turns or conversation(16), headers).text
    settle(proxy)
    return text[text.index("<prefold-ledger>") : text.index("</prefold-ledger>")]


def break_store(monkeypatch, proxy, **methods):
    async def unavailable(*arguments, **keywords):
        raise StoreUnavailable("down")

    for store, name in methods.items():
        monkeypatch.setattr(getattr(proxy.services.stores, store), name, unavailable)


@pytest.fixture(params=["sqlite", "redis"])
def options(request, tmp_path):
    if request.param == "sqlite":
        yield {}
    else:
        with RedisServer(tmp_path / "redis") as server:
            yield {"redis": server.url}


def test_replicas_share_results_and_a_late_one_waits_for_the_next_fold(options, start_assisted, upstream):
    one, other = start_assisted(options=options), start_assisted(options=options)
    first = ledger(one, upstream)
    calls = len(extractions(upstream))
    assert IMPLIED not in first and calls
    assert ledger(one, upstream) == ledger(other, upstream) == first
    assert len(extractions(upstream)) == calls
    assert IMPLIED in ledger(other, upstream, conversation(26))
    assert ledger(one, upstream, conversation(26)) == ledger(other, upstream, conversation(26))


@pytest.mark.parametrize("broken", [{"versions": "read"}, {"values": "get_many"}, {"values": "put_if_absent"}], ids=str)
def test_an_outage_of_the_store_changes_no_prefix(start_assisted, upstream, monkeypatch, broken):
    proxy, latecomer = start_assisted(), {"Authorization": "Bearer sk-other"}
    read_ahead(proxy, upstream)
    read_ahead(proxy, upstream, headers=latecomer)
    before = ledger(proxy, upstream)
    break_store(monkeypatch, proxy, **broken)
    assert IMPLIED in before and ledger(proxy, upstream) == before
    during = ledger(proxy, upstream, headers=latecomer)
    monkeypatch.undo()
    assert ledger(proxy, upstream) == before
    assert ledger(proxy, upstream, headers=latecomer) == during
    assert ledger(start_assisted(), upstream, headers=latecomer) == during


def test_a_later_document_or_an_unrelated_rule_keeps_the_ledger(start_assisted, upstream):
    proxy = start_assisted()
    read_ahead(proxy, upstream)
    before = ledger(proxy, upstream, conversation(17))
    edited = start_assisted({"rules": [{"match": {"model": "other"}, "set": {"instructions": "Be brief."}}]})
    assert IMPLIED in before and ledger(edited, upstream, conversation(17) + WITH_MANUAL) == before


@pytest.mark.parametrize("path", ["documents/manual", "documents/prices", "permissions/ann"])
def test_a_new_version_ends_the_reuse_of_results(start_assisted, upstream, path):
    proxy, headers = start_assisted(), {"Prefold-Principal": "ann", "Prefold-Documents": "prices"}
    read_ahead(proxy, upstream, conversation(8, WITH_MANUAL), headers)
    assert IMPLIED in ledger(proxy, upstream, conversation(16, WITH_MANUAL), headers)
    proxy.admin("PUT", f"/prefold/{path}", json={"version": "1"}).raise_for_status()
    assert IMPLIED not in ledger(proxy, upstream, conversation(16, WITH_MANUAL), headers)


def test_results_are_not_shared_between_principals_and_can_be_purged(start_assisted, upstream):
    proxy, ann = start_assisted(), {"Prefold-Principal": "ann"}
    read_ahead(proxy, upstream, headers=ann)
    assert IMPLIED not in ledger(proxy, upstream, headers={"Prefold-Principal": "bob"})
    proxy.admin("DELETE", "/prefold/requests?principal=ann").raise_for_status()
    assert IMPLIED not in ledger(proxy, upstream, headers=ann)


def test_withheld_text_and_replies_to_it_never_reach_the_extractor(start_assisted, upstream):
    proxy = start_assisted()
    proxy.admin("DELETE", "/prefold/documents/manual").raise_for_status()
    read_ahead(proxy, upstream, conversation(8, WITH_MANUAL))
    assert any(IMPLIED in call.text for call in extractions(upstream))
    assert not any("greenhouse" in call.text for call in extractions(upstream))


def test_a_revocation_stops_an_extraction_in_progress(start_assisted, upstream):
    proxy = start_assisted()

    def revokes(received):
        if len(extractions(upstream)) == 1:
            proxy.admin("DELETE", "/prefold/documents/manual").raise_for_status()
        return {"text": '{"entries": []}'}

    upstream.reply = revokes
    read_ahead(proxy, upstream, conversation(4) + WITH_MANUAL + conversation(4)[1:])
    [only] = extractions(upstream)
    assert "greenhouse" not in only.text
