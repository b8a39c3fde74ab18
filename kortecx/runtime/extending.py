"""What kortecx's other packages build on: the tool loop, evaluation, testing and integrations.

This is no part of the public API. It is the one door through which those packages reach the
runtime's insides, so that the rooms behind it can change freely.
"""

from kortecx.facts import RULES
from kortecx.runtime._define.app import Code
from kortecx.runtime._define.current import place, previous
from kortecx.runtime._drive.script import Play, Script, adrive, drive
from kortecx.runtime._engine.call import Call
from kortecx.runtime._engine.gates import value_diff
from kortecx.runtime._recorded.record import BUILTIN, RunRecord, executable
from kortecx.runtime._reuse.declared import DependsOn
from kortecx.runtime._services import new_run_id
from kortecx.runtime._write.failures import can_rebuild
from kortecx.runtime._write.prices import Pricer
from kortecx.runtime._write.writer import Batch, Listener, RunWriter, now_ms

__all__ = [
    "BUILTIN",
    "Batch",
    "Call",
    "Code",
    "DependsOn",
    "Listener",
    "Play",
    "Pricer",
    "RunRecord",
    "RunWriter",
    "Script",
    "adrive",
    "can_rebuild",
    "drive",
    "executable",
    "new_run_id",
    "now_ms",
    "place",
    "previous",
    "rules",
    "value_diff",
]


def rules() -> int:
    """Which rules give the steps of the current run their identities: see `RunRegistered.rules`."""
    here = place.get()
    return here[0]._execution.registered.rules if here else RULES
