import pytest


@pytest.fixture
def location(postgres_location):
    return postgres_location
