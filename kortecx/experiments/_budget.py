"""What an experiment has spent, and whether its re-runs may go on."""

import threading

from kortecx.fold import Usage


class Budget:
    """A call's cost is known only once it has been made, so the limit is kept in two ways.

    A row starts only if the rows under way are likely to leave something for it. And once the
    limit is reached, every re-run pauses before its next step.
    """

    def __init__(self, max_cost_usd: float | None) -> None:
        self.stopped_because: str | None = None
        """Is set once something has been held back. Nothing more executes then."""
        self._max_nano_usd = None if max_cost_usd is None else round(max_cost_usd * 1e9)
        self._changed = threading.Condition()
        self._by_run: dict[str, Usage] = {}
        self._spent_nano_usd = 0
        self._calls_without_cost = 0
        self._under_way: set[str] = set()
        self._dearest_nano_usd: int | None = None
        """Of the rows that have cost anything in this pass."""

    @property
    def spent_usd(self) -> float:
        return self._spent_nano_usd / 1e9

    def note(self, run_id: str, usage: Usage) -> None:
        """`usage` is all that one of the experiment's re-runs has used so far."""
        with self._changed:
            before = self._by_run.get(run_id, Usage())
            self._by_run[run_id] = usage
            self._spent_nano_usd += usage.cost_nano_usd - before.cost_nano_usd
            self._calls_without_cost += usage.calls_without_cost - before.calls_without_cost

    def before_step(self, run_id: str, usage: Usage) -> str | None:
        """The runtime's `SharedLimit`."""
        with self._changed:
            self.note(run_id, usage)
            return self._objection()

    def admit(self, source_id: str) -> bool:
        """Wait until the row may execute steps. False if it never may. `release` must follow."""
        with self._changed:
            self._changed.wait_for(lambda: self._objection() or self._has_room(source_id))
            if self.stopped_because is None:
                self._under_way.add(source_id)
            return self.stopped_because is None

    def release(self, source_id: str, cost_nano_usd: int) -> None:
        """The row has come to rest, at this cost."""
        with self._changed:
            if source_id in self._under_way and cost_nano_usd:
                self._dearest_nano_usd = max(self._dearest_nano_usd or 0, cost_nano_usd)
            self._under_way.discard(source_id)
            self._changed.notify_all()

    def stop(self, because: str) -> None:
        """No further step executes."""
        with self._changed:
            self.stopped_because = self.stopped_because or because
            self._changed.notify_all()

    def _objection(self) -> str | None:
        limit = self._max_nano_usd
        if limit is not None and self._calls_without_cost:
            self.stop(
                "A model call has no price, so the experiment's cost limit cannot be kept. Give "
                "the store prices and start a new experiment, or carry on without a limit."
            )
        elif limit is not None and self._spent_nano_usd >= limit:
            self.stop(
                f"The experiment has spent ${self.spent_usd:g}, and its limit is ${limit / 1e9:g}. "
                "Run it again with a higher limit to carry on."
            )
        return self.stopped_because

    def _has_room(self, source_id: str) -> bool:
        others = len(self._under_way - {source_id})
        if self._max_nano_usd is None or not others or source_id in self._under_way:
            return True
        # Until one row has shown what a row costs, they go one at a time.
        if self._dearest_nano_usd is None:
            return False
        return self._spent_nano_usd + (others + 1) * self._dearest_nano_usd <= self._max_nano_usd
