"""The shipped contract, on each built-in backend and on backends with a planted fault."""

import pytest

from kortecx.storage import backend_of, open_backend
from kortecx.testing.contract import BackendContract
from tests.support.own import ListLog


class TestMemory(BackendContract):
    @pytest.fixture
    def backend(self):
        with open_backend(":memory:") as opened:
            yield opened


class TestDatabases(BackendContract):
    """On the `backend` of conftest.py: a folder, then PostgreSQL."""


@pytest.mark.parametrize(
    ("ignored", "test"),
    [
        ("lease", BackendContract.test_owner_past_its_lease_is_fenced_off_by_the_next),
        ("unless", BackendContract.test_unless_looks_only_at_later_facts_of_its_run_and_kinds),
        ("park", BackendContract.test_parked_run_is_claimed_only_after_it_has_been_acquired),
    ],
)
def test_contract_fails_a_backend_that_ignores_an_argument(ignored, test):
    with open_backend(":memory:") as faulty:
        append = faulty.journal.append
        faulty.journal.append = lambda *args, **options: append(*args, **{**options, ignored: None})
        with pytest.raises((AssertionError, pytest.fail.Exception)):
            test(BackendContract(), faulty)


class TestOnALog(BackendContract):
    @pytest.fixture
    def backend(self):
        with backend_of(ListLog()) as opened:
            yield opened
