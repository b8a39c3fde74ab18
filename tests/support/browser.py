"""The browsers that are on PATH, driven by Playwright. None is ever downloaded."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright

LAPTOP = {"width": 1440, "height": 900}
ROWS = "tr, li, [role=treeitem], [role=listitem], .step, .message, dl > div"
"""A selector for everything that the console repeats."""

_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


def find_chromium():
    return next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=_OFFLINE)
        with contextlib.closing(browser):
            yield browser


@contextlib.contextmanager
def firefox():
    """An ordinary Firefox, which Playwright drives over WebDriver BiDi."""
    program = shutil.which("firefox") or shutil.which("firefox-esr")
    with sync_playwright() as playwright:
        browser = playwright.firefox.launch(channel="moz-firefox", executable_path=program)
        with contextlib.closing(browser):
            yield browser
