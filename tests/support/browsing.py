"""What the dashboard's browser tests share."""

import pytest
from playwright.sync_api import expect

DESKTOP, PHONE = {"width": 1280, "height": 900}, {"width": 375, "height": 700}
HTML = '<img src=x onerror="document.title=1"><script>document.title=1</script>'

on_both_screens = pytest.mark.parametrize("viewport", [DESKTOP, PHONE], ids=["desktop", "phone"])
on_a_phone = pytest.mark.parametrize("viewport", [PHONE], ids=["phone"])


def sign_in(page, token):
    expect(page.get_by_label("Admin token")).to_be_focused()
    page.keyboard.insert_text(token)
    page.get_by_role("button", name="Sign in").click()


def press(where, name):
    where.get_by_role("button", name=name).or_(where.get_by_role("link", name=name)).first.click()


def find(page, wanted):
    page.get_by_label("Request id").fill(wanted)
    page.keyboard.press("Enter")


def rows(page):
    return page.locator("#requests tbody tr:visible")


def check_fit(page):
    for box in page.locator("html, dialog[open], .scrolls:visible").all():
        assert box.evaluate("box => box.scrollWidth <= box.clientWidth"), box.inner_text()
