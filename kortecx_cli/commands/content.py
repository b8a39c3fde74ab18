"""Values by their ref."""

import click

from kortecx.client import KxClient
from kortecx.errors import InvalidInput, NotFound
from kortecx_cli import options
from kortecx_cli.files import write_file
from kortecx_cli.finding import find_step
from kortecx_cli.options import examples
from kortecx_cli.target import Target
from kortecx_cli.terminal import hint, out, short


@click.group(epilog=examples("kx content get --instance latest", "kx content put notes.pdf"))
def content() -> None:
    """Read the bytes that a run points to, or upload your own."""


@content.command(
    epilog=examples(
        "kx content get --ref 9b74c9897bac --instance 3f9a --out result.bin",
        "kx content get --instance latest --step search",
    )
)
@click.option(
    "--ref",
    type=options.HEX,
    metavar="REF",
    help="The value's hash. For a result or input of the run, the start of it will do.",
)
@options.instance_option("The run that holds it. Without one, your own uploads.")
@options.step_option("In place of --ref, the result of this step.")
@options.out_option
@options.with_target()
def get(
    target: Target, ref: str | None, run: str | None, step: str | None, out_path: str | None
) -> None:
    """Print a value's bytes. With only a run, its result.

    A ref that is missing and one that is not yours get the same refusal. On a terminal, text is
    shown with its control characters escaped, and other bytes need --out.
    """
    if ref and step is not None:
        raise click.UsageError("Give --ref or --step, not both.")
    if run is None and len(ref or "") < 64:
        raise click.UsageError(
            "Name the run with --instance, or give all 64 digits of an upload's --ref."
        )
    client = target.client()
    if run is not None and len(ref or "") < 64:
        run, ref = _in_run(client, run, ref, step)
    ref = (ref or "").lower()
    data = client.content.get(ref, instance_id=run)
    if out_path:
        write_file(out_path, [data])
    if target.json:
        out.json({"content_ref": ref, "len": len(data), "payload_hex": data.hex()})
    elif out_path:
        hint(f"Wrote {len(data):,} bytes to {out_path}.")
    elif out.is_terminal:
        out.text(_as_text(data))
    else:
        out.raw(data)


def _in_run(client: KxClient, run: str, start: str | None, step: str | None) -> tuple[str, str]:
    if step is not None:
        run_id, mote = find_step(client, run, step)
        if mote.result_ref is None:
            raise NotFound(f"Step {mote.name} has no result: it is {mote.state.replace('_', ' ')}.")
        return run_id, mote.result_ref
    graph = client.runs.projection(run)
    if start is None:
        if graph.result_ref is None:
            raise NotFound(f"Run {short(graph.instance_id)} has no result: it is {graph.status}.")
        return graph.instance_id, graph.result_ref
    known = [graph.result_ref, *(r for m in graph.motes for r in (m.result_ref, m.input_ref))]
    found = {ref for ref in known if ref and ref.startswith(start.lower())}
    if len(found) != 1:
        raise NotFound(
            f"{'More than one' if found else 'No'} result or input of run "
            f"{short(graph.instance_id)} starts with {start}. Give all 64 digits."
        )
    return graph.instance_id, found.pop()


def _as_text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise InvalidInput(
            f"These {len(data):,} bytes are not text. Use --out FILE, or redirect the output."
        ) from None


@content.command(epilog=examples("kx content put notes.pdf"))
@click.argument("file", type=click.Path(allow_dash=True, readable=False))
@options.with_target()
def put(target: Target, file: str) -> None:
    """Upload a file of up to 64 MiB, and print its ref.

    FILE may be - for standard input. Only you can read it back.
    """
    with click.open_file(file, "rb") as data:
        uploaded = target.client().content.put(data)
    if target.json:
        out.json(uploaded)
    else:
        out.line(uploaded.content_ref)
