"""The text that is in facts themselves, and so outlasts an erasure."""

import re
from collections import defaultdict

from kortecx import facts
from kortecx.facts import Fact
from kortecx.storage.upkeep._remains import LISTED_MAX

LABELS = ("sessions", "keys", "tags")

_OUR_HASH = re.compile("[0-9a-f]{32}|[0-9a-f]{64}")

_FIELDS: dict[type, dict[str, str]] = {
    facts.RunRegistered: {
        "name": "workflows",
        "session": "sessions",
        "key": "keys",
        "tags": "tags",
        "origin_id": "origins",
    },
    facts.Proposed: {"name": "steps", "agent": "agents"},
    facts.ModelUsed: {"model": "models", "provider": "providers", "role": "roles"},
    facts.RunPaused: {"reason": "pauses"},
    facts.EffectStaged: {"key": "effects"},
    facts.Failed: {"error_type": "errors"},
    facts.RunEnded: {"error_type": "errors"},
    facts.ToolUsed: {"tool": "tools"},
    facts.TurnTaken: {"tools": "tools"},
    facts.WriteProposed: {"operation": "tools", "target": "targets", "via": "agents"},
    facts.KickedBack: {"sender": "steps", "to": "steps"},
    facts.Noted: {"kind": "notes"},
    facts.ApprovalDecided: {"by": "people"},
    facts.EffectSettled: {"by": "people"},
    facts.CancelRequested: {"by": "people"},
    facts.RunRetried: {"by": "people"},
    facts.MessageSent: {"topic": "topics", "by": "people"},
    facts.WaitStarted: {"subject": "topics"},
}
"""For each kind of fact, the fields that hold a name, and the heading it is reported under."""


class KeptNames:
    """Collects the first hundred names under each heading."""

    def __init__(self) -> None:
        self._names: defaultdict[str, dict[str, None]] = defaultdict(dict)

    def add(self, fact: Fact) -> None:
        for field, heading in _FIELDS.get(type(fact), {}).items():
            value = getattr(fact, field)
            for name in value if isinstance(value, tuple) else [value]:
                if not name or (heading in ("effects", "topics") and _OUR_HASH.fullmatch(name)):
                    continue
                if len(self._names[heading]) < LISTED_MAX:
                    self._names[heading][name] = None

    def by_heading(self) -> dict[str, list[str]]:
        return {heading: list(names) for heading, names in self._names.items()}
