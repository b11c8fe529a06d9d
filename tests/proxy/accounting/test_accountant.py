import json
import re
from pathlib import Path

import pytest
from aiohttp import web
from structlog.testing import capture_logs

from prefold.accounting import accountant, postings
from prefold.accounting.output import metrics as metrics_module
from prefold.apis.replies.usage import Usage
from prefold_cache_keys.sqlite.records import SqliteRecords
from prefold_cache_keys.stores import StoreUnavailable
from prefold_policies.prompt.conversation import Api
from tests.support import wire
from tests.support.accounts import ask, metric
from tests.support.background import wait_for
from tests.support.wire import PATHS, request, user

HELLO = [user("Hello.")]
TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def test_every_api_is_counted_in_one_convention(proxy, upstream):
    upstream.reply = {"usage": Usage(1000, 950, output=7)}
    for api in Api:
        proxy.post(PATHS[api], request(api, HELLO))
        streamed = wire.streamed(PATHS[api])
        proxy.post(streamed, request(api, HELLO, **({} if api is Api.GEMINI else {"stream": True})))
        counts = [metric(proxy, f"{name}_tokens_total", api=api) for name in ("input", "cache_read", "output")]
        assert counts == [2000, 1900, 14]
    assert metric(proxy, "requests_total", tenant="default", status="200") == 2 * len(Api)
    assert metric(proxy, "added_latency_seconds_count") == metric(proxy, "first_byte_seconds_count") == 2 * len(Api)
    assert metric(proxy, "drift_reported_tokens_total") == 2000 * len(Api)
    assert metric(proxy, "drift_estimated_tokens_total") == metric(proxy, "sent_tokens_total") > 0


def test_missing_usage_is_unknown_but_a_refusal_has_none_to_miss(start_proxy, upstream):
    proxy, upstream.reply = start_proxy(defaults={"allowed_models": ["gpt-*"]}), {"usage": None}
    record = ask(proxy, HELLO)
    assert (record["usage"], record["cost"]) == (None, None)
    assert ask(proxy, HELLO, model="forbidden")["error"] == "model_not_allowed"
    assert metric(proxy, "unknown_usage_total") == metric(proxy, "errors_total", code="model_not_allowed") == 1


def test_invented_model_names_make_no_new_labels(proxy, upstream, monkeypatch):
    monkeypatch.setattr(metrics_module, "MAX_MODELS", 2)

    async def not_found(request, received):
        return web.json_response({}, status=404)

    upstream.handler = not_found
    ask(proxy, HELLO, model="never-served")
    upstream.handler = None
    for name in 'quote"\nline', "x" * 5000, "lone-\ud800", "one", "two", "three", "one":
        record = ask(proxy, HELLO, model=name)
        assert record["model"].isprintable()
        assert len(record["model"]) <= 200
    assert set(re.findall(r'model="(.*?)"', proxy.http.get("/metrics").text)) == {"one", "two", "other"}
    assert metric(proxy, "requests_total", model="other") == 5


def test_the_log_line_and_record_carry_the_trace_and_no_text(start_proxy):
    with capture_logs() as lines:
        proxy = start_proxy(
            policy={"rules": [{"name": "all", "match": {"model": "gpt-*"}, "set": {"instructions": "Hi"}}]}
        )
        record = ask(proxy, [user("CANARY")], system="CANARY", headers={"traceparent": TRACEPARENT})
    [line] = [line for line in lines if line["event"] == "request"]
    assert (line["id"], line["traceparent"], line["input_tokens"]) == (record["id"], TRACEPARENT, 100)
    assert (record["traceparent"], record["rules"]) == (TRACEPARENT, ["all"])
    assert record["policy_version"] == proxy.services.policy_file.current.version
    assert not re.search("CANARY|sk-test", json.dumps([line, record]) + proxy.http.get("/metrics").text)


@pytest.mark.parametrize(("limit", "value"), [("MAX_HELD", 3), ("MAX_HELD_BYTES", 200)])
def test_a_full_queue_drops_accounts_and_never_replies(start_proxy, monkeypatch, limit, value):
    monkeypatch.setattr(accountant, "TICK_SECONDS", 60)
    monkeypatch.setattr(accountant, limit, value)
    proxy = start_proxy()
    assert {proxy.post(PATHS["chat"], request("chat", HELLO)).status_code for _ in range(5)} == {200}
    assert (metric(proxy, "requests_total"), metric(proxy, "accounting_dropped_total", reason="queue_full")) == (3, 2)
    proxy.flush()
    assert ask(proxy, HELLO)["status"] == 200, "there is room again"


def test_a_bug_of_ours_loses_one_account_only(proxy, monkeypatch):
    with monkeypatch.context() as broken:
        broken.setattr(postings, "bill_for", None)
        assert proxy.post(PATHS["chat"], request("chat", HELLO)).status_code == 200
        assert metric(proxy, "accounting_dropped_total", reason="error") == 1
    assert ask(proxy, HELLO)["cost"]


def test_totals_outlast_a_store_outage_and_a_restart(start_proxy, monkeypatch):
    async def unavailable(*_):
        raise StoreUnavailable("down")

    proxy = start_proxy()
    with monkeypatch.context() as outage:
        outage.setattr(SqliteRecords, "add", unavailable)
        outage.setattr(SqliteRecords, "add_totals", unavailable)
        proxy.post(PATHS["chat"], request("chat", HELLO))
        proxy.flush()
        assert (
            metric(proxy, "requests_total")
            == metric(proxy, "accounting_dropped_total", reason="store_unavailable")
            == 1
        )
    proxy.post(PATHS["chat"], request("chat", HELLO))
    proxy.stop()
    assert start_proxy().admin("GET", "/prefold/summary").json()["totals"]["input_tokens"] == 200


def test_a_rejected_policy_is_counted(start_proxy, policy_path):
    proxy = start_proxy(policy=(path := policy_path({})))
    path.write_text("version: [")
    wait_for(lambda: metric(proxy, "policy_reload_failures_total"))
    assert metric(proxy, "store_up") == 1


def test_totals_are_right_across_workers(start_process):
    proxy = start_process("--workers", 2)
    for _ in range(20):
        proxy.post(PATHS["chat"], request("chat", HELLO), {"Connection": "close"})
    wait_for(lambda: metric(proxy, "input_tokens_total") == 2000)
    for _ in range(6):
        assert "\nprefold_store_up 1.0\n" in proxy.http.get("/metrics", headers={"Connection": "close"}).text
        assert metric(proxy, "requests_total") == 20


def test_the_manual_lists_every_metric(proxy):
    manual = (Path(__file__).parents[3] / "docs" / "monitoring.md").read_text("utf-8")
    names = re.findall(r"# TYPE prefold_(\w+)", proxy.http.get("/metrics").text)
    assert len(names) > 30
    assert [name for name in names if f"`{name}`" not in manual] == []
