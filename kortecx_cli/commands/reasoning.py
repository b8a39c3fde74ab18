"""A run's reasoning turns and re-ranks, and its score."""

from collections import Counter
from typing import Any

import click

from kortecx import views
from kortecx_cli import options
from kortecx_cli.lazy import LazyGroup
from kortecx_cli.options import examples
from kortecx_cli.render import common
from kortecx_cli.target import Target
from kortecx_cli.terminal import clip, dim, out, short, status


@click.group(epilog=examples("kx react list --instance latest"))
def react() -> None:
    """Read a run's think-act-observe turns."""


@react.command("list", epilog=examples("kx react list --instance latest --limit 50"))
@options.names_run
@click.option("--chain", type=options.HEX, help="Only this reasoning chain.")
@options.paging
@options.with_target()
def list_turns(target: Target, run: str, **query: Any) -> None:
    """List the turns, newest first, with the branch that each took."""
    page = target.client().react.list(run, **query)
    if target.json:
        out.json(page)
        return
    common.page(
        (">TURN", "BRANCH", "TOOL", ">MAX TURNS", ">MAX TOOL CALLS", "STEP", "CHAIN", ">SEQ"),
        [
            (
                turn.turn,
                status(turn.branch, turn.branch),
                clip(_tools(turn), 60) or None,
                turn.max_turns,
                turn.max_tool_calls,
                dim(short(turn.turn_mote_id)),
                dim(short(turn.chain)),
                turn.seq,
            )
            for turn in page.turns
        ],
        more_before=page.turns[-1].seq if page.has_more else None,
        empty="No reasoning turns.",
    )


def _tools(turn: views.ReactTurn) -> str:
    counts = Counter(turn.tools).items()
    folded = ", ".join(tool if n == 1 else f"{tool} ×{n}" for tool, n in counts)
    return f"refused: {folded}" if folded and turn.branch == "rejected" else folded


@click.group(epilog=examples("kx rerank list --instance latest"))
def rerank() -> None:
    """Read how a run's candidates were reordered."""


@rerank.command("list", epilog=examples("kx rerank list --instance latest"))
@options.names_run
@options.paging
@options.with_target()
def list_reranks(target: Target, run: str, **paging: Any) -> None:
    """List the re-ranks, newest first, with the order that each enforced."""
    page = target.client().rerank.list(run, **paging)
    if target.json:
        out.json(page)
        return
    common.page(
        ("STEP", "MODEL", "OUTCOME", ">CANDIDATES", ">SEQ", "PERMUTATION"),
        [
            (
                dim(short(turn.rerank_mote_id)),
                turn.model_id,
                status(turn.outcome, turn.outcome),
                turn.candidate_count,
                turn.seq,
                " ".join(map(str, turn.permutation)) or None,
            )
            for turn in page.turns
        ],
        more_before=page.turns[-1].seq if page.has_more else None,
        empty="No re-ranks.",
    )


@click.group(
    "eval",
    cls=LazyGroup,
    lazy={"run": "evals:run", "add": "evals:add"},
    epilog=examples("kx eval score latest", "kx eval run"),
)
def evaluate() -> None:
    """Score a run, or gate a change on a suite of recorded runs."""


@evaluate.command(epilog=examples("kx eval score latest --json"))
@options.names_run
@options.with_target()
def score(target: Target, run: str) -> None:
    """Say whether a run reached an answer, and how much budget it spent."""
    it = target.client().eval.score_run(run)
    if target.json:
        out.json(it)
        return
    tools = _spent(it.tool_calls_used, it.max_tool_calls, it.tool_budget_used_per_mille)
    out.fields(
        [
            ("run", it.instance_id),
            ("status", common.state_words(it.status)),
            ("terminal", "yes" if it.terminal else "no"),
            ("reached an answer", "yes" if it.reached_answer else "no"),
            ("turns", _spent(it.turns_used, it.max_turns, it.turn_budget_used_per_mille)),
            ("tool calls", tools),
            ("rejections", it.rejections),
            ("kickbacks", it.kickbacks),
        ]
    )


def _spent(used: int, cap: int | None, per_mille: int) -> str:
    return f"{used}, no budget" if cap is None else f"{used} of {cap} ({per_mille} per mille)"
