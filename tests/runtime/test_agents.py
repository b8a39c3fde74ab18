import asyncio

import pytest

import kortecx
from kortecx import agent, step, views, workflow
from kortecx.errors import InvalidInput
from kortecx.storage.protocols import RunQuery
from tests.runtime.reading import approve_all, named


def links(store, run):
    found = views.chain_links(store.journal.read(run_id=run.id), store.load)
    return [(link.agent, link.depth, link.reason or link.status) for link in found]


@agent
def archive(message):
    return "archived"


@agent(then=[archive])
def broken(message):
    raise OSError("down")


@agent(then=["triage"])
async def escalate(message):
    await asyncio.sleep(0)
    return f"escalated {message}"


@agent(then=[archive])
def survey(message):
    return "surveyed"


@agent(then=[(escalate, lambda a: "urgent" in a), (survey, lambda a: "calm" in a), broken])
def triage(message):
    return message.lower()


def test_every_link_is_recorded_with_what_became_of_it(store):
    run = store.run(triage, {"message": "URGENT"})
    assert run.result() == store.replay(run.id).result() == "urgent"
    assert links(store, run) == [
        ("escalate", 1, "success"),
        ("triage", 2, "cycle"),
        ("survey", 1, "condition_false"),
        ("archive", 2, "cut_before"),
        ("broken", 1, "error"),
        ("archive", 2, "cut_before"),
    ]
    assert store.load(named(run, "escalate")[0].result) == "escalated urgent"


def test_a_chain_stops_at_its_maximum_depth_and_links_nest(memory):
    last = archive
    for n in range(3):
        last = agent(
            lambda message: message, name=f"a{n}", then=[last], max_depth=5 if n < 2 else 2
        )
    run = memory.run(last, {"message": "m"})
    assert links(memory, run) == [
        ("a1", 1, "success"),
        ("a0", 2, "success"),
        ("archive", 3, "max_depth"),
    ]
    assert named(run, "a0")[0].parent == named(run, "a1")[0].id


def test_a_pause_inside_a_link_repeats_no_link(memory):
    careful = agent(lambda message: step(lambda: 1, name="g", approval=True)(), name="careful")
    run = memory.run(agent(lambda message: "a", then=[archive, careful]), {"message": "m"})
    assert run.status == "paused"
    approve_all(memory)
    assert links(memory, memory.resume(run.id)) == [
        ("archive", 1, "success"),
        ("careful", 1, "success"),
    ]


def test_a_workflow_called_in_a_run_nests_as_its_child(memory):
    leaf = step(lambda n: n + 1, name="leaf")
    child = workflow(lambda n: leaf(n), name="child")
    run = memory.run(workflow(lambda: child(1) + child(2)))
    assert (run.result(), run.executed) == (5, 2)
    assert [s.parent for s in named(run, "leaf")] == [s.id for s in named(run, "child")]


def test_an_agent_must_take_a_message_and_lead_to_agents():
    with pytest.raises(InvalidInput, match="message"):
        agent(lambda text: text)
    with pytest.raises(InvalidInput, match="lists agents"):
        agent(lambda message: message, then=[len])


def test_a_session_gives_its_earlier_messages_to_the_next_run(store):
    @agent
    async def chat(message: str, pad: int = 0):
        return f"{message} after {[m['content'][0] for m in await kortecx.ahistory(2)]}"

    def say(message, session="s"):
        return store.run(chat, {"message": message}, session=session, tags=["chat"])

    say("a")
    say("x", "other")
    second = say("b")
    assert second.result() == "b after ['a', 'a']"
    say("c")
    assert store.rerun(second.id, {"message": "z"}).result() == "z after ['a', 'a']"
    assert say("d").result() == "d after ['b', 'b', 'c', 'c']"
    assert say("e", None).result() == "e after []"
    assert len(store.journal.runs(RunQuery(session="s", tag="chat"))) == 5
