import os

import pytest

import kortecx
from tests.integrations.apps import world as its_world

# Set here, so that the processes that tests start inherit them.
os.environ.update(
    OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false"
)


@pytest.fixture
def world(tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_WORLD", str(tmp_path))
    return its_world


@pytest.fixture
def disk(tmp_path):
    """A SQLite store in `tmp_path / "store"`."""
    with kortecx.open(tmp_path / "store") as opened:
        yield opened


@pytest.fixture
def anyio_backend():
    return "asyncio"
