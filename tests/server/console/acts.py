"""What several of the console's tests do."""

import pytest

SECRET = "a-secret-for-writing"

IN_A_FOLDER = pytest.mark.parametrize("database", ["sqlite"])
"""For a test that looks at the store's files."""


def sign_in(page, secret):
    page.get_by_label("Token").fill(secret)
    page.keyboard.press("Enter")


def lose_next_reply(page, ending):
    """The next request to a path with that ending reaches the gateway, and its reply is lost."""
    page.evaluate(
        """(ending) => {
          const fetch = globalThis.fetch;
          globalThis.fetch = async (address, options) => {
            if (!address.endsWith(ending)) return fetch(address, options);
            globalThis.fetch = fetch;
            await fetch(address, options);
            throw new TypeError("The connection broke.");
          };
        }""",
        ending,
    )


def paste(box, text):
    """Unlike typing, this presses no Enter at a line's end."""
    box.evaluate(
        "(box, text) => { box.value = text; box.dispatchEvent(new Event('input')); }", text
    )


def open_chat(visit, agent="helper"):
    page = visit("agents")
    page.get_by_role("article", name=agent).get_by_role("button", name="Test").click()
    return page.get_by_role("complementary", name="Console")


def say(chat, message):
    chat.get_by_label("Message").fill(message)
    chat.get_by_label("Message").press("Enter")
