import httpx2
import pytest

import kortecx
from tests.support import deployed
from tests.support.gateway import serving


@pytest.fixture
def served(tmp_path):
    """A store with the test workflows, for what does not depend on the database."""
    with kortecx.open(tmp_path / "served", app=deployed) as opened:
        yield opened


@pytest.fixture
def url(served):
    with serving(served) as address:
        yield address


@pytest.fixture
def http(url):
    with httpx2.Client(base_url=url, trust_env=False, timeout=60) as client:
        yield client
