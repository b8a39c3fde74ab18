import math
from datetime import date

import pytest

from kortecx import errors
from kortecx.client import Delta
from kortecx.facts import Limits
from kortecx.values import from_json
from tests.support.gateway import eventually


def test_run_is_rerun_with_a_change_and_replayed(kx):
    first = kx.runs.run("essay", {"topic": "tides"}, key="k")
    assert (first.status, first.result) == ("finished", "2 lines from notes on tides")
    assert (first.executed, first.reused) == (2, 0)
    assert kx.runs.run("essay", {"topic": "tides"}, key="k").instance_id == first.instance_id
    with pytest.raises(errors.Conflict):
        kx.runs.run("essay", {"topic": "waves"}, key="k")

    second = kx.runs.rerun(first.instance_id, {"count": 3})
    assert (second.result, second.executed, second.reused) == ("3 lines from notes on tides", 1, 1)
    assert kx.runs.get(second.instance_id).source_run == first.instance_id
    assert kx.runs.rerun(first.instance_id).executed == 0
    assert kx.runs.rerun(first.instance_id, redo=["look_up"]).executed == 1

    head = kx.store.health().head_seq
    assert kx.runs.replay(first.instance_id).result == first.result
    assert kx.store.health().head_seq == head


def test_failed_run_is_an_outcome_and_an_alert(kx):
    kx.runs.run("essay", {"topic": "tides"})
    failed = kx.runs.run("essay", {"topic": "nothing"})
    assert (failed.status, failed.result) == ("failed", None)
    assert (failed.error.error_type, failed.error.step_name) == ("LookupError", "look_up")

    [alert] = kx.alerts.list().alerts
    assert (alert.instance_id, alert.error) == (failed.instance_id, "no such entry")
    assert kx.alerts.list(instance_id=failed.instance_id).alerts == [alert]
    assert kx.alerts.list(before_seq=alert.seq).alerts == []
    assert kx.runs.projection(failed.instance_id, at_seq=alert.seq).status == "failed"


def test_listener_gets_each_event_in_order_with_the_deltas(kx):
    heard = []
    outcome = kx.runs.run("essay", {"topic": "tides"}, on_event=heard.append)
    deltas = [(item.kind, item.text) for item in heard if isinstance(item, Delta)]
    assert deltas == [("narration", "Reading the notes."), ("token", "one "), ("token", "two")]
    events = [item for item in heard if not isinstance(item, Delta)]
    assert events == kx.events.list(outcome.instance_id).events
    with pytest.raises(errors.NotFound, match="essay"):
        kx.runs.run("esssay", on_event=heard.append)


def test_listener_hears_an_async_workflow(kx):
    heard = []
    assert kx.runs.run("tune", {"note": "la"}, on_event=heard.append).result == "la"
    assert [item.text for item in heard if isinstance(item, Delta)] == ["la"]


def test_queued_run_waits_for_a_worker(kx, store):
    queued = kx.runs.start("essay", {"topic": "tides"}, tags=["night"])
    assert queued.status == "queued"
    assert kx.runs.wait(queued.instance_id, timeout_s=0.05).status == "queued"
    with store.worker():
        heard = []
        done = kx.runs.wait(queued.instance_id, on_event=heard.append)
        assert (done.status, done.executed) == ("finished", 2)
        assert (heard[0].kind, heard[-1].kind) == ("run_registered", "run_ended")
        again = kx.runs.rerun(queued.instance_id, {"count": 5}, wait=False)
        assert kx.runs.wait(again.instance_id).result == "5 lines from notes on tides"


def test_run_outlasts_its_timeout_and_can_be_cancelled(kx, tmp_path):
    gate = tmp_path / "gate"
    going, joined = (
        kx.runs.run("gated", {"gate": str(gate)}, key="k", timeout_s=0.05) for _ in range(2)
    )
    assert (going.status, joined) == ("running", going)
    [step] = eventually(lambda: kx.runs.projection(going.instance_id).motes)
    assert (step.name, step.state) == ("hold", "running")

    kx.runs.cancel(going.instance_id)
    gate.touch()
    assert kx.runs.wait(going.instance_id).status == "cancelled"
    assert [step.name for step in kx.runs.projection(going.instance_id).motes] == ["hold"]


def test_run_paused_at_a_limit_resumes_with_a_higher_one(kx):
    paused = kx.runs.run("helper", {"message": "tides"}, limits=Limits(tokens=10))
    assert (paused.status, paused.pause.reason) == ("paused", "limit")
    assert kx.runs.resume(paused.instance_id, limits=Limits(tokens=1000)).status == "finished"


def test_values_that_json_lacks_go_in_and_come_back(kx):
    value = ["\x00", "\udc00", math.nan, math.inf, -0.0, 2**70, b"\xff", (1, 2), date(2020, 1, 2)]
    outcome = kx.runs.run("echo", {"value": value})
    assert repr(from_json(outcome.result)) == repr(value)
    assert repr(from_json(kx.runs.get(outcome.instance_id).args)) == repr({"value": value})


def test_agent_answers_with_usage_proposals_and_chain_links(kx):
    assert "essay" not in [agent.name for agent in kx.agents.list().agents]
    answer = kx.agents.run("helper", "tides")
    assert (answer.status, answer.answer) == ("finished", "1 lines from notes on tides")
    assert (answer.usage.input_tokens, answer.usage.output_tokens) == (100, 10)
    assert len(answer.models) == 1
    assert [write.operation for write in answer.proposed_writes] == ["file_ticket"]
    assert [(link.agent, link.status) for link in answer.chain_links] == [
        ("proofreader", "success"),
        ("escalation", "skipped"),
    ]

    later = kx.agents.run("helper", "waves", session_id=answer.session_id)
    assert kx.agents.run("helper", "sand").session_id != answer.session_id
    in_session = kx.runs.list(session=answer.session_id).runs
    assert [run.instance_id for run in in_session] == [later.instance_id, answer.instance_id]
    with pytest.raises(errors.NotFound, match="helper"):
        kx.agents.run("essay", "not an agent")


def test_workflows_are_listed_with_their_parameters(kx):
    [essay] = [flow for flow in kx.workflows.list().workflows if flow.name == "essay"]
    assert (essay.doc, essay.is_agent) == ("Write a few lines.", False)
    assert [(p.name, p.type, p.required, p.default) for p in essay.parameters] == [
        ("topic", "str", True, None),
        ("count", "int", False, 2),
    ]


def test_bad_arguments_are_refused_by_name_and_store_nothing(kx):
    for args, named in [
        ({}, "topic"),
        ({"topic": "tides", "count": "many"}, "count"),
        ({"topic": "tides", "colour": 1}, "colour"),
        ({"topic": object()}, "topic"),
        (["tides"], "args"),
    ]:
        with pytest.raises(errors.InvalidInput, match=named):
            kx.runs.run("essay", args)
    assert kx.store.health().head_seq == 0


def test_a_message_sent_twice_with_one_key_starts_one_run(kx):
    first, second = (kx.agents.run("proofreader", "hello", key="k1") for _ in range(2))
    assert first == second
    assert len(kx.runs.list(name="proofreader").runs) == 1


@pytest.mark.parametrize("wait", [True, False])
def test_a_rerun_sent_twice_with_one_key_starts_one_run(kx, store, wait):
    source = store.run("essay", {"topic": "tides"}, tags=["nightly"])
    first, second = (
        kx.runs.rerun(source.id, {"count": 3}, key="k1", tags=["trial"], wait=wait)
        for _ in range(2)
    )
    [rerun] = kx.runs.list(source_run=source.id).runs
    assert first.instance_id == second.instance_id == rerun.instance_id
    assert rerun.tags == ["nightly", "trial"]


def test_a_key_gives_no_other_rerun_than_the_one_that_it_was_sent_with(kx, store):
    source, other = (store.run("essay", {"topic": "tides"}) for _ in range(2))
    kx.runs.rerun(source.id, {"count": 3}, key="k1")
    with pytest.raises(errors.Conflict, match="other arguments"):
        kx.runs.rerun(source.id, {"count": 4}, key="k1")
    with pytest.raises(errors.Conflict, match="not this re-run"):
        kx.runs.rerun(source.id, {"count": 3}, key="k1", redo=["draft"])
    with pytest.raises(errors.Conflict, match="not this re-run"):
        kx.runs.rerun(other.id, {"count": 3}, key="k1")
