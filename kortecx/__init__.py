"""Keep an AI agent's run: resume it, read it back at any moment, re-run it, replay it as a test.

Each name here is imported on first use, so `import kortecx.fold` stays light.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kortecx.client import AsyncKxClient, KxClient
    from kortecx.errors import (
        KortecxError,
        NotApplied,
        Rejected,
        ReplayDiverged,
        RunNotFinished,
        StepFailed,
    )
    from kortecx.facts import Limits
    from kortecx.runtime import (
        Proposal,
        Run,
        aask,
        agent,
        ahistory,
        ask,
        bind,
        current,
        history,
        now,
        scope,
        step,
        uuid,
        workflow,
    )
    from kortecx.store import Store, open
    from kortecx.views import render_record, summarize_record

__version__ = "0.1.0"

__all__ = [
    "AsyncKxClient",
    "KortecxError",
    "KxClient",
    "Limits",
    "NotApplied",
    "Proposal",
    "Rejected",
    "ReplayDiverged",
    "Run",
    "RunNotFinished",
    "StepFailed",
    "Store",
    "aask",
    "agent",
    "ahistory",
    "ask",
    "bind",
    "current",
    "history",
    "now",
    "open",
    "render_record",
    "scope",
    "step",
    "summarize_record",
    "uuid",
    "workflow",
]

_HOMES = {
    "client": "AsyncKxClient KxClient",
    "errors": "KortecxError NotApplied Rejected ReplayDiverged RunNotFinished StepFailed",
    "facts": "Limits",
    "store": "Store open",
    "views": "render_record summarize_record",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        from importlib import import_module

        if name in ("errors", "facts", "fold", "views"):
            return import_module(f"kortecx.{name}")
        if name not in __all__:
            raise AttributeError(f"module 'kortecx' has no attribute {name!r}")
        home = next((home for home, names in _HOMES.items() if name in names.split()), "runtime")
        value = globals()[name] = getattr(import_module(f"kortecx.{home}"), name)
        return value

    def __dir__():
        return __all__
