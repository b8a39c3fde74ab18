import pytest

import kortecx
from tests.support.deployment import Deployment


@pytest.fixture
def deployment(tmp_path, location):
    return Deployment(tmp_path, location)


@pytest.fixture
def memory():
    """For behaviour in which the database plays no part."""
    with kortecx.open(":memory:") as store:
        yield store
