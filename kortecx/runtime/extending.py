"""What kortecx's other packages build on: the tool loop, evaluation, testing and integrations.

This is no part of the public API. It is the one door through which those packages reach the
runtime's insides, so that the rooms behind it can change freely.
"""

from typing import Any

from kortecx.facts import RULES, ModelUsed
from kortecx.runtime._defaults import makes_defaults, with_recorded_defaults
from kortecx.runtime._define.app import Code
from kortecx.runtime._define.current import current, place, previous
from kortecx.runtime._define.namesakes import find_step
from kortecx.runtime._define.spans import as_datetime, deadline_ms
from kortecx.runtime._define.wrapper import Wrapper
from kortecx.runtime._drive.clock import now_ms
from kortecx.runtime._drive.script import Play, Script, adrive, drive
from kortecx.runtime._engine.attempts import execute, start_of
from kortecx.runtime._engine.call import Call, Frame, active_execution
from kortecx.runtime._engine.dependencies import is_edited
from kortecx.runtime._engine.differences import call_diff, value_diff
from kortecx.runtime._engine.placing import Placed
from kortecx.runtime._engine.play import on_its_driver, play
from kortecx.runtime._engine.serve import as_proposal, serve
from kortecx.runtime._engine.widening import ReplayFrame
from kortecx.runtime._recorded.call_key import BUILTIN, DIVERGENCE, WORKFLOW_KINDS
from kortecx.runtime._recorded.record import RunRecord, executable, has_outcome
from kortecx.runtime._reuse.declared import DependsOn
from kortecx.runtime._reuse.fingerprint import code_parts
from kortecx.runtime._reuse.loaded import note_loaded, outdated_files
from kortecx.runtime._reuse.watch import Watch
from kortecx.runtime._write.counted import CountedCall
from kortecx.runtime._write.failures import can_rebuild, describe
from kortecx.runtime._write.prices import Pricer
from kortecx.runtime._write.registration import new_run_id
from kortecx.runtime._write.reporter import Reporter
from kortecx.runtime._write.writer import Batch, Listener, RunWriter
from kortecx.runtime.runs import OfflineExecution, offline
from kortecx.storage.engine import SqlBackend

__all__ = [
    "BUILTIN",
    "DIVERGENCE",
    "WORKFLOW_KINDS",
    "Batch",
    "Call",
    "Code",
    "CountedCall",
    "DependsOn",
    "Listener",
    "Placed",
    "Play",
    "Pricer",
    "ReplayFrame",
    "RunRecord",
    "RunWriter",
    "Script",
    "Watch",
    "active_execution",
    "adrive",
    "already_counted",
    "as_datetime",
    "as_proposal",
    "call_diff",
    "call_site",
    "can_rebuild",
    "can_throttle",
    "code_parts",
    "deadline_ms",
    "describe",
    "drive",
    "executable",
    "execute",
    "find_step",
    "has_called_steps",
    "has_outcome",
    "is_edited",
    "is_offline",
    "is_replay",
    "makes_defaults",
    "new_run_id",
    "note_loaded",
    "now_ms",
    "offline",
    "on_its_driver",
    "outdated_files",
    "place",
    "play",
    "previous",
    "record_call",
    "return_annotation",
    "rules",
    "run_credentials",
    "serve",
    "stands_for",
    "start_of",
    "value_diff",
    "was_cut_short",
    "with_recorded_defaults",
]


def rules() -> int:
    """Which rules give the steps of the current run their identities: see `RunRegistered.rules`."""
    execution = active_execution()
    return execution.registered.rules if execution else RULES


def run_credentials() -> set[str]:
    """The credentials in the current run's deps and connections, to keep out of the store."""
    execution = active_execution()
    return execution.failures.of_the_run.known if execution else set()


def is_replay() -> bool:
    """Whether the current code runs in a replay, where nothing may be sent."""
    execution = active_execution()
    return isinstance(execution, OfflineExecution) and execution.is_replay


def was_cut_short() -> bool:
    """Whether the current step's last attempt was stopped midway, by a crash or by Ctrl-C."""
    execution = active_execution()
    here = current()
    recorded = execution.record.find(here.step_id) if execution and here.step_id else None
    if recorded is None or here.attempt != recorded.proposed.attempt + 1:
        return False
    was_interrupted = recorded.failure is not None and recorded.failure.reason_class == "cancelled"
    return recorded.state == "running" or was_interrupted


def record_call(reporter: Reporter, call: ModelUsed) -> None:
    """Report a model call that an integration saw itself, so it repeats no other report."""
    reporter._record_call(call)


def already_counted(call: CountedCall) -> None:
    """Should the current code report this request's usage too, that is not a second call."""
    context = current()
    if context.run_id:
        context._counted_calls = context._counted_calls or []
        context._counted_calls.append(call)


def is_offline() -> bool:
    """Whether the current run is being replayed or checked, so that nothing should be connected."""
    execution = active_execution()
    return execution is not None and not execution.is_live


def can_throttle() -> bool:
    """Whether the current run's store has throttles. A `Backend` of the user's own has none."""
    execution = active_execution()
    return execution is not None and isinstance(execution.services.backend, SqlBackend)


def return_annotation(function: Any) -> Any:
    """What a function or a step says it returns, as a type, or else `Any`."""
    return (function if isinstance(function, Wrapper) else Wrapper(function, "tool"))._returns


def call_site() -> tuple[object, str]:
    """The frame and the scope in which a step that is called here is numbered."""
    here = place.get()
    return (here.frame, here.scope) if here else (None, "")


def stands_for(error: BaseException, failure: BaseException) -> None:
    """An integration raises `error` in place of a step's `failure`. A run blames the same step."""
    execution = active_execution()
    if execution:
        step_id, reason_class = execution.failures.origin(failure)
        if step_id:
            execution.failures.blame(error, step_id, reason_class)


def has_called_steps() -> bool:
    """Whether the step that is executing here has called any."""
    here = place.get()
    return here is not None and isinstance(here.frame, Frame) and here.frame.is_parent
