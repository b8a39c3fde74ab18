"""Faults to plant in the runtime, to show that a test would catch them."""

from kortecx.runtime._engine import perform
from kortecx.runtime._engine.decide import Execute, Wait, decide


def fire_again_when_in_doubt(patch):
    def reckless(*args, **options):
        decision = decide(*args, **options)
        return Execute() if isinstance(decision, Wait) else decision

    patch.setattr(perform, "decide", reckless)
