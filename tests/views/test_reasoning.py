from kortecx import facts, views
from tests.support.given import Given

CHAIN, OTHER = "c" * 64, "d" * 64


def turn(run, number, branch, *tools, chain=CHAIN):
    step = facts.derive_id(chain, number)
    run.add(facts.TurnTaken(step, chain, number, "pending", (), 8, 3))
    if branch != "pending":
        run.add(facts.TurnTaken(step, chain, number, branch, tools, 8, 3))


def test_each_turn_is_one_row_on_the_branch_where_it_settled():
    run = Given()
    turn(run, 0, "tool", "search", "fetch")
    turn(run, 1, "rejected", "shell")
    turn(run, 0, "pending", chain=OTHER)
    assert [(t.turn, t.branch, t.tool_id) for t in views.react_turns(run.entries)] == [
        (0, "pending", None),
        (1, "rejected", None),
        (0, "tool", "search"),
    ]
    assert len(views.react_turns(run.entries, chain=CHAIN)) == 2


def test_a_rerank_shows_its_permutation_only_once_enforced():
    run = Given()
    run.add(
        facts.Reranked(CHAIN, "pending", 3), facts.Reranked(CHAIN, "reranked", 3, "m", (2, 0, 1))
    )
    run.add(facts.Reranked(OTHER, "failed_closed", 2, "m", (0, 0)))
    assert [(t.outcome, t.permutation) for t in views.rerank_turns(run.entries)] == [
        ("failed_closed", []),
        ("reranked", [2, 0, 1]),
    ]


def test_score_counts_turns_tools_and_budget():
    run = Given()
    turn(run, 0, "tool", "search", "fetch")
    turn(run, 1, "rejected", "shell")
    turn(run, 2, "answer")
    run.finish()
    score = views.score(run.entries)
    assert (score.terminal, score.reached_answer) == (True, True)
    assert (score.turns_used, score.tool_calls_used, score.rejections) == (3, 2, 1)
    assert (score.turn_budget_used_per_mille, score.tool_budget_used_per_mille) == (375, 666)


def test_a_dead_lettered_loop_reached_no_answer_even_if_the_run_went_on():
    run = Given()
    turn(run, 0, "dead_lettered")
    assert not views.score(run.entries).terminal
    run.finish()
    assert not views.score(run.entries).reached_answer


def test_a_run_without_a_loop_is_scored_by_its_ending_and_tools():
    run = Given()
    run.add(facts.ToolUsed(None, "search"))
    run.finish()
    score = views.score(run.entries)
    assert (score.reached_answer, score.tool_calls_used, score.max_turns) == (True, 1, None)
