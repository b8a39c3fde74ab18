"""Runs that release 0.1.0 began go on with nothing repeated, and replay.

That release made each store in `golden/rules-1` from an app in `apps`. Under the keys
`{amount}-{stream}` it has runs that refund 20 and finished, and runs that wait to refund 500.
"""

import gzip
import importlib
from pathlib import Path

import pytest

import kortecx

GOLDEN = Path(__file__).parents[1] / "golden" / "rules-1"

pytestmark = [
    pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"]),
    pytest.mark.filterwarnings("ignore:The 'x-secret' header"),
]


@pytest.fixture(params=["pydantic_ai", "openai_agents"])
def released(request, world, tmp_path):
    """A function that goes on with a run of the old store, and that store."""
    app = importlib.import_module(f"tests.integrations.apps.on_{request.param}")
    (tmp_path / "store").mkdir()
    database = gzip.decompress((GOLDEN / f"{request.param}.db.gz").read_bytes())
    (tmp_path / "store" / "journal.db").write_bytes(database)

    def run(amount, stream):
        args = {"message": f"Refund {amount}", "stream": stream}
        return store.run(app.support, args, key=f"{amount}-{stream}")

    with kortecx.open(tmp_path / "store") as store:
        yield run, store


def test_finished_run_replays(released, world, stream):
    run, store = released
    finished = run(20, stream)
    assert finished.state.registered.rules == 1
    assert store.replay(finished.id).result() == "Done: refunded 20"
    assert world.happened() == []


def test_paused_run_goes_on_from_its_approval(released, world, stream):
    run, store = released
    paused = run(500, stream)
    store.approve(store.journal.pending("approval", run_id=paused.id)[0].approval_id)
    assert run(500, stream).result() == store.replay(paused.id).result() == "Done: refunded 500"
    assert world.happened() == ["refund 500", "model 2"]
