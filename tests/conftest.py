"""Fixtures that every part's tests share."""

import pytest
from hypothesis import HealthCheck, settings

import kortecx

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(params=["sqlite"])
def location(request, tmp_path):
    """Where a store can be created that other processes can open too, once for each database."""
    return str(tmp_path / "store")


@pytest.fixture
def store(location):
    with kortecx.open(location) as opened:
        yield opened
