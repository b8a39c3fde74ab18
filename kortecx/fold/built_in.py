"""The projections that every store has, whatever its app."""

from kortecx.facts import Entry, ModelUsed
from kortecx.fold._projection import projection
from kortecx.fold._state import Usage

_UNKNOWN_MODEL = "unknown"


@projection(initial=dict, kinds=[ModelUsed])
def telemetry(state: dict[str, Usage], entry: Entry) -> dict[str, Usage]:
    """Calls, tokens and cost by model."""
    call = entry.fact
    if not isinstance(call, ModelUsed):
        return state
    model = call.model or _UNKNOWN_MODEL
    return state | {model: state.get(model, Usage()).plus(call)}


BUILT_IN = {telemetry.name: telemetry}
