"""What holds for one agent whether Pydantic AI, the Agents SDK or a bare client drives it."""

import importlib
import io

import httpx2
import pytest

import kortecx
from kortecx.errors import ReplayDiverged
from kortecx.facts import ToolUsed
from kortecx.formats import export_otlp, export_run, import_runs
from kortecx.integrations.http import AsyncKortecxTransport
from tests.integrations.apps import provider
from tests.support.written import files_with

FRAMEWORKS = ["pydantic_ai", "openai_agents"]
ONCE = ["look up A", "look up B", "model 0", "model 1", "model 2", "refund 20"]

only_frameworks = pytest.mark.parametrize("app", FRAMEWORKS, indirect=True)
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture(params=[*FRAMEWORKS, "http"])
def app(request, world):
    return importlib.import_module(f"tests.integrations.apps.on_{request.param}")


def killed_at(what, app, disk, world, **args):
    world.killed_at(
        what,
        f"import kortecx, {app.__name__} as app\n"
        f"kortecx.open({disk.location!r}).run(app.support, {args!r}, key='k')",
    )


def pending(store, kind):
    (waiting,) = store.journal.pending(kind)
    return waiting


def totals(state):
    usage = state.usage
    return usage.calls, usage.input_tokens, usage.cached_tokens, usage.output_tokens


THREE_CALLS = (3, 3 * 130_213, 3 * 128_955, 21)


@streamed_or_not
def test_run_has_its_usage_and_replays_offline(app, disk, world, stream, tmp_path):
    run = disk.run(app.support, {"message": "Refund 20", "stream": stream})
    assert run.result() == "Done: refunded 20"
    assert totals(run.state) == THREE_CALLS
    assert disk.replay(run.id).result() == "Done: refunded 20"
    assert sorted(world.happened()) == ONCE
    assert files_with("Refund 20", tmp_path / "store")
    assert not files_with(world.KEY, tmp_path / "store")


def test_three_kills_repeat_only_the_calls_in_flight(app, disk, world):
    args = {"message": "Refund 20", "stream": True}
    for turn in range(3):
        killed_at(f"model {turn}", app, disk, world, **args)
    run = disk.run(app.support, args, key="k")
    assert run.result() == "Done: refunded 20"
    assert sorted(world.happened()) == sorted([*ONCE, "model 0", "model 1", "model 2"])
    assert totals(run.state) == THREE_CALLS
    assert disk.replay(run.id).result() == run.result()
    for export in (export_run, export_otlp):
        with kortecx.open(":memory:") as other:
            for _ in range(2):
                import_runs(other.backend, io.BytesIO(b"".join(export(disk.backend, run.id))))
            assert totals(other.state(run.id)) == THREE_CALLS


def test_tool_killed_in_its_effect_is_held_in_doubt(app, disk, world):
    killed_at("refund 20", app, disk, world, message="Refund 20")
    run = disk.run(app.support, {"message": "Refund 20"}, key="k")
    assert (run.status, run.state.paused.reason) == ("paused", "in_doubt")
    disk.settle(run.id, pending(disk, "effect").step, happened=True, result="paid by hand")
    assert disk.resume(run.id).result() == "Done: paid by hand"
    assert sorted(world.happened()) == ONCE


@streamed_or_not
def test_tool_waits_for_its_approval(app, disk, world, stream):
    run = disk.run(app.support, {"message": "Refund 500", "stream": stream})
    assert (run.status, run.state.paused.reason) == ("paused", "approval")
    assert disk.resume(run.id).status == "paused"
    assert "refund 500" not in world.happened()
    disk.approve(pending(disk, "approval").approval_id)
    assert disk.resume(run.id).result() == "Done: refunded 500"
    assert disk.replay(run.id).result() == "Done: refunded 500"
    assert sorted(world.happened()) == [*ONCE[:-1], "refund 500"]


def test_rejected_tool_does_not_fire(app, disk, world):
    run = disk.run(app.support, {"message": "Refund 500"})
    disk.reject(pending(disk, "approval").approval_id)
    ended = disk.resume(run.id)
    if "http" in app.__name__:  # There the loop is the program's own, and lets `Rejected` out.
        assert ended.status == "failed"
    else:
        assert "rejected refund" in ended.result()
    assert disk.replay(run.id).status == ended.status
    assert "refund 500" not in world.happened()


def test_changed_prompt_diverges_without_a_request(app, disk, world, monkeypatch):
    run = disk.run(app.support, {"message": "Refund 20", "stream": True})
    monkeypatch.setattr(app, "INSTRUCTIONS", "Be thorough.")
    with pytest.raises(ReplayDiverged, match="Be thorough"):
        disk.replay(run.id)
    assert sorted(world.happened()) == ONCE


def test_rerun_executes_a_changed_tool_and_serves_the_effect(app, disk, world, monkeypatch):
    run = disk.run(app.support, {"message": "Refund 20"})
    assert disk.rerun(run.id).id == run.id

    def look_up(order: str) -> str:
        """Find an order."""
        world.happen("new look up")
        return f"{order} was found"

    monkeypatch.setattr(world, "look_up", look_up)
    assert disk.rerun(run.id).result() == "Done: refunded 20"
    assert world.happened()[len(ONCE) :] == ["new look up", "new look up", "model 1", "model 2"]


@only_frameworks
@streamed_or_not
def test_transport_under_a_framework_counts_nothing_twice(app, disk, stream):
    @kortecx.workflow
    async def both():
        transport = AsyncKortecxTransport(httpx2.MockTransport(provider.clerk))
        return await app.answer("Refund 20", stream, transport)

    assert totals(disk.run(both).state) == THREE_CALLS


@only_frameworks
@streamed_or_not
@pytest.mark.anyio
async def test_one_line_records_without_a_workflow(app, disk, world, stream, monkeypatch):
    monkeypatch.setattr(world, "refund", world.refund.fn)
    assert await app.answer("Refund 20", stream) == "Done: refunded 20"
    assert disk.journal.head() == 0
    assert await app.answer("Refund 20", stream, store=disk) == "Done: refunded 20"
    entries = disk.journal.read()
    run = disk.get(entries[0].run_id)
    assert (run.state.name, run.result()) == ("clerk", "Done: refunded 20")
    assert totals(run.state) == THREE_CALLS
    assert [step.name.partition(".")[2][:5] for step in run.state.steps.values()] == [
        *("model", "look_", "look_", "model", "refun", "model")
    ]
    tools = [entry.fact.tool for entry in entries if isinstance(entry.fact, ToolUsed)]
    assert tools == ["look_up", "look_up", "refund"]


@only_frameworks
def test_refused_key_is_not_kept_in_the_error(app, disk, world, tmp_path):
    def refuse(request):
        return httpx2.Response(401, json={"error": {"message": f"Bad key {world.KEY}"}})

    @kortecx.workflow
    async def refused():
        try:
            return await app.answer("Refund 20", transport=httpx2.MockTransport(refuse))
        except Exception as error:
            return [type(error).__name__, error.status_code]

    run = disk.run(refused)
    assert run.result()[1] == 401
    assert disk.replay(run.id).result() == run.result()
    assert files_with("Bad key", tmp_path / "store")
    assert not files_with(world.KEY, tmp_path / "store")


@only_frameworks
@streamed_or_not
def test_prompt_edit_strands_no_approved_run(app, disk, world, stream, monkeypatch):
    run = disk.run(app.support, {"message": "Refund 500", "stream": stream})
    monkeypatch.setattr(app, "INSTRUCTIONS", "Be thorough.")
    disk.approve(pending(disk, "approval").approval_id)
    assert disk.resume(run.id).result() == disk.replay(run.id).result() == "Done: refunded 500"
    assert sorted(world.happened()) == [*ONCE[:-1], "refund 500"]


@only_frameworks
def test_rerun_after_a_prompt_edit_asks_again_and_reuses_tools(app, disk, world, monkeypatch):
    run = disk.run(app.support, {"message": "Refund 20"})
    monkeypatch.setattr(app, "INSTRUCTIONS", "Be thorough.")
    call = provider.call
    monkeypatch.setattr(provider, "call", lambda id, *a, **k: call(f"other-{id}", *a, **k))
    rerun = disk.rerun(run.id)
    assert rerun.result() == "Done: refunded 20"
    assert world.happened()[len(ONCE) :] == ["model 0", "model 1", "model 2"]
    assert "instructions" in next(iter(rerun.state.steps.values())).proposed.why
