"""What operators come to the dashboard to do, each from its first screen, in a browser."""

import re
from datetime import UTC, datetime

from aiohttp import web
from playwright.sync_api import expect

from prefold.apis.replies.usage import Usage
from prefold_policies.policy.share import is_in_share
from tests.support.accounts import CachingProvider, ask, growing
from tests.support.background import wait_for
from tests.support.browsing import HTML, check_fit, on_a_phone, press, rows
from tests.support.policies import sha256
from tests.support.wire import PATHS, agent_run, assistant, prose, request, results, user

HELLO = [user("Hello.")]
WITH_TEXT = {"audit": {"store_text": True}}


def send(proxy, turns, headers=None, api="chat", **fields):
    """Quicker than `ask`, which waits for the record."""
    return proxy.post(PATHS[api], request(api, turns, **fields), headers)


def with_keys(*keys):
    return {"tenants": {"desk": {"key_sha256": [sha256(key) for key in keys]}}}


@on_a_phone
def test_finding_the_request_that_made_a_session_expensive(start_proxy, upstream, visit):
    proxy, script = start_proxy(defaults=WITH_TEXT), f'cat "big.log"\necho {HTML}'
    turns = agent_run(20, words=5)
    turns[25:27] = assistant(calls=[("c", "bash", {"command": script, "id": 2**63})]), results(("c", "bash", "..."))
    for number, history in enumerate(growing(turns), 1):
        upstream.reply = {"usage": Usage(90_000 if number == 14 else 1000, output=5)}
        model = "our-own" if number == 2 else "gpt-5.4"
        send(proxy, history, {"Prefold-Principal": "ann", "X-Session-Id": "afternoon"}, model=model)
    for number in range(11):
        send(proxy, [user(f"Hi {number}")], {"Prefold-Principal": "bo" if number else "ann"})

    page = visit(proxy)
    listed, dialog = page.locator("#conversations tbody tr:visible"), page.get_by_role("dialog")
    press(page, "Find a conversation")
    press(page, "Next")
    expect(listed).to_have_count(2)
    page.get_by_label("Person").fill("ann")
    page.get_by_label("Sort by").select_option("cost")
    expect(listed).to_contain_text([re.compile("afternoon.*ann.*21.*and 1 unknown"), "ann"])
    check_fit(page)
    press(listed, "afternoon")
    expect(dialog).to_contain_text("not counting 1 request whose cost is unknown")
    expect(dialog.locator("tbody tr").nth(1)).to_contain_text("unknown")
    expect(dialog.get_by_label("Request 2: unknown")).to_be_attached()
    dialog.get_by_label(re.compile(r"Request 14: \$0.23")).click()
    expect(dialog).to_contain_text("90,000")
    press(dialog.get_by_label("Sections"), "Turns")
    expect(dialog.get_by_label("Turn number")).to_be_in_viewport()
    dialog.get_by_label("Turn number").fill("26")
    press(dialog, "Open turn")
    expect(dialog.locator(".arguments pre")).to_have_count(2)
    assert dialog.locator(".arguments pre").all_inner_texts() == [script, str(2**63)]
    check_fit(page)

    page.go_back()
    last = dialog.locator("tbody a").last
    last.click()
    expect(dialog).to_contain_text("41 turns")
    page.go_back()
    expect(last).to_be_in_viewport()
    press(dialog, "Close")

    page.locator("#chart .column").first.click()
    expect(page.locator("#conversations")).to_contain_text("No conversations were found")
    press(page, "Clear")
    expect(listed).to_have_count(10)


def test_the_page_keeps_its_place_and_a_panel_drops_revoked_and_purged_text(start_proxy, visit):
    proxy = start_proxy(defaults=WITH_TEXT)
    for _ in range(15):
        send(proxy, [user('<prefold-document id="pay">Ann earns 4711.</prefold-document> Why?')])
    page = visit(proxy)
    dialog, link = page.get_by_role("dialog"), rows(page).last.get_by_role("link").first
    link.click()
    press(dialog, "Close")
    page.wait_for_url(re.compile("#/$"))
    expect(link).to_be_in_viewport()

    link.click()
    press(dialog, "Show the newest turns")
    dialog.get_by_text("4711").select_text()
    proxy.admin("DELETE", "/prefold/documents/pay")
    page.clock.run_for(3000)
    expect(dialog.locator("pre")).to_contain_text("Why?")
    expect(dialog).to_contain_text("now revoked")
    assert "earns" not in page.content()
    proxy.admin("DELETE", "/prefold/requests?tenant=default")
    page.clock.run_for(3000)
    expect(dialog).to_contain_text("no record of a request")
    assert "Why?" not in page.content()


@on_a_phone
def test_finishing_a_key_rotation(start_proxy, visit):
    old, proxy = {"Authorization": "Bearer old"}, start_proxy(with_keys("old", "sk-test", "spare"))
    send(proxy, HELLO, old)
    used = datetime.fromtimestamp(ask(proxy, HELLO)["time"], UTC)
    proxy.stop()
    proxy = start_proxy(with_keys("sk-test", "spare"))
    for key in "old", "old", "never-ours":
        send(proxy, HELLO, {"Authorization": f"Bearer {key}"})

    page = visit(proxy)
    page.get_by_label("Tenant", exact=True).select_option("desk")
    removed, live, spare = (page.locator("tr", has_text=sha256(key)[:8]) for key in ("old", "sk-test", "spare"))
    expect(removed).to_contain_text(re.compile(r"Removed.*2 refused.*refused \w+ \d"))
    press(removed, "2 refused")
    expect(rows(page)).to_have_count(2)
    assert sha256("never-ours")[:8] not in proxy.admin("GET", "/prefold/requests").text
    check_fit(page)

    page.goto(f"{proxy.url}/prefold/#from=2025-01-01&to=2025-01-31")
    expect(page.locator("#empty")).to_be_visible()
    expect(live).to_contain_text(re.compile(rf"\d\d:{used:%M}$"))
    expect(spare).to_contain_text("no use recorded")


def test_finding_out_who_refused_which_model_after_a_restart(start_proxy, upstream, visit):
    async def refuse(*_):
        return web.json_response({}, status=401)

    proxy = start_proxy()
    send(proxy, HELLO, model="our-own")
    proxy.stop()
    proxy, upstream.handler = start_proxy(defaults={"allowed_models": ["gpt-*", "our-*"]}), refuse
    for model in "gpt-5.4", "gpt-5.4", "our-own", "claude-sonnet-4-6":
        send(proxy, HELLO, model=model)
    page = visit(proxy)
    expect(page.locator("#notes li")).to_contain_text(
        [
            "The upstream refused 3 with 401, for gpt-5.4 (default), our-own (default). Check the provider's key",
            "prefold refused 1 with 403 model_not_allowed, for claude-sonnet-4-6 (default). Check the model's name",
        ]
    )
    expect(page.locator("#groups")).not_to_contain_text("other")


def test_each_application_has_its_own_line_that_varies(start_proxy, upstream, visit):
    proxy, upstream.reply = start_proxy(defaults=WITH_TEXT), CachingProvider()
    for customer in range(3):
        for app in range(8):
            send(proxy, HELLO, system=f"Customer {customer}{app} of app {app}\n{prose(1500 + 100 * app, app)}")
    page = visit(proxy)
    expect(page.locator("#causes pre")).to_have_text([f"Customer 2{app} of app {app}" for app in range(7, -1, -1)])
    expect(page.locator("#causes .line").first).to_contain_text(
        "line 1 of the system text, at character 10. 2 requests"
    )


def test_the_page_says_where_caching_and_budgets_do_not_work(start_proxy, upstream, visit):
    proxy, upstream.reply = start_proxy(), {"usage": Usage(3000, output=5)}
    for number in range(3):
        send(proxy, [user(f"Question {number}?")], system=prose(2500))
    upstream.reply = {"usage": Usage(9000, output=5)}
    send(proxy, HELLO, api="responses", previous_response_id="resp_1")
    page = visit(proxy)
    expect(page.locator("#causes")).to_contain_text("stable for 2 requests, but the upstream reported no cache reads")
    expect(page.locator("#causes")).not_to_contain_text("No breaks")
    expect(page.locator("#notes")).to_contain_text(re.compile("50% of the input of default.*server_history: forbid"))

    upstream.reply = {"usage": Usage(10_000, cache_write=10_000, output=5)}
    send(proxy, [user(prose(3000))], api="messages", system=prose(2000))
    page.clock.run_for(10_000)
    expect(page.locator("#notes")).to_contain_text("own cache marks lost $0.0075 for claude-sonnet-4-6 (default)")


def test_a_model_with_no_price_saves_tokens(start_proxy, upstream, visit):
    proxy, upstream.reply = start_proxy({"models": {"our-own": {"window": 6000}}}), CachingProvider()
    for turns in growing(agent_run(24, words=250)):
        send(proxy, turns, model="our-own", system=prose(1000))
    totals = proxy.admin("GET", "/prefold/summary").json()["totals"]
    assert totals["unpriced_processed_tokens"] == sum(each.input - each.cache_read for each in upstream.reply.usages)
    assert totals["unpriced_direct_processed_tokens"] < totals["direct_input_tokens"] <= 25 * 6000
    page = visit(proxy)
    expect(page.locator(".tile", has_text="Tokens not processed").locator(".gain")).to_have_text(re.compile(r"\dK$"))
    expect(page.locator("#notes")).to_contain_text("would not have fitted the model's window")


@on_a_phone
def test_reading_a_trials_verdict(start_proxy, upstream, policy_path, visit):
    async def fail(*_):
        return web.json_response({}, status=500)

    def policy(**settings):
        return {"rules": [{"name": HTML, "match": {"share": 0.5}, "set": settings}]}

    names = [f"c{number}" for number in range(30)]
    on_trial = [name for name in names if is_in_share(HTML, 0.5, name)]
    proxy = start_proxy(path := policy_path(policy(recall={"enabled": False})))
    for name in names:
        send(proxy, HELLO, {"X-Session-Id": name})
    page = visit(proxy)
    card = page.locator(".trial").first
    expect(card.locator("dd")).to_contain_text([re.compile(r"Not yet clear.*about [\d,]+ more"), "about the same"])

    upstream.handler = fail
    for name in on_trial:
        send(proxy, HELLO, {"X-Session-Id": name})
    page.clock.run_for(10_000)
    expect(card.locator("dd")).to_contain_text(["Worse More requests fail.", "No saving is claimed"])
    check_fit(page)
    card.get_by_role("link").first.click()
    expect(rows(page).first).to_contain_text("500")
    page.locator("#requests").evaluate("list => list.querySelectorAll('a')[1].click()")
    expect(page.get_by_role("dialog")).to_contain_text(f"Trials: in {HTML}.")
    page.keyboard.press("Escape")

    before, upstream.handler = proxy.services.policy_file.current, None
    path.write_text(policy_path(policy(budget={"max_input_tokens": 9000})).read_text())
    wait_for(lambda: proxy.services.policy_file.current is not before)
    for _ in range(5):
        send(proxy, HELLO)
    page.clock.run_for(10_000)
    expect(card).to_contain_text(re.compile("max_input_tokens: 9000.*5 conversations had no id.*count as 1 here"))
    expect(page.locator(".trial").last).to_contain_text(re.compile("not pooled.*More requests fail"))
    expect(page.locator("main img")).to_have_count(0)


def test_a_download_has_whole_days_and_outlasts_an_outage(start_proxy, visit):
    proxy = start_proxy(with_keys("sk-test"))
    midnight = proxy.admin("GET", "/prefold/summary?span=7d").json()["steps"][0]["time"] // 86_400 * 86_400
    proxy.background.run(proxy.services.stores.records.add_totals({(midnight, "desk", "m"): {"requests": 7}}))
    send(proxy, HELLO)
    page = visit(proxy)
    page.get_by_label("Tenant", exact=True).select_option("desk")
    page.get_by_label("Period").select_option("7d")
    expect(page.locator("#groups")).to_be_visible()
    proxy.stop()
    press(page, "Download CSV")
    expect(page.locator("#download-problem")).to_contain_text("cannot be reached")
    start_proxy(port=int(proxy.url.rpartition(":")[2]))
    with page.expect_download() as download:
        page.clock.run_for(3000)
    expect(page.locator("#download-problem")).to_be_hidden()
    assert download.value.suggested_filename.startswith(
        f"prefold-costs-desk-{datetime.fromtimestamp(midnight, UTC):%F}-to-"
    )
    _, whole, today = download.value.path().read_text().splitlines()
    assert ('"desk","m",7,' in whole, whole[-5:], today[-4:]) == (True, '"yes"', '"no"')


def test_the_sign_in_page_says_where_this_proxys_token_is(start_proxy):
    hints = {
        "PREFOLD_ADMIN_TOKEN": {},
        "admin-token<": {"admin_token": None},
        "Sign in with": {"prints_admin_token": True},
    }
    for wanted, options in hints.items():
        page = start_proxy(**options).http.get("/prefold/").text
        assert [hint for hint in hints if hint in page] == [wanted]
