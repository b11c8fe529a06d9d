"""The dashboard, in headless Chromium, in front of a real proxy."""

import os
import shutil
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.accounts import CachingProvider, ask, growing
from tests.support.proxy import ADMIN_TOKEN
from tests.support.wire import agent_run, assistant, prose, user

HTML = '<img src=x onerror="document.title=1"><script>document.title=1</script>'


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=os.environ.get("CHROMIUM") or shutil.which("chromium"))
        yield chromium
        chromium.close()


@pytest.fixture
def visit(browser):
    """Opens a proxy's dashboard and signs in. Fails if a script does, or if anything is loaded from elsewhere."""
    context = browser.new_context(viewport={"width": 1280, "height": 900}, timezone_id="America/Los_Angeles")
    problems = []

    def visit(proxy, token=ADMIN_TOKEN):
        page = context.new_page()
        page.on("pageerror", problems.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
        page.on("request", lambda sent: sent.url.startswith(proxy.url) or problems.append(sent.url))
        page.goto(f"{proxy.url}/prefold")
        sign_in(page, token)
        return page

    yield visit
    context.close()
    assert problems == []


def sign_in(page, token):
    expect(page.get_by_label("Admin token")).to_be_focused()
    page.keyboard.insert_text(token)
    page.keyboard.press("Enter")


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
    page.get_by_role("button", name="Dark theme").press("Enter")
    page.reload()
    expect(page.locator("#empty")).to_be_visible()
    expect(page.locator("body")).not_to_have_css("background-color", light)

    page.get_by_role("button", name="Sign out").press("Enter")
    expect(page.get_by_label("Admin token")).to_be_visible()
    assert page.evaluate("sessionStorage.length") == 0


def test_the_overview_shows_savings_causes_and_unknowns(start_proxy, upstream, visit):
    proxy, upstream.reply = start_proxy(budget=4000), CachingProvider()
    for turns in growing(agent_run(21, words=250)):
        ask(proxy, turns, system=prose(1000))
    ask(proxy, [user("Hello.")], model="our-own")
    totals = proxy.admin("GET", "/prefold/summary").json()["totals"]

    page = visit(proxy)
    expect(page.locator("#tiles")).to_contain_text(f"{totals['cache_read_tokens'] / totals['input_tokens']:.0%}")
    expect(page.locator("#tiles")).to_contain_text(
        "Net savings" if totals["direct_cost_usd"] > totals["cost_usd"] else "Net loss"
    )
    expect(page.locator("#causes")).to_contain_text(f"Fold × {totals['folds']:.0f}")
    expect(page.locator("#groups tr", has_text="our-own")).to_contain_text("unknown")
    expect(page.locator("#notes")).to_contain_text("1 request with an unknown price")
    page.get_by_role("button", name="Older").press("Enter")
    expect(page.locator("#requests tbody tr")).to_have_count(3)


@pytest.mark.parametrize("width", [375, 700, 800])
def test_no_column_is_cut_off_on_a_narrow_screen(proxy, visit, width):
    ask(proxy, [user("Hello.")], model="us.anthropic.claude-sonnet-4-5-20250929-v1:0")
    page = visit(proxy)
    page.set_viewport_size({"width": width, "height": 700})
    expect(page.locator("#groups")).to_contain_text("claude")
    for box in page.locator("html, .scrolls").all():
        assert box.evaluate("box => box.scrollWidth <= box.clientWidth")


def test_a_days_total_keeps_its_date_west_of_greenwich(proxy, visit):
    day = datetime.fromtimestamp(ask(proxy, [user("Hello.")])["time"], UTC)
    page = visit(proxy)
    page.get_by_label("Period").select_option("30d")
    expect(page.locator(".readout")).to_contain_text(f"{day:%b} {day.day} (UTC)")


def test_a_ledger_entry_leads_to_its_source_and_html_stays_text(start_proxy, visit):
    proxy = start_proxy(budget=2000, defaults={"audit": {"store_text": True}})
    rule = f"Never refund more than 412 EUR {HTML} to anyone."
    turns = [user("Help me."), assistant("Gladly."), user(rule), *agent_run(20)[1:]]
    ask(proxy, turns, model=HTML, headers={"Prefold-Principal": HTML})

    page = visit(proxy)
    expect(page.locator("#requests")).to_contain_text(HTML)
    page.locator("#requests a").press("Enter")
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("against a budget of 2,000")
    dialog.get_by_role("button", name="Source m3", exact=True).first.press("Enter")
    expect(dialog.locator("pre")).to_have_text(rule)
    expect(dialog.locator("mark")).to_contain_text("412 EUR")
    expect(page.locator("main img, dialog img, body script")).to_have_count(0)
    assert page.title() == "prefold"

    page.keyboard.press("Escape")
    expect(page.locator("#requests a")).to_be_focused()
