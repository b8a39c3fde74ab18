"""A workflow with a step of each kind, and what the docs promise about it, as plain Python."""

from dataclasses import dataclass, field

import kortecx


class World:
    """Everything that really executed, kept outside the store."""

    def __init__(self):
        self.executed, self.keys = [], []

    def do(self, name, argument):
        self.executed.append((name, argument))
        self.keys.append(kortecx.current().idempotency_key)
        return f"{name} {argument} #{len(self.executed)}"


# The world stands for what is outside the process, so its growing log makes no result stale.
@kortecx.step(vouched=True)
def quote(item):
    return kortecx.current().deps.do("quote", item)


@kortecx.step(effect=True, idempotent=True)
def reserve(item):
    return kortecx.current().deps.do("reserve", item)


@kortecx.step(effect=True, approval=lambda amount: amount > 10)
def charge(amount):
    return kortecx.current().deps.do("charge", amount)


@kortecx.step(vouched=True)
def thank(paid):
    return kortecx.current().deps.do("thank", paid)


@kortecx.workflow
def order(item, amount):
    return [quote(item), reserve(item), paid := charge(amount), thank(paid)]


STEPS = ("quote", "reserve", "charge", "thank")
EFFECTS = ("reserve", "charge")
ENDED = ("finished", "failed")


class Stopped(Exception):
    pass


@dataclass(eq=False)
class Run:
    args: dict
    key: str | None = None
    source: "Run | None" = None
    ask: bool = False
    family: list = field(default_factory=list)
    id: str | None = None
    status: str = "running"
    erased: bool = False
    results: dict = field(default_factory=dict)
    """By call: a step's name and its argument. So are the rest."""
    started: set = field(default_factory=set)
    staged: set = field(default_factory=set)
    in_doubt: tuple | None = None
    lost: dict = field(default_factory=dict)
    """The results of effects that fired and were not committed."""
    asked: dict = field(default_factory=dict)
    """How many relatives had fired the effect when it was asked about."""
    decisions: dict = field(default_factory=dict)

    @property
    def undecided(self):
        return [call for call in self.asked if call not in self.decisions]

    @property
    def result(self):
        by_name = {name: result for (name, _), result in self.results.items()}
        return [by_name[name] for name in STEPS]


class Model:
    def __init__(self):
        self.runs, self.executed, self.firers = [], [], []

    def new(self, args, *, key=None, source=None, ask=False):
        run = Run(args, key, source, ask, source.family if source else [])
        run.family.append(run)
        self.runs.append(run)
        return run

    def advance(self, run, crash):
        """`crash` is None, or (before or after, start or commit, a step's name)."""
        if run.status in ENDED:
            return
        run.status = "running"
        try:
            self._step(run, ("quote", run.args["item"]), crash)
            self._step(run, ("reserve", run.args["item"]), crash)
            paid = self._step(run, ("charge", run.args["amount"]), crash)
            self._step(run, ("thank", paid), crash)
            run.status = "finished"
        except Stopped as stop:
            (run.status,) = stop.args

    def _step(self, run, call, crash):
        def dies(when, write):
            if crash == (when, write, call[0]):
                raise Stopped("running")

        if call in run.results:
            return run.results[call]
        if run.source and call in run.source.results and call not in run.started:
            return run.results.setdefault(call, run.source.results[call])
        if call in run.staged and call[0] == "charge":
            run.in_doubt = call
            raise Stopped("paused")
        if call[0] in EFFECTS and call not in run.staged:
            self._permit(run, call)
        dies("before", "start")
        run.started.add(call)
        if call[0] in EFFECTS:
            run.staged.add(call)
        dies("after", "start")
        self.executed.append(call)
        self.firers.append(run)
        run.lost[call] = f"{call[0]} {call[1]} #{len(self.executed)}"
        dies("before", "commit")
        run.results[call] = run.lost.pop(call)
        dies("after", "commit")
        return run.results[call]

    def _permit(self, run, call):
        fired = sum(call in other.staged for other in run.family if other is not run)
        if not (fired or run.ask or call in run.asked or (call[0] == "charge" and call[1] > 10)):
            return
        decision = run.decisions.get(call)
        if decision is False:
            raise Stopped("failed")
        if decision and run.asked[call] == fired:
            return
        if decision or call not in run.asked:
            run.decisions.pop(call, None)
            run.asked[call] = fired
            run.started.add(call)
        raise Stopped("paused")

    def settle(self, run):
        """Whether the effect had happened, and with what result."""
        call, run.in_doubt = run.in_doubt, None
        if call not in run.lost:
            run.staged.remove(call)
            return False, None
        run.results[call] = run.lost.pop(call)
        return True, run.results[call]

    def prune(self):
        gone = [run for run in self.runs if all(each.status in ENDED for each in run.family)]
        self.runs = [run for run in self.runs if run not in gone]
        return gone
