"""The dashboard, in headless Chromium, in front of a real proxy."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.browsing import DESKTOP, sign_in
from tests.support.proxy import ADMIN_TOKEN

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def window():
    """One for many tests, since a window costs more to open than most of them take."""
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=os.environ.get("CHROMIUM") or shutil.which("chromium"))
        context = chromium.new_context(timezone_id="America/Los_Angeles")
        context.clock.install()  # it runs as usual, and a test can wind it on
        context.new_page()  # a window closes with its last tab
        yield context
        chromium.close()


@pytest.fixture
def viewport():
    return DESKTOP


@pytest.fixture
def visit(window, viewport):
    """Opens a proxy's dashboard and signs in. Fails if a script does, or if anything is loaded from elsewhere."""
    page, problems = window.new_page(), []
    page.set_viewport_size(viewport)
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))

    def visit(proxy, token=ADMIN_TOKEN):
        page.on("request", lambda sent: sent.url.startswith(proxy.url) or problems.append(sent.url))
        page.goto(f"{proxy.url}/prefold")
        sign_in(page, token)
        return page

    yield visit
    page.evaluate("localStorage.clear()")  # a later proxy may get the same port
    page.close()
    assert problems == []
