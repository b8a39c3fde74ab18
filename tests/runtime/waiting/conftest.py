import pytest

import kortecx
from kortecx.testing import ManualClock


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def deploy(location, clock):
    """Opens the store as one more process would, with this code and the test's clock."""
    opened = []

    def open_with(*workflows, **options):
        options = {"clock": clock, "hold_s": 0, **options}
        opened.append(kortecx.open(location, app=list(workflows) or None, **options))
        return opened[-1]

    yield open_with
    for store in opened:
        store.close()
