"""@kortecx/sdk as a user gets it: packed, installed, type-checked and run under Node."""

import json
import os
import re
import runpy
import shutil
import subprocess
from pathlib import Path

import pytest

import kortecx
from kortecx import facts
from kortecx.operations import table
from kortecx_server import Token
from tests.support.gateway import ROOT, serving
from tests.support.services import unavailable

SDK = ROOT / "kortecx_server" / "sdk"
PACKAGE = json.loads((SDK / "package.json").read_text())
GENERATOR = runpy.run_path(str(ROOT / "scripts" / "generate_sdk.py"))
SPECS = sorted((ROOT.parent / "shared" / "spec").glob("000_*"))
NODE = ["node", "--experimental-websocket"]
DEFAULT_URL = "http://127.0.0.1:50151"


def run(folder, *command, **env):
    done = subprocess.run(command, cwd=folder, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A folder with the tarball and the compiler installed."""
    if not shutil.which("npm"):
        unavailable("npm is not on PATH.")
    folder = tmp_path_factory.mktemp("project")
    (folder / "package.json").write_text('{"type": "module"}')
    tarball = run(folder, "npm", "pack", "--silent", SDK).strip()
    compiler = f"typescript@{PACKAGE['devDependencies']['typescript']}"
    run(folder, "npm", "install", "--prefer-offline", "--no-audit", f"./{tarball}", compiler)
    return folder


def compile_typescript(project, source):
    (project / "main.ts").write_text(source)
    run(project, "node_modules/.bin/tsc", "--strict", "--module", "nodenext", "main.ts")


def test_the_generated_files_are_current():
    for path, text in GENERATOR["generated"]().items():
        assert path.read_text(encoding="utf-8") == text, "Run python scripts/generate_sdk.py"


def test_the_package_has_the_version_of_kortecx_and_no_dependencies():
    assert PACKAGE["version"] == kortecx.__version__
    assert "dependencies" not in PACKAGE


def test_the_source_type_checks(project):
    assert run(project, "node_modules/.bin/tsc", "--project", SDK) == ""


def test_the_types_refuse_mistakes(project):
    mistakes = [
        "(await kx.eval.scoreRun('latest')).reached_answer",
        "kx.runs.list({ status: 'done' })",
        "kx.effects.settle('latest', 'ab')",
        "kx.agents.connect('a').ask('hi', { onFrame: (frame) => frame.text })",
    ]
    lines = ['import { KxClient } from "@kortecx/sdk";', "const kx = new KxClient();"]
    compile_typescript(project, "\n".join(lines + [f"// @ts-expect-error\n{m};" for m in mistakes]))


def test_the_manual_compiles_and_runs(project, url):
    blocks = re.findall(r"```ts\n(.*?)```", (ROOT / "docs" / "typescript.md").read_text(), re.S)
    compile_typescript(project, "".join(blocks).replace(DEFAULT_URL, url))
    printed = run(project, *NODE, "main.js").splitlines()
    assert printed[:2] == ["executed 1, reused 1", "running true"]
    assert printed[-2:] == ["calling look_up", "1 lines from notes on tides 10"]


@pytest.mark.skipif(not SPECS, reason="the specification is not beside this checkout")
def test_the_snippet_of_the_specification_compiles_and_runs(project, served, url):
    snippet = re.search(r"^import .*?console\.log.*?$", SPECS[0].read_text(), re.M | re.S)[0]
    turns = [
        facts.TurnTaken(n * 64, "c" * 64, int(n), b)
        for n, b in [("0", "rejected"), ("1", "answer")]
    ]
    written = [facts.RunRegistered("loop"), *turns, facts.RunEnded("finished")]
    served.journal.create(re.search("[0-9a-f]{32}", snippet)[0], written)
    compile_typescript(project, snippet.replace(DEFAULT_URL, url))  # that port may be taken
    assert run(project, "node", "main.js") == "true true 2 1\n"


def test_calls_streams_and_sockets_work_against_a_gateway_with_tokens(project, served):
    secret = "a-secret/with+odd=characters?>"
    shutil.copy(Path(__file__).with_name("calls.mjs"), project)
    with serving(served, tokens=[Token("node", secret)]) as url:
        report = run(
            project,
            *NODE,
            "--test-reporter=tap",
            "calls.mjs",
            KX_ENDPOINT=url,
            KX_TOKEN=secret,
            KX_OPERATIONS=json.dumps([GENERATOR["camel"](each.id) for each in table()]),
        )
    assert re.search(r"# pass [1-9]", report)
