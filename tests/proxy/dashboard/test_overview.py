"""The dashboard's first page, in a browser."""

import re
from datetime import UTC, datetime

from playwright.sync_api import expect

from prefold.apis.replies.usage import Usage
from tests.support.accounts import CachingProvider, ask, growing
from tests.support.browsing import HTML, check_fit, on_a_phone, on_both_screens, press, rows, sign_in
from tests.support.policies import sha256
from tests.support.proxy import ADMIN_TOKEN
from tests.support.wire import agent_run, prose, user

HELLO = [user("Hello.")]
TENANTS = {"desk": {"key_sha256": [sha256("sk-test"), sha256("new")]}, "lab": {"key_sha256": sha256("lab")}}
LAB = {"Authorization": "Bearer lab"}


def test_the_page_is_open_and_its_data_is_not(proxy):
    assert "default-src 'none'" in proxy.http.get("/prefold/").headers["Content-Security-Policy"]
    assert proxy.http.get("/prefold/summary").status_code == 401
    assert proxy.admin("GET", "/prefold/summary?span=forever").status_code == 400
    assert len(proxy.admin("GET", "/prefold/summary?span=30d").json()["steps"]) == 30


def test_signing_in_and_out_of_an_empty_dashboard(proxy, visit):
    page = visit(proxy, token="wrong 雪")
    expect(page.get_by_role("alert")).to_have_text("That is not the admin token.")
    sign_in(page, f" {ADMIN_TOKEN} ")
    expect(page.locator("#empty")).to_contain_text(f"OPENAI_BASE_URL={proxy.url}/v1")

    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    press(page, "Dark theme")
    page.reload()
    expect(page.locator("#empty")).to_be_visible()
    expect(page.locator("body")).not_to_have_css("background-color", light)

    press(page, "Sign out")
    expect(page.get_by_label("Admin token")).to_be_visible()
    assert page.evaluate("sessionStorage.length") == 0


@on_both_screens
def test_the_overview_shows_savings_and_causes_and_leads_to_their_requests(start_proxy, upstream, visit):
    proxy, upstream.reply = start_proxy(budget=4000), CachingProvider()
    for turns in growing(agent_run(21, words=250)):
        ask(proxy, turns, system=prose(1000))
    ask(proxy, HELLO, model="our-own")
    totals = proxy.admin("GET", "/prefold/summary").json()["totals"]

    page = visit(proxy)
    expect(page.locator("#tiles")).to_contain_text(f"{totals['cache_read_tokens'] / totals['input_tokens']:.0%}")
    expect(page.locator("#tiles")).to_contain_text(
        "Net savings" if totals["direct_cost_usd"] > totals["cost_usd"] else "Net loss"
    )
    expect(page.locator("#causes")).to_contain_text(f"Fold × {totals['folds']:.0f}")
    expect(page.locator("#groups tr", has_text="our-own")).to_contain_text("unknown")
    expect(page.locator("#notes")).to_contain_text("1 request with an unknown price")
    press(page, "Older")
    expect(rows(page)).to_have_count(3)
    press(page, "Newest")
    expect(rows(page)).to_have_count(20)

    press(page, "Fold ×")
    expect(rows(page)).to_have_count(totals["folds"])
    expect(page.locator("#filter")).to_be_in_viewport()
    page.locator("#groups tr", has_text="our-own").get_by_text("0 tokens").click()
    expect(page.locator("#filter")).to_contain_text("Model our-own")
    expect(rows(page)).to_have_count(1)
    press(page, "Show all")
    expect(rows(page)).to_have_count(20)
    check_fit(page)


def test_no_column_is_cut_off_on_a_narrow_screen(proxy, visit):
    ask(proxy, HELLO, model="us.anthropic.claude-sonnet-4-5-20250929-v1:0")
    page = visit(proxy)
    expect(page.locator("#groups")).to_contain_text("claude")
    expect(page.locator("#requests td", has_text="claude")).to_have_attribute("title", re.compile("v1:0$"))
    for width in 320, 700, 800:
        page.set_viewport_size({"width": width, "height": 700})
        check_fit(page)


def test_a_days_total_keeps_its_date_west_of_greenwich(proxy, visit):
    day = datetime.fromtimestamp(ask(proxy, HELLO)["time"], UTC)
    page = visit(proxy)
    page.mouse.move(0, 0)  # off the chart, which reads out what it is over
    page.get_by_label("Period").select_option("30d")
    expect(page.locator(".readout")).to_contain_text(f"{day:%b} {day.day}, {day.year} (UTC)")
    page.locator(".column").last.press("ArrowLeft")
    expect(page.locator(".readout")).to_contain_text("$0.00 with prefold")


@on_a_phone
def test_dates_and_a_tenant_survive_a_reload_and_an_empty_period(start_proxy, visit):
    proxy = start_proxy({"tenants": TENANTS})
    ask(proxy, HELLO), ask(proxy, HELLO, headers=LAB)
    page = visit(proxy)
    page.get_by_label("Tenant").select_option("lab")
    page.get_by_label("Period").select_option("dates")
    with page.expect_download() as download:
        press(page, "Download CSV")
    [_, row] = download.value.path().read_text().splitlines()
    assert '"lab","gpt-5.4",1,' in row

    page.get_by_label("First day").fill("2025-01-01")
    page.get_by_label("Last day").fill("2024-01-31")
    expect(page.get_by_role("alert")).to_contain_text("is before")
    page.get_by_label("Last day").fill("2025-01-31")
    expect(page.locator("#empty")).to_be_visible()
    page.reload()
    expect(page.locator("#empty")).to_be_visible()
    expect(page.get_by_label("Last day")).to_have_value("2025-01-31")
    expect(page.get_by_label("Tenant")).to_have_value("lab")
    expect(page.get_by_label("Request id")).to_be_visible()
    check_fit(page)
    page.get_by_label("Period").select_option("7d")
    expect(rows(page)).to_have_count(1)
    press(page, "Sign out")
    assert '"lab"' not in page.content()


@on_a_phone
def test_failures_show_and_are_not_taken_for_good_news(start_proxy, visit):
    proxy = start_proxy({"tenants": TENANTS})
    for _ in range(3):
        ask(proxy, HELLO, headers={"Authorization": "Bearer unknown"})
    page = visit(proxy)
    expect(page.locator("#tiles")).to_contain_text("3 failed")
    expect(page.locator("#notes")).to_contain_text("3 with 401 invalid_api_key")
    expect(page.locator("#causes")).to_have_text("Every request failed, so there were no prompts to compare.")
    ask(proxy, HELLO)
    for link in "3 requests failed", "none":
        press(page, link)
        expect(rows(page)).to_have_count(3)
        press(page, "Show all")
        expect(rows(page)).to_have_count(4)


def test_a_line_that_varies_leads_to_the_requests_that_show_it(start_proxy, upstream, visit):
    proxy, upstream.reply = start_proxy(defaults={"audit": {"store_text": True}}), CachingProvider()
    for number in range(3):
        ask(proxy, [user(f"Hi {number}")], system=f"Customer {number} {HTML}\n{prose(2000)}")
    page = visit(proxy)
    expect(page.locator("#causes pre")).to_have_text(f"Customer 2 {HTML}")
    press(page, "line 1 of the system text")
    press(page, "a like request")
    expect(page.locator("dialog pre")).to_have_text(f"Customer 1 {HTML}")
    expect(page.locator("main img, dialog img")).to_have_count(0)
    page.mouse.click(10, 300)
    expect(page.get_by_role("dialog")).to_be_hidden()


def test_a_slow_answer_is_waited_for_and_old_figures_do_not_pass_for_it(start_proxy, visit):
    proxy = start_proxy({"tenants": TENANTS})
    ask(proxy, HELLO), ask(proxy, HELLO, headers=LAB)
    page, held = visit(proxy), []
    expect(rows(page)).to_have_count(2)
    page.route(re.compile(r"/(summary|requests)\?"), lambda route: held.append(route))
    page.get_by_label("Tenant").select_option("lab")
    expect(page.locator("#tiles")).to_be_hidden()
    page.clock.run_for(35_000)
    expect(page.get_by_role("alert")).to_contain_text("has not answered yet")
    expect(rows(page)).to_have_count(0)

    assert len(held) == 2, "a refresh must not overtake them"
    for route in held:
        route.continue_()
    expect(page.locator("#groups tbody tr")).to_have_count(1)
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_refresh_brings_news_and_spares_selected_text(proxy, upstream, visit):
    upstream.reply = {"usage": Usage(1000, 996, output=1)}
    ask(proxy, HELLO)
    page = visit(proxy)
    expect(rows(page)).to_have_count(1)
    page.locator(".figure", has_text="99.6%").select_text()
    ask(proxy, HELLO)
    page.clock.run_for(10_000)
    expect(rows(page)).to_have_count(2)
    assert page.evaluate("getSelection().toString()") == "99.6%"
    expect(page.get_by_text("Updates are paused")).to_be_visible()
    page.evaluate("getSelection().removeAllRanges()")
    expect(page.locator(".tile", has_text="Requests").locator(".figure")).to_have_text("2")
    expect(page.get_by_text("Updates are paused")).to_be_hidden()


def test_a_loss_has_no_minus_sign_beside_the_word(start_proxy, upstream, visit):
    proxy, upstream.reply = start_proxy(defaults={"instructions": prose(2000)}), CachingProvider()
    ask(proxy, HELLO)
    expect(visit(proxy).locator(".tile", has_text="Net loss").locator(".figure")).to_have_text(re.compile(r"^\$0\.0"))
