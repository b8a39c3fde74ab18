"""The Chromium that is on PATH, driven by Playwright. No browser is ever downloaded."""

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
        try:
            yield browser
        finally:
            browser.close()
