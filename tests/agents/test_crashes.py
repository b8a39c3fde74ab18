"""The loop in processes that are killed with SIGKILL."""

import io
import signal

import kortecx
from kortecx import KxClient, formats
from tests.support.processes import python

AGENT = """
    import os, signal, sys
    import kortecx
    from kortecx.agents import Reply, ToolCall, react

    location, dies_at, max_turns, max_tool_calls, description = sys.argv[1:]

    def reached(point):
        print(point)
        if point == dies_at:
            os.kill(os.getpid(), signal.SIGKILL)

    def model(messages, tools):
        turn = len(messages) // 2 + 1
        kortecx.current().usage(model="m", input_tokens=100 * turn, output_tokens=turn)
        reached(f"think-{turn}")
        return Reply(calls=[ToolCall("look", {"at": turn})])

    def look(at: int) -> int:
        reached(f"look-{at}")
        return at

    look.__doc__ = description

    @kortecx.workflow
    def agent():
        caps = {"max_turns": int(max_turns), "max_tool_calls": int(max_tool_calls)}
        return react(model, "go", [look], **caps).answer

    with kortecx.open(location, lease_s=5) as store:
        store.run(agent, key="one")
"""


def life(location, dies_at=None, caps=(5, 3), description="Look."):
    """The points that one process reached."""
    with python(AGENT, location, dies_at, *caps, description) as process:
        points = process.communicate()[0].split()
    assert process.returncode == (-signal.SIGKILL if dies_at else 0)
    return points


def trail(kx):
    turns = kx.react.list("latest").turns
    return [(t.turn, t.branch, t.max_turns, t.max_tool_calls) for t in reversed(turns)]


def test_three_crashes_neither_refill_the_budget_nor_skew_the_totals(location):
    points = [p for at in ("think-2", "look-2", "think-4", None) for p in life(location, at)]
    # Only the step that was in flight runs again, and nothing past either cap runs at all.
    assert " ".join(points) == (
        "think-1 look-1 think-2 think-2 look-2 look-2 think-3 look-3 think-4 think-4 think-5"
    )
    turns = [int(point[6:]) for point in points if point.startswith("think")]
    reported = (len(turns), 100 * sum(turns), sum(turns))
    with kortecx.open(location) as store, kortecx.open(":memory:") as other:
        kx = KxClient(store)
        wanted = ["tool", "tool", "tool", "rejected", "dead_lettered"]
        assert trail(kx) == [(n, branch, 5, 3) for n, branch in enumerate(wanted, 1)]
        for _ in range(2):
            formats.import_runs(other.backend, io.BytesIO(kx.runs.export("latest")))
        for client in (kx, KxClient(other)):
            [row] = [row for row in client.telemetry.summary().rows if row.model_id == "m"]
            assert (row.count, row.total_input_tokens, row.total_output_tokens) == reported


def test_a_deploy_between_crash_and_resume_does_not_change_the_budget(tmp_path):
    life(tmp_path, "think-2", caps=(3, 1))
    with KxClient(str(tmp_path)) as kx:
        assert trail(kx) == [(1, "tool", 3, 1), (2, "pending", 3, 1)]
        assert life(tmp_path, caps=(50, 50), description="Look hard.") == ["think-2", "think-3"]
        assert trail(kx)[1:] == [(2, "rejected", 3, 1), (3, "dead_lettered", 3, 1)]
