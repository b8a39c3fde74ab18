import anyio
import pytest

import kortecx
from kortecx import KxClient
from kortecx.agents import Ranking, arerank, rerank


def ranked(store, model, candidates="abc"):
    @kortecx.workflow
    def flow():
        return rerank(model, "query", candidates, model_id="m1").items

    run = store.run(flow)
    return run, KxClient(store).rerank.list(run.id).turns


@pytest.mark.parametrize("reply", [[2, 0, 1], (2, 0, 1), " [2, 0, 1]\n"])
def test_a_permutation_is_applied_and_recorded(store, reply):
    run, [turn] = ranked(store, lambda query, candidates: reply)
    assert run.result() == ["c", "a", "b"]
    assert (turn.outcome, turn.permutation, turn.model_id) == ("reranked", [2, 0, 1], "m1")
    assert turn.rerank_mote_id in run.state.steps
    assert store.replay(run.id).result() == run.result()


@pytest.mark.parametrize(
    "reply",
    [
        *(
            [2, 0],
            [2, 0, 1, 3],
            [2, 2, 0],
            [3, 1, 2],
            [-1, 0, 1],
            [2.0, 0.0, 1.0],
            [2, False, True],
        ),
        *(
            {2: 0, 0: 1, 1: 2},
            {0, 1, 2},
            None,
            "c, a, b",
            '["2", "0", "1"]',
            "[" * 100_000,
            object(),
        ),
    ],
    ids=lambda reply: type(reply).__name__,
)
def test_anything_else_fails_closed(store, reply):
    run, [turn] = ranked(store, lambda query, candidates: reply)
    assert run.result() == ["a", "b", "c"]
    assert (turn.outcome, turn.permutation, turn.candidate_count) == ("failed_closed", [], 3)


def test_scores_are_never_stored(store):
    run, _ = ranked(store, lambda query, candidates: [0.918273, 0.5, 0.1])
    assert b".918273" not in KxClient(store).runs.export(run.id)


def test_a_failing_model_fails_closed_and_keeps_its_error(store):
    run, [turn] = ranked(store, lambda query, candidates: 1 / 0)
    assert (run.result(), turn.outcome) == (["a", "b", "c"], "failed_closed")
    assert run.state.steps[turn.rerank_mote_id].failure.error_type == "ZeroDivisionError"


def test_it_is_pending_while_the_model_works(store):
    def model(query, candidates):
        [turn] = KxClient(store).rerank.list("latest").turns
        return [1, 0] if turn.outcome == "pending" else None

    assert ranked(store, model, "ab")[0].result() == ["b", "a"]


def test_no_candidates_need_no_model(store):
    run, turns = ranked(store, lambda query, candidates: [], [])
    assert (run.result(), turns, run.executed) == ([], [], 0)


def test_an_async_model_is_awaited(store):
    async def model(query, candidates):
        return [1, 0]

    @kortecx.workflow
    async def flow() -> Ranking[str]:
        return await arerank(model, "query", "ab")

    assert anyio.run(store.arun, flow).result() == Ranking(["b", "a"], [1, 0])
    assert KxClient(store).rerank.list("latest").turns[0].model_id == "model"
