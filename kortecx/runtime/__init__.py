"""The recorder, and durable workflows. Use these through `kortecx` and a store.

Each room imports only from those below it, and import-linter checks that:

    extending       the door for kortecx's other packages
    runs            start, resume, re-run, replay, workers, decisions: what a `Store` calls
    _builtin_steps  now, uuid, ask, history;  _recorder: a host's own loop
    _waiting        sleep, receive, spawn
    _engine         one pass over a run
    _services       what the runs of one store share
    _reuse          what a step depends on
    _define         steps, workflows, the app and `current()`
    _write          getting facts into the journal
    _recorded       a run's record, its source's and its family's
    _drive          scripts, threads, stopping and the clock
"""

from kortecx.runtime._builtin_steps import aask, ahistory, ask, history, now, uuid
from kortecx.runtime._define.current import Context, current, scope
from kortecx.runtime._define.joining import bind
from kortecx.runtime._define.step import Step, step
from kortecx.runtime._define.throttle import Throttle
from kortecx.runtime._define.workflow import Workflow, agent, workflow
from kortecx.runtime._drive.clock import Clock
from kortecx.runtime._recorder import RunRecorder, StepRecorder
from kortecx.runtime._waiting import Child, areceive, asleep, aspawn, receive, sleep, spawn
from kortecx.runtime._write.results import Proposal
from kortecx.runtime._write.writer import Delta
from kortecx.runtime.runs import Run, Worker
from kortecx.views.deploys import RunCheck

__all__ = [
    "Child",
    "Clock",
    "Context",
    "Delta",
    "Proposal",
    "Run",
    "RunCheck",
    "RunRecorder",
    "Step",
    "StepRecorder",
    "Throttle",
    "Worker",
    "Workflow",
    "aask",
    "agent",
    "ahistory",
    "areceive",
    "ask",
    "asleep",
    "aspawn",
    "bind",
    "current",
    "history",
    "now",
    "receive",
    "scope",
    "sleep",
    "spawn",
    "step",
    "uuid",
    "workflow",
]
