"""One request, or one conversation, in a browser."""

import pytest
from playwright.sync_api import expect

from tests.support.accounts import CachingProvider, ask, growing, record_of
from tests.support.browsing import HTML, check_fit, find, on_a_phone, press, rows
from tests.support.released import unpack
from tests.support.wire import PATHS, agent_run, assistant, prose, request, user

WITH_TEXT = {"audit": {"store_text": True}}
RULE = f"Never refund more than 412 EUR {HTML} to anyone."


@on_a_phone
def test_a_ledger_leads_to_its_turns_and_html_stays_text(start_proxy, visit):
    proxy = start_proxy(budget=2000, defaults=WITH_TEXT)
    chatter = [turn for n in range(40) for turn in (assistant(prose(60, n)), user("ok"))]
    turns = [user("Help me."), assistant("Gladly."), user(RULE), *chatter]
    record = ask(proxy, turns, model=HTML, headers={"Prefold-Principal": HTML, "X-Session-Id": HTML})
    page = visit(proxy)
    page.get_by_label("Period").select_option("7d")
    expect(page.locator("#requests")).to_contain_text(HTML)
    rows(page).get_by_role("link").first.click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("against a budget of 2,000")
    source = dialog.get_by_role("button", name="Source m3", exact=True).first
    source.click()
    expect(dialog.locator("mark")).to_contain_text("412 EUR")
    page.reload()
    expect(dialog.locator("pre")).to_have_text(RULE)
    expect(page.get_by_label("Period")).to_have_value("7d")
    expect(page.locator("main img, dialog img, body script")).to_have_count(0)
    source.click()
    expect(dialog.locator("pre")).to_have_count(0)

    ranges = [(int(each["first"][1:]), int(each["last"][1:])) for each in record["ledger"]["omitted_sections"]]
    first, last = max(ranges, key=lambda ends: ends[1] - ends[0])
    press(dialog, f"Source m{first}–m{last}")
    for _ in range((last - first) // 20):
        press(dialog, "Show more")
    assert last - first > 20
    speakers = [f"m{number}, {turns[number - 1]['role']}" for number in range(first, last + 1)]
    expect(dialog.locator("figcaption")).to_have_text(speakers)
    check_fit(page)

    press(dialog, "Close")
    expect(dialog).to_be_hidden()
    rows(page).get_by_role("link").first.press("Enter")
    expect(dialog).to_contain_text("against a budget")
    assert dialog.evaluate("panel => panel.scrollTop") == 0
    page.keyboard.press("Escape")
    expect(rows(page).get_by_role("link").first).to_be_focused()
    press(page, "Sign out")
    assert not [text for text in ("412 EUR", "onerror", record["id"]) if text in page.content() + page.url]


def test_a_conversation_shows_its_folds_and_breaks(start_proxy, upstream, visit):
    proxy, upstream.reply = start_proxy(budget=3000), CachingProvider()
    ask(proxy, [user("Another matter.")])
    records = [
        ask(proxy, turns, system=f"Mood {len(turns) > 3}", headers={"X-Session-Id": "desk/17 & more"})
        for turns in growing(agent_run(14, words=250))
    ]
    page = visit(proxy)
    dialog = page.get_by_role("dialog")
    find(page, records[2]["id"])
    press(dialog, "the request before")
    expect(dialog.get_by_role("heading").first).to_contain_text(records[1]["id"])
    press(dialog, "See its conversation")

    folds, paid = records[-1]["prompt"]["folds"], sum(record["cost"]["usd"] for record in records)
    expect(dialog).to_contain_text(f"15 requests from default, with {folds} fold")
    expect(dialog).to_contain_text(f"1 other break. It cost ${paid:#.2g}")
    sizes = dialog.locator("section", has_text="Prompt size")
    expect(sizes.locator(".column .fold")).to_have_count(folds)
    sizes.locator(".column:has(.break)").hover()
    expect(sizes.locator(".readout")).to_contain_text(f"Request 3: {records[2]['tokens_sent']} with prefold")
    check_fit(page)
    dialog.locator("tbody a").last.click()
    expect(dialog.get_by_role("heading").first).to_contain_text(records[-1]["id"])
    page.go_back()
    expect(dialog).to_contain_text("15 requests")

    for wanted, shown in ("desk/17 & more", "15 requests"), ("nobody", "no record of such"), ("pf_0", "no record of a"):
        press(dialog, "Close")
        find(page, wanted)
        expect(dialog).to_contain_text(shown)


@on_a_phone
def test_dropped_constraints_and_a_revoked_document_are_plain_to_see(start_proxy, visit):
    proxy = start_proxy(budget=1000, defaults=WITH_TEXT)
    rules = [f"Never pay supplier S{n} more than {n + 100} EUR for {prose(6, n)}." for n in range(150)]
    turns = [user('<prefold-document id="faq">Open at nine.</prefold-document>')]
    turns += [turn for rule in rules for turn in (assistant("Noted."), user(rule))]
    record = ask(proxy, [*turns, assistant(prose(1000)), user("Go on.")])  # so that this very request folds
    proxy.admin("DELETE", "/prefold/documents/faq")
    page = visit(proxy)
    press(page, "Folds had no room")
    expect(rows(page).locator(".badge")).to_contain_text(["Constraints dropped", "Document revoked"])
    rows(page).get_by_role("link").first.click()
    notices = page.locator("#panel-body .notice")
    expect(notices).to_contain_text(
        [f"no room for {record['prompt']['constraints_dropped']} constraints", "denied: faq"]
    )
    expect(notices.last).to_be_in_viewport()


@pytest.mark.parametrize(("release", "trials"), [("b174e65", 0), ("d8a2a73", 1)])
def test_what_a_release_stored_is_shown_whole(start_proxy, tmp_path, monkeypatch, visit, release, trials):
    answers = unpack("sqlite", tmp_path / "data", monkeypatch, release)
    [record] = [answer for answer in answers.values() if "ledger" in answer]
    entries = [entry for section in record["ledger"].values() if isinstance(section, list) for entry in section]
    page = visit(start_proxy())
    expect(rows(page)).to_have_count(3)
    expect(page.locator(".tile", has_text="Requests").locator(".figure")).to_have_text("3")
    expect(page.locator(".trial", has_text="An earlier release kept only these sums")).to_have_count(trials)
    find(page, record["id"])
    expect(page.locator(".entries li")).to_have_count(len(entries))
    press(page.locator(".entries li", has_text="user: Never pay by cheque."), "Source m3")
    expect(page.locator("dialog pre")).to_have_text("Never pay by cheque. 谢谢")


@on_a_phone
def test_the_page_recovers_from_an_outage(start_proxy, visit):
    proxy = start_proxy(budget=2000, defaults=WITH_TEXT)
    port = int(proxy.url.rpartition(":")[2])
    ask(proxy, [user("Help me."), assistant("Gladly."), user(RULE), *agent_run(20)[1:]])
    page = visit(proxy)
    dialog = page.get_by_role("dialog")
    expect(rows(page)).to_have_count(1)
    expect(page.locator("#tiles")).to_be_visible()
    proxy.stop()
    rows(page).get_by_role("link").first.click()
    expect(dialog).to_contain_text("cannot be reached")

    proxy = start_proxy(port=port)
    page.clock.run_for(3000)
    expect(dialog).to_contain_text("against a budget of 2,000")
    expect(dialog).not_to_contain_text("cannot be reached")
    proxy.stop()
    dialog.get_by_role("button", name="Source m3", exact=True).first.click()
    expect(dialog).to_contain_text("cannot be reached")
    start_proxy(port=port)
    press(dialog, "Try again")
    expect(dialog.locator("pre")).to_have_text(RULE)


@on_a_phone
def test_a_ledger_names_its_speakers_and_keeps_their_lines(start_proxy, visit):
    proxy, code = start_proxy(budget=3000, defaults=WITH_TEXT), f"def fee(x_1):\n    return x_1 + 4711  # {'w' * 80}"
    reminder = "<system-reminder>A linter changed notes.md to v12.</system-reminder>"
    turns = [user("Help me."), assistant("Gladly."), user(f"{RULE}\n{reminder}"), assistant("Noted.")]
    body = request("chat", [*turns, user(f"Use this:\n```\n{code}\n```"), *agent_run(30)[1:]])
    body["messages"][2]["name"] = "Ann"
    record = record_of(proxy, proxy.post(PATHS["chat"], body))
    page = visit(proxy)
    find(page, record["id"])
    for line in "user (Ann): Never refund", "client: A linter changed", "read call: src/file_":
        expect(page.locator(".entries li", has_text=line).first).to_be_visible()
    assert page.locator(".entries samp", has_text="4711").first.inner_text() == code
    check_fit(page)
