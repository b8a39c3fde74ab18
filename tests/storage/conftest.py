import pytest

from kortecx.storage import open_backend


@pytest.fixture
def backend(location):
    with open_backend(location) as opened:
        yield opened


@pytest.fixture
def folder(tmp_path):
    """Where a SQLite store can be created."""
    return tmp_path / "store"
