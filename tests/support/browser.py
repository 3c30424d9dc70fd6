"""Headless browsers, driven by Playwright. Import the fixtures `browser` and `page` into a test module."""

from contextlib import contextmanager

import pytest

from tests.support.tools import missing, tool


@contextmanager
def launched(name):
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        missing("playwright")
    program = tool({"chromium": "chromium", "firefox": "firefox-esr"}[name])
    # A stock Firefox is driven through WebDriver BiDi, which is what this channel means.
    stock = {"channel": "moz-firefox", "firefox_user_prefs": {"network.dns.disabled": True}}
    with sync_playwright() as playwright:
        browser = playwright[name].launch(executable_path=program, **(stock if name == "firefox" else {}))
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def browser():
    with launched("chromium") as browser:
        yield browser


def watched_page(browser):
    """A page with no network, and a list that grows if it asks for any, logs an error or opens a dialog."""
    page = browser.new_context(viewport={"width": 1280, "height": 800}, offline=True).new_page()
    problems = []

    def on_request(request):
        if not request.url.startswith(("file:", "data:", "blob:")):
            problems.append(f"request for {request.url}")

    def on_dialog(dialog):
        problems.append(f"dialog: {dialog.message}")
        dialog.dismiss()

    page.on("request", on_request)
    page.on("dialog", on_dialog)
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    return page, problems


@pytest.fixture
def page(browser):
    page, problems = watched_page(browser)
    yield page
    page.context.close()
    assert not problems
