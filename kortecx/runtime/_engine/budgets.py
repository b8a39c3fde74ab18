"""Whose limits a run has to keep, and how much of each is used.

A limit on tokens or cost covers the run and all the runs that it has spawned. So a child has to
keep its own limits and those of every run above it. A person who resumes a child with new limits
has allowed it that much, and the limits above it then hold it back no longer.
"""

from attrs import frozen

from kortecx import facts
from kortecx.errors import NotFound
from kortecx.runtime._recorded.spent import Spent
from kortecx.runtime._services import StoreServices


@frozen
class Budget:
    """One run's limits, and what is counted against them."""

    run_id: str
    limits: facts.Limits
    spent: Spent

    def plus(self, more: Spent) -> "Budget":
        return Budget(self.run_id, self.limits, self.spent.plus(more))

    def objection(self) -> str | None:
        """Why nothing more may be spent, as the end of a sentence that begins "It has"."""
        limits = self.limits
        spent = self.spent
        if limits.tokens is not None and spent.tokens >= limits.tokens:
            return f"used {spent.tokens:,} tokens, and its limit is {limits.tokens:,}"
        if self.lacks_a_price:
            return (
                "called a model whose price is unknown, so its limit of "
                f"${limits.cost_usd:g} cannot be kept"
            )
        if limits.cost_usd is not None and spent.cost_usd >= limits.cost_usd:
            return f"cost ${spent.cost_usd:g}, and its limit is ${limits.cost_usd:g}"
        return None

    @property
    def lacks_a_price(self) -> bool:
        """Whether there has been a call that no limit counts. One on tokens counts them all."""
        return self.spent.unpriced_calls > 0 and self.limits.tokens is None


def _limits_spending(limits: facts.Limits) -> bool:
    return limits.tokens is not None or limits.cost_usd is not None


def limits_to_keep(
    services: StoreServices, run_id: str, registered: facts.RunRegistered, limits: facts.Limits
) -> dict[str, facts.Limits]:
    """By run, from this one upwards. It reads the store only for a child."""
    found = {run_id: limits}
    while registered.parent_run and not _were_changed(limits, registered):
        run_id = registered.parent_run
        try:
            state = services.states.of(run_id)
        except NotFound:  # It has been pruned, or the child was moved here alone.
            break
        if state.registered is None or run_id in found:
            break
        registered = state.registered
        found[run_id] = limits = state.limits
    return {run_id: limits for run_id, limits in found.items() if _limits_spending(limits)}


def _were_changed(limits: facts.Limits, registered: facts.RunRegistered) -> bool:
    at_first = registered.limits or facts.Limits()
    return (limits.tokens, limits.cost_usd) != (at_first.tokens, at_first.cost_usd)


def used_by_relatives(
    services: StoreServices, run_id: str, limits: dict[str, facts.Limits]
) -> list[Budget]:
    """The budgets for `limits_to_keep`, without what the run has spent itself. It blocks."""
    if not limits:
        return []
    spent = services.spawn_tree(next(reversed(limits))).spent_by_others(run_id, limits)
    return [Budget(each, limits[each], spent[each]) for each in limits]
