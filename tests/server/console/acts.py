"""What several of the console's tests do."""

import pytest

SECRET = "a-secret-for-writing"

IN_A_FOLDER = pytest.mark.parametrize("database", ["sqlite"])
"""For a test that looks at the store's files."""


def sign_in(page, secret):
    page.get_by_label("Token").fill(secret)
    page.keyboard.press("Enter")


def lose_next_reply(page, pattern):
    """The next such request reaches the gateway, and its reply never reaches the page."""

    def lose(route):
        route.fetch()
        route.abort()

    page.route(pattern, lose, times=1)
