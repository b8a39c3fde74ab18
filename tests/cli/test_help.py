"""The help, the reference made from it, completion, and what the command loads."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

from kortecx_cli import root
from tests.cli import reference

PATHS = {ctx.command_path: ctx.command for ctx in reference.every_command()}


def parse(line):
    """Raises unless every word and option of `line` is one that kx takes."""
    words = shlex.split(re.split(r" [>|] | >> ", line)[0], comments=True)
    command, ctx, args = root.kx, click.Context(root.kx), words[1:]
    while isinstance(command, click.Group):
        name, command, args = command.resolve_command(ctx, args)
    return command.make_context(name, args).command


@pytest.mark.parametrize("path", PATHS)
def test_every_help_has_examples_that_parse(kx, path):
    shown = kx(path.removeprefix("kx"), "--help").out
    examples = reference.examples_of(PATHS[path])
    assert examples
    for example in examples:
        assert example in shown
        assert isinstance(PATHS[path], click.Group) or parse(example) is PATHS[path]
        parse(example)
    assert all(p.help for p in PATHS[path].params if isinstance(p, click.Option))


def test_the_reference_is_current():
    assert reference.PAGE.read_text() == reference.current_page(), (
        "Run: python -m tests.cli.reference"
    )


@pytest.mark.parametrize("page", ["cli.md", "inspecting.md"])
def test_commands_in_the_docs_parse(page):
    text = reference.PAGE.with_name(page).read_text()
    lines = re.findall(r"^(?:\$ )?(kx [a-z].*)", text, re.MULTILINE)
    assert lines
    for line in lines:
        parse(line)


def test_a_mistyped_command_gets_a_suggestion(kx):
    assert "projection" in kx.refuses("projecton", code=2)
    assert "rerun" in kx.refuses("runs rerunn", code=2)
    assert "go after the command" in kx.refuses("--json runs list", code=2)


def complete(line):
    """What a real bash offers for `line`, with the script that `kx completion` prints."""
    words = line.split(" ")
    script = (
        f'eval "$(kx completion bash)"; COMP_WORDS=({shlex.join(words)}); '
        f'COMP_CWORD={len(words) - 1}; _kx_completion kx; echo "${{COMPREPLY[@]}}"'
    )
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    ran = subprocess.run(
        ["bash", "-c", script], env={**os.environ, "PATH": path}, capture_output=True, text=True
    )
    assert ran.stderr == ""
    return ran.stdout.split()


def test_bash_completes_commands_options_and_runs(shop):
    assert complete("kx runs resume ") == ["latest"]
    run = shop.new_run("run quote tea")
    assert complete("kx runs re") == ["resume", "rerun", "release", "retry"]
    assert complete("kx projection --at") == ["--at-seq"]
    assert complete(f"kx trace {run[:2]}") == [run]


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_listing_runs_loads_nothing_heavy(shop):
    shop("run quote tea")
    ran = python(
        "import sys, kortecx_cli.root as root\n"
        "root.kx(['runs', 'list'], standalone_mode=False)\n"
        "print(*sys.modules, file=sys.stderr)"
    )
    assert "quote" in ran.stdout
    heavy = "anyio asyncio cattrs httpx2 starlette kortecx.runtime kortecx.formats kortecx_cli.demo"
    assert set(heavy.split()).isdisjoint(ran.stderr.split())


@pytest.mark.parametrize(
    ("absent", "line", "extra"),
    [
        ("click", "runs list", "cli"),
        ("starlette", "serve --dev-allow-local --listen 127.0.0.1:0", "server"),
        ("uvicorn", "demo --open --listen 127.0.0.1:0", "server"),
        ("psycopg", "runs list --store postgresql:///none?host={folder}", "postgres"),
    ],
)
def test_a_missing_extra_is_named_in_one_line(absent, line, extra, folder):
    ran = python(
        f"import sys, kortecx_cli; sys.modules[{absent!r}] = None\n"
        f"sys.argv[1:] = {line.format(folder=folder).split()}; kortecx_cli.main()"
    )
    [message] = ran.stderr.splitlines()
    assert ran.returncode == 1
    assert f'pip install ".[{extra}]"' in message
    assert not list(folder.iterdir())
