"""Make the golden store of the current format: python -m tests.golden.make

Run it when a new format is added. The store of a format that has been released is never remade.
"""

import json
import shutil
import tempfile
from pathlib import Path

import kortecx
from kortecx.storage import sidecars, upkeep
from kortecx.storage.engine.schema import MIGRATIONS
from tests.golden import app


def fill(store):
    """The runs' ids, by the part that each plays."""
    pruned = store.run(app.report, {"topic": "old news", "lines": 1}, key="pruned")
    upkeep.prune(store.backend, older_than_s=0)
    erased = store.run(app.report, {"topic": "private", "lines": 3})
    upkeep.erase(store.backend, run_id=erased.id)
    finished = store.run(app.report, {"topic": "tides", "lines": 400}, key="k", tags=["golden"])
    rerun = store.rerun(finished.id, {"lines": 401})
    paused = store.run(app.announce, {"topic": "waves"})
    sidecars.feedback(store.backend).submit(finished.id, "up", submitted_by="test", comment="good")
    runs = {"erased": erased, "finished": finished, "rerun": rerun, "paused": paused}
    return pruned.id, {part: run.id for part, run in runs.items()}


def main():
    folder = Path(__file__).parent / f"format-{len(MIGRATIONS)}"
    with tempfile.TemporaryDirectory() as scratch, kortecx.open(scratch, app=app) as store:
        pruned, runs = fill(store)
        states = {part: store.state(run_id) for part, run_id in runs.items()}
        expected = {
            "head": upkeep.verify(store.backend).head,
            "pruned": pruned,
            "runs": {
                part: {"id": runs[part], "status": state.status, "digest": state.digest}
                for part, state in states.items()
            },
        }
        shutil.rmtree(folder, ignore_errors=True)
        upkeep.backup(store.backend, folder)
    shutil.rmtree(folder / "owners", ignore_errors=True)
    (folder / "expected.json").write_text(json.dumps(expected, indent=2) + "\n")


if __name__ == "__main__":
    main()
