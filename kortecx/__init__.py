"""Keep an AI agent's run: resume it, read it back at any moment, re-run it, replay it as a test.

Each name here is imported on first use, so `import kortecx.fold` stays light.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from kortecx.client import AsyncKxClient, KxClient
    from kortecx.errors import (
        KortecxError,
        NotApplied,
        Rejected,
        ReplayDiverged,
        RunNotFinished,
        StepFailed,
    )
    from kortecx.facts import Limits, fact
    from kortecx.fold import projection
    from kortecx.runtime import (
        Child,
        Proposal,
        Run,
        Throttle,
        aask,
        agent,
        ahistory,
        areceive,
        ask,
        asleep,
        aspawn,
        bind,
        current,
        history,
        now,
        receive,
        scope,
        sleep,
        spawn,
        step,
        uuid,
        workflow,
    )
    from kortecx.storage.following import FollowedFact, FollowedText
    from kortecx.store import Store, open
    from kortecx.views import render_record, summarize_record

__version__ = "0.2.0"

__all__ = [
    "AsyncKxClient",
    "Child",
    "FollowedFact",
    "FollowedText",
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
    "Throttle",
    "aask",
    "agent",
    "ahistory",
    "areceive",
    "ask",
    "asleep",
    "aspawn",
    "bind",
    "current",
    "fact",
    "history",
    "now",
    "open",
    "projection",
    "receive",
    "render_record",
    "scope",
    "sleep",
    "spawn",
    "step",
    "summarize_record",
    "uuid",
    "workflow",
]


def lazy_exports(
    namespace: "dict[str, Any]",
    names_by_module: dict[str, list[str]],
    submodules: tuple[str, ...] = (),
) -> "tuple[Callable[[str], Any], Callable[[], list[str]]]":
    """The `__getattr__` and `__dir__` of a package whose names are imported on first use.

    `namespace` is the package's `globals()`. Type checkers cannot follow this, so the package
    also imports the same names under `if TYPE_CHECKING`. `submodules` can be reached as
    attributes without being imported first.

    This is for kortecx's own packages. It lives here because each of them has loaded this module
    already, so being lazy costs no further import.
    """
    package = namespace["__name__"]
    module_of = {name: module for module, names in names_by_module.items() for name in names}

    def get_attribute(name: str) -> "Any":
        from importlib import import_module

        if name in submodules:
            return import_module(f"{package}.{name}")
        if name not in module_of:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        # Once the name is in the namespace, Python finds it there and does not ask again.
        namespace[name] = getattr(import_module(module_of[name]), name)
        return namespace[name]

    def list_attributes() -> list[str]:
        return list(namespace["__all__"])

    return get_attribute, list_attributes


if not TYPE_CHECKING:
    __getattr__, __dir__ = lazy_exports(
        globals(),
        {
            "kortecx.client": ["AsyncKxClient", "KxClient"],
            "kortecx.errors": [
                "KortecxError",
                "NotApplied",
                "Rejected",
                "ReplayDiverged",
                "RunNotFinished",
                "StepFailed",
            ],
            "kortecx.facts": ["Limits", "fact"],
            "kortecx.fold": ["projection"],
            "kortecx.runtime": [
                "Child",
                "Proposal",
                "Run",
                "Throttle",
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
            ],
            "kortecx.storage.following": ["FollowedFact", "FollowedText"],
            "kortecx.store": ["Store", "open"],
            "kortecx.views": ["render_record", "summarize_record"],
        },
        submodules=("errors", "facts", "fold", "views"),
    )
