import pytest

from kortecx import facts, views
from kortecx.fold import fold
from tests.support.given import Given


def test_projection_has_states_results_and_edges():
    run = Given()
    search = run.step("search", nd_class="read")
    draft = run.step("draft", uses=(search,))
    run.start("publish", after=draft)

    graph = views.projection(run.entries, live=True)

    assert [(m.name, m.state, m.nd_class, m.committed_seq) for m in graph.motes] == [
        ("search", "committed", "read", 3),
        ("draft", "committed", "nondet", 5),
        ("publish", "running", "nondet", None),
    ]
    assert [m.parents for m in graph.motes] == [
        [],
        [views.Edge(search, "data")],
        [views.Edge(draft, "control")],
    ]
    assert graph.motes[0].result_ref == run.value("done").ref
    assert graph.digest == fold(run.entries).digest


def test_a_dead_run_is_interrupted_now_but_was_running_earlier():
    run = Given()
    run.step("one")
    run.start("two")

    now = views.projection(run.entries, live=False)
    then = views.projection(run.entries, at_seq=2, live=False)

    assert (now.status, now.motes[-1].state) == ("interrupted", "interrupted")
    assert (then.status, then.current_seq) == ("running", 2)
    assert [m.state for m in then.motes] == ["running"]


def test_a_moment_before_the_run_began_is_empty():
    graph = views.projection(Given().entries, at_seq=0)
    assert (graph.instance_id, graph.current_seq, graph.motes) == ("a" * 32, 0, [])


def test_queued_and_released_runs_need_no_liveness():
    released = Given()
    released.add(facts.RunInterrupted())
    assert views.projection(Given(queued=True).entries, live=False).status == "queued"
    assert views.projection(released.entries).status == "interrupted"


@pytest.mark.parametrize(("idempotent", "state"), [(False, "in_doubt"), (True, "interrupted")])
def test_an_effect_in_flight_when_its_owner_died(idempotent, state):
    run = Given()
    run.add(facts.EffectStaged(run.start("send", nd_class="effect"), "key", idempotent))
    assert views.projection(run.entries, live=False).motes[0].state == state


def test_a_rerun_says_what_was_reused_and_why_the_rest_ran():
    run = Given(source_run="b" * 32)
    run.add(facts.Reused(run.start("search"), run.value([]), "b" * 32))
    run.step("draft", why="its code changed")
    assert [(m.reused_from, m.why) for m in views.projection(run.entries).motes] == [
        ("b" * 32, None),
        (None, "its code changed"),
    ]


def test_an_event_spells_out_pointers_and_keeps_unknown_kinds():
    run = Given()
    step = run.step("draft")
    run.add(facts.Unknown("from_the_future", b"{}"))

    events = [views.event(entry) for entry in run.entries]

    assert [(e.seq, e.kind, e.name, e.mote_id) for e in events] == [
        (1, "run_registered", "job", None),
        (2, "proposed", "draft", step),
        (3, "committed", None, step),
        (4, "from_the_future", None, None),
    ]
    assert events[2].data == {"result_ref": run.value("done").ref, "result_encoding": "json"}


def test_last_keeps_the_newest_steps_and_counts_them_all():
    run = Given()
    for name in "abc":
        run.step(name)
    for last, names in ((2, ["b", "c"]), (0, []), (9, ["a", "b", "c"])):
        graph = views.projection(run.entries, last=last)
        assert ([mote.name for mote in graph.motes], graph.mote_count) == (names, 3)


def test_a_kickback_joins_its_sender_the_work_sent_back_and_the_work_done_again():
    run = Given()
    first = run.step("write")
    judge = run.step("judge")
    sent = run.add(facts.KickedBack("judge", "write"))
    second = run.step("write")

    def joined(at_seq):
        kickbacks = views.projection(run.entries, at_seq=at_seq).kickbacks
        return [(each.sender_id, each.returned_id, each.redone_id) for each in kickbacks]

    assert joined(sent - 1) == []
    assert joined(sent) == [(judge, first, None)]
    assert joined(None) == [(judge, first, second)]


def test_a_step_that_nobody_waits_for_any_more_reads_abandoned():
    run = Given()
    run.add(facts.Abandoned(run.start("slow")))
    run.finish()
    assert views.projection(run.entries).motes[0].state == "abandoned"
    assert "### Run 1: abandoned" in views.render_record(run.entries)
