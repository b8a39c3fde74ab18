import signal

import pytest

import kortecx
from tests.cli.driver import SHOP, Kx
from tests.support.gateway import serving


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """An empty working folder. The store is named, so nothing falls through to the default port."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KX_STORE", str(tmp_path / "store"))
    monkeypatch.delenv("NO_COLOR", raising=False)
    # A suite started in the background ignores Ctrl-C, and its children would inherit that.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield tmp_path
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def kx(folder):
    """The command, on a local store. Only the demo's code is known to it."""
    with Kx() as driver:
        yield driver


@pytest.fixture
def shop(kx, monkeypatch):
    """The command, with the workflows of shop.py."""
    monkeypatch.setenv("KX_APP", SHOP)
    return kx


@pytest.fixture
def store(folder):
    """The store that `kx` uses."""
    with kortecx.open(folder / "store", app=["kortecx_cli.demo", SHOP]) as opened:
        yield opened


@pytest.fixture(params=["store", "gateway"])
def either(request, shop, store, monkeypatch):
    """The command with shop.py, once on the store and once through a real gateway."""
    if request.param == "store":
        yield shop
        return
    with serving(store) as url:
        monkeypatch.setenv("KX_ENDPOINT", url)
        yield shop
