"""Fixtures that every part's tests share."""

import gc
import os
from collections import Counter

import pytest
from hypothesis import HealthCheck, settings

import kortecx
from tests.support.cluster import Cluster, programs
from tests.support.postgres import fresh_schema
from tests.support.services import unavailable

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

# A developer's own store or gateway must never be what a test reaches by default.
for variable in ("KX_STORE", "KX_ENDPOINT", "KX_TOKEN", "KX_APP"):
    os.environ.pop(variable, None)


def pytest_collection_finish():
    """The frameworks leave a million lasting objects. Walking them would double the tests' time."""
    gc.collect()
    gc.freeze()


def pytest_terminal_summary(terminalreporter):
    """One line for each missing service, however many tests wanted it."""
    reasons = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", []))
    for reason, count in reasons.most_common():
        terminalreporter.write_line(f"{count} skipped: {reason.removeprefix('Skipped: ')}")


@pytest.fixture(scope="session")
def postgres_server():
    """The URL of the server that the tests share."""
    return os.environ.get("KX_TEST_POSTGRES") or unavailable(
        "KX_TEST_POSTGRES names no server; `.ci/postgres start` prints the URL of a new one"
    )


@pytest.fixture
def postgres_location(postgres_server):
    with fresh_schema(postgres_server) as url:
        yield url


@pytest.fixture
def cluster(postgres_server):
    """A PostgreSQL server that this test alone uses, and so may stop, restart or crash."""
    if programs() is None:
        unavailable("PostgreSQL's server programs are not installed")
    own = Cluster.create()
    yield own
    own.remove()


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, tmp_path):
    """Where a store can be created that other processes can open too, once for each database."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres_location")
    return str(tmp_path / "store")


@pytest.fixture
def store(location):
    with kortecx.open(location) as opened:
        yield opened
