"""The power fails at each moment of a run, and whatever SQLite had not flushed is lost."""

import pytest

import kortecx
from kortecx.storage import open_backend
from kortecx.storage.upkeep import verify
from tests.support.disk import Disk


class Outside:
    """What the world had seen, copied at every moment together with what the disk then held."""

    def __init__(self, cut=lambda: None):
        self.executed, self.returned, self.cut = [], {}, cut

    def do(self, name):
        self.cut()
        self.executed.append(name)
        self.cut()
        return f"{name} {kortecx.current().attempt}"


@kortecx.step
def think(name):
    return kortecx.current().deps.do(name)


@kortecx.step(effect=True)
def send(name):
    return kortecx.current().deps.do(name)


@kortecx.workflow
def flow():
    outside = kortecx.current().deps
    for step, name in [(think, "plan"), (send, "mail"), (think, "check"), (send, "invoice")]:
        outside.returned[name] = step(name)
        outside.cut()
    return outside.returned


def power_cuts(tmp_path, durability):
    """For each moment: the store that comes back, and what had executed, returned and shown."""
    folder, cuts = tmp_path / "store", []
    open_backend(folder).close()
    with kortecx.open(folder, durability=durability) as store:
        store.backend.db.write(lambda tx: None)
        disk = Disk(store.backend, folder)

        def cut():
            after = disk.after_power_cut(tmp_path / f"cut-{len(cuts)}")
            cuts.append((after, [*outside.executed], {**outside.returned}, store.journal.head()))

        outside = Outside(cut)
        run = store.run(flow, deps=outside)
        assert run.status == "finished"
        cut()
    return run.id, cuts


def held(store, run_id):
    steps = store.state(run_id).steps.values()
    return {store.load(s.proposed.input)["name"]: store.load(s.result) for s in steps if s.result}


def test_power_cut_loses_no_returned_result_and_repeats_no_effect(tmp_path):
    run_id, cuts = power_cuts(tmp_path, "full")
    for backend, executed, returned, _ in cuts:
        with kortecx.open(backend, app=flow) as store:
            assert held(store, run_id) == returned
            again = Outside()
            run = store.resume(run_id, deps=again)
            if run.status == "paused":
                assert run.state.paused.reason == "in_doubt"
                happened = len(executed) > len(returned)
                store.settle(run_id, run.state.paused.step, happened=happened)
                run = store.resume(run_id, deps=again)
            assert returned.items() <= run.result().items()
            assert not returned.keys() & again.executed
            assert [n for n in executed + again.executed if n in ("mail", "invoice")] == [
                "mail",
                "invoice",
            ]
            assert verify(backend).ok


def test_process_durability_does_lose_returned_results(tmp_path):
    run_id, cuts = power_cuts(tmp_path, "process")
    lost = []
    for backend, _, returned, _ in cuts:
        with kortecx.open(backend) as store:
            lost.append(held(store, run_id) != returned)
    assert any(lost)


@pytest.mark.parametrize("durability", ["full", "process"])
def test_seq_that_a_reader_saw_is_not_used_again(tmp_path, durability):
    _, cuts = power_cuts(tmp_path, durability)
    unflushed = 0
    for backend, _, _, seen in cuts:
        with kortecx.open(backend) as store:
            unflushed += store.journal.head() < seen
            run = store.run(flow, deps=Outside())
            assert store.journal.read(run_id=run.id)[0].seq > seen
            assert verify(backend).ok
    assert unflushed
