"""The dashboard, in headless Chromium, in front of a real proxy."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.support.browsing import DESKTOP, PHONE, sign_in
from tests.support.proxy import ADMIN_TOKEN


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=os.environ.get("CHROMIUM") or shutil.which("chromium"))
        yield chromium
        chromium.close()


@pytest.fixture
def viewport():
    return DESKTOP


@pytest.fixture
def visit(browser, viewport):
    """Opens a proxy's dashboard and signs in. Fails if a script does, or if anything is loaded from elsewhere."""
    context = browser.new_context(viewport=viewport, timezone_id="America/Los_Angeles", has_touch=viewport == PHONE)
    context.clock.install()  # it runs as usual, and a test can wind it on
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
