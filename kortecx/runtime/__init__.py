"""The recorder, and durable workflows. Use these through `kortecx` and a store."""

from kortecx.runtime._builtin import aask, ahistory, ask, history, now, uuid
from kortecx.runtime._context import Context, bind, current, scope
from kortecx.runtime._recorder import RunRecorder, StepRecorder
from kortecx.runtime._results import Proposal
from kortecx.runtime._run import Run
from kortecx.runtime._step import Step, step
from kortecx.runtime._worker import Worker
from kortecx.runtime._workflow import Workflow, agent, workflow
from kortecx.runtime._writer import Delta

__all__ = [
    "Context",
    "Delta",
    "Proposal",
    "Run",
    "RunRecorder",
    "Step",
    "StepRecorder",
    "Worker",
    "Workflow",
    "aask",
    "agent",
    "ahistory",
    "ask",
    "bind",
    "current",
    "history",
    "now",
    "scope",
    "step",
    "uuid",
    "workflow",
]
