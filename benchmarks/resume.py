"""The time from asking for a resume until the step after 1,000 committed ones begins."""

import contextlib
import time

from dbos import DBOS, SetWorkflowID

import kortecx
from benchmarks import peers
from benchmarks.measure import interleaved, new_folder, report
from benchmarks.steps import STEPS, Count, dbos_step, step, text


class Interrupted(BaseException):
    pass


class Clock:
    """Interrupts the first pass at the step after the thousandth, and times the second."""

    def time(self, first, second):
        self.began = None
        with contextlib.suppress(Interrupted):
            first()
        self.began = time.perf_counter()
        second()
        return self.elapsed

    def reach(self, n):
        if n == STEPS:
            if self.began is None:
                raise Interrupted
            self.elapsed = time.perf_counter() - self.began
        return text(n)


clock = Clock()


@kortecx.workflow
def flow():
    for n in range(STEPS):
        step(n)
    clock.reach(STEPS)


@DBOS.workflow()
def dbos_resumed():
    if clock.began:  # DBOS resumes through a queue that it polls. That wait is not counted.
        clock.began = time.perf_counter()
    for n in range(STEPS):
        dbos_step(n)
    clock.reach(STEPS)


def ours():
    def run():
        with kortecx.open(folder) as store:
            store.run(flow, key="1")

    folder = new_folder()
    return clock.time(run, run)


def dbos():
    with peers.dbos_on(new_folder()), SetWorkflowID("1"):
        return clock.time(dbos_resumed, lambda: DBOS.resume_workflow("1").get_result())


def langgraph():
    def node(state):
        return {"n": state["n"] + 1, "text": clock.reach(state["n"])}

    with peers.langgraph_on(new_folder(), Count, node, lambda state: state["n"] <= STEPS) as invoke:
        return clock.time(lambda: invoke({"n": 0}), lambda: invoke(None))


def burr():
    with peers.burr_on(new_folder(), clock.reach, STEPS + 1) as build:

        def first():
            application = build()
            for _ in range(STEPS):
                application.step()

        return clock.time(first, lambda: build().run(halt_after=["done"]))


if __name__ == "__main__":
    figures = interleaved({"kortecx": ours, "DBOS": dbos, "LangGraph": langgraph, "Burr": burr}, 5)
    report(f"Resume past {STEPS:,} committed steps", figures, "ms", against="kortecx", scale=1e3)
