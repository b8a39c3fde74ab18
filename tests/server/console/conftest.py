"""A real browser on a real gateway. Any error in the browser's console fails the test."""

import os

import pytest
from playwright.sync_api import expect

import kortecx
from tests.server.console import app
from tests.support.browser import LAPTOP, chromium, find_chromium, firefox
from tests.support.gateway import serving
from tests.support.services import unavailable

PATIENCE_MS = 60_000

expect.set_options(timeout=PATIENCE_MS)


# Playwright keeps an event loop running in this thread, which other modules' tests cannot have.
@pytest.fixture(scope="module")
def window():
    """Shared, since a window is slow to open. Each gateway is an origin with its own storage."""
    in_firefox = os.environ.get("KX_TEST_CONSOLE_BROWSER") == "firefox"
    if not in_firefox and not find_chromium():
        unavailable("Chromium is not on PATH.")
    with firefox() if in_firefox else chromium() as browser:
        context = browser.new_context(viewport=LAPTOP)
        context.set_default_timeout(PATIENCE_MS)
        context.new_page()  # keeps it open between tests
        yield context


@pytest.fixture
def database():
    return os.environ.get("KX_TEST_CONSOLE_STORE", "sqlite")


@pytest.fixture
def location(request, database, tmp_path):
    if database == "postgres":
        return request.getfixturevalue("postgres_location")
    return tmp_path / "store"


@pytest.fixture
def store(location):
    app.reset()
    with kortecx.open(location, app=app) as opened:
        yield opened


@pytest.fixture
def url(store):
    with serving(store) as address:
        yield address
        app.release(10)


@pytest.fixture
def expected_errors():
    """Parts of the messages that the browser itself logs for a failure that the test causes."""
    return []


@pytest.fixture
def tab(window, expected_errors):
    """A blank page."""
    errors = []
    page = window.new_page()
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error.stack))
    page.on("dialog", lambda dialog: errors.append(f"A script ran: {dialog.message}"))
    yield page
    page.close()
    assert [text for text in errors if not any(part in text for part in expected_errors)] == []


@pytest.fixture
def visit(url, tab):
    """Opens an address in the console, such as `runs`, and returns the page."""

    def go(address=""):
        tab.goto(f"{url}/#/{address}")
        return tab

    return go
