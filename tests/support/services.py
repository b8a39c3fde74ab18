"""What a test does when a service that it needs is not there."""

import os

import pytest


def unavailable(reason):
    """Skip, except in CI, where nothing may go untested."""
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)
