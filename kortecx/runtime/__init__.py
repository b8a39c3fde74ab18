"""The recorder, and durable workflows. Use these through `kortecx` and a store."""

from kortecx.runtime._builtin_steps import aask, ahistory, ask, history, now, uuid
from kortecx.runtime._define.current import Context, bind, current, scope
from kortecx.runtime._define.step import Step, step
from kortecx.runtime._define.workflow import Workflow, agent, workflow
from kortecx.runtime._recorder import RunRecorder, StepRecorder
from kortecx.runtime._write.results import Proposal
from kortecx.runtime._write.writer import Delta
from kortecx.runtime.runs._run import Run
from kortecx.runtime.runs._worker import Worker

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
