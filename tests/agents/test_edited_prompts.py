"""A resume is served the turns that it paid for. A re-run and a replay see the edit."""

import asyncio

import pytest

import kortecx
from kortecx.agents import Reply, ToolCall, areact, react
from kortecx.errors import ReplayDiverged, WorkflowError
from tests.runtime.reading import waiting

done = []


@pytest.fixture(autouse=True)
def _nothing_done():
    done.clear()


@kortecx.step(effect=True, approval=True)
def refund(cents: int) -> str:
    done.append("refund")
    return "refunded"


def track(parcel: str) -> str:
    return "in transit"


def told(instructions):
    return [{"role": "system", "content": instructions}, {"role": "user", "content": "Help."}]


def model(messages, tools):
    """It names a tool that does not exist, then asks for a refund, and then answers."""
    instructions = messages[0]["content"]
    done.append(instructions)
    turn = sum(message["role"] == "assistant" for message in messages)
    calls = [ToolCall("cancel"), ToolCall("refund", {"cents": 5})][turn : turn + 1]
    return Reply(instructions, calls)


def support(instructions, tools=(refund,)):
    return kortecx.workflow(lambda: react(model, told(instructions), tools).answer, name="flow")


def under(store, flow):
    return kortecx.open(store.backend, app=[flow])


def approved(store, flow):
    run = store.run(flow)
    store.approve(waiting(store)[0].approval_id, answer="yes")
    return run.id


@pytest.mark.parametrize("rules", [1, 2])
@pytest.mark.parametrize(("prompt", "tools"), [("new", [refund]), ("old", [refund, track])])
def test_a_resume_is_served_its_turns(store, monkeypatch, rules, prompt, tools):
    monkeypatch.setattr(kortecx.facts, "RULES", rules)
    run_id = approved(store, support("old"))
    new = under(store, support(prompt, tools))
    assert new.check()[0].verdict == "goes_on"
    assert new.resume(run_id).result() == prompt
    assert done == ["old", "old", "refund", prompt]
    assert new.replay(run_id).result() == prompt


def test_a_replay_reports_the_edit_even_of_a_run_that_was_resumed(store):
    run_id = approved(store, support("old"))
    store.resume(run_id)
    with pytest.raises(ReplayDiverged, match="calls think differently"):
        under(store, support("new")).replay(run_id)


def test_a_rerun_executes_the_turns_that_a_resume_was_served(store):
    run_id = approved(store, support("old"))
    new = under(store, support("new"))
    new.resume(run_id)
    done.clear()
    new.rerun(run_id)
    assert done[:2] == ["new", "new"]
    assert "refund" not in done


def echo(messages, tools):
    done.append(messages[0]["content"])
    return messages[0]["content"]


def panel(*voices):
    def flow():
        answers = {voice: react(echo, told(voice)).answer for voice in voices}
        kortecx.ask("Go on?")
        return answers

    return kortecx.workflow(flow, name="flow")


def test_loops_that_differ_only_in_their_instructions_keep_their_own_turns(store):
    run_id = approved(store, panel("kind", "stern", "brief"))
    resumed = under(store, panel("brief", "kinder", "stern")).resume(run_id)
    assert resumed.result() == {"brief": "brief", "kinder": "kind", "stern": "stern"}
    assert done == ["kind", "stern", "brief"]


def test_a_loop_inserted_ahead_of_its_like_is_refused(store):
    run_id = approved(store, panel("kind"))
    with pytest.raises(WorkflowError, match="name="):
        under(store, panel("stern", "kind")).resume(run_id)


def test_a_branch_is_served_only_its_own_turn(store):
    async def second_opinion():
        return await areact(echo, told("kind"))

    def asking(voice, *others):
        async def flow():
            loops = [*(other() for other in others), areact(echo, told(voice))]
            outcomes = await asyncio.gather(*loops)
            await kortecx.aask("Go on?")
            return [outcome.answer for outcome in outcomes]

        return kortecx.workflow(flow, name="flow")

    run_id = approved(store, asking("stern"))
    resumed = under(store, asking("sterner", second_opinion)).resume(run_id)
    assert resumed.result() == ["kind", "stern"]


def test_a_model_that_needs_approval_is_asked_about_its_messages_alone(store):
    careful = kortecx.step(echo, approval=lambda messages: len(messages) > 2)
    run = store.run(kortecx.workflow(lambda: react(careful, told("kind")).answer, name="flow"))
    assert run.result() == "kind"
