import pytest

from kortecx.storage import open_backend


@pytest.fixture
def backend():
    with open_backend(":memory:") as opened:
        yield opened


@pytest.fixture
def other():
    with open_backend(":memory:") as opened:
        yield opened
