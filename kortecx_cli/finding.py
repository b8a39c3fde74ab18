"""Finding the run or the step that a person means."""

from kortecx.client import KxClient
from kortecx.errors import InvalidInput, NotFound
from kortecx.views import Mote
from kortecx_cli.render.graph import step_labels
from kortecx_cli.terminal import short


def find_step(client: KxClient, run: str, wanted: str) -> tuple[str, Mote]:
    """The run's id, and its step by name (`draft`, `draft#2`) or by the start of its id."""
    graph = client.runs.projection(run)
    labels = step_labels(graph.motes)
    found = (
        [mote for mote in graph.motes if mote.name == wanted]
        or [mote for mote in graph.motes if labels[mote.mote_id] == wanted]
        or [mote for mote in graph.motes if wanted and mote.mote_id.startswith(wanted.lower())]
    )
    if not found:
        raise NotFound(
            f"Run {short(graph.instance_id)} has no step {wanted[:80]!r}. "
            "`kx projection` shows its steps."
        )
    if len(found) > 1:
        some = ", ".join(labels[mote.mote_id] for mote in found[:5]) + ", …" * (len(found) > 5)
        raise InvalidInput(f"{wanted!r} fits {len(found)} steps. Name one of them: {some}")
    return graph.instance_id, found[0]


def full_id(client: KxClient, run: str) -> str:
    """The id that `run` stands for now, without reading the run. `latest` may move on later."""
    return client.events.list(run, limit=1).events[0].instance_id
