import pytest

import kortecx


@pytest.fixture
def store(tmp_path):
    """SQLite alone: the loop only calls steps. Its crashes are tested on every backend."""
    with kortecx.open(tmp_path / "store") as opened:
        yield opened
