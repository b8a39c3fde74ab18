import json
import subprocess
import sys

from tests.support.processes import ROOT

EXAMPLE = str(ROOT / "examples" / "support_agent.py")


def test_it_pauses_then_refunds_once():
    lines = subprocess.check_output([sys.executable, EXAMPLE], text=True).splitlines()
    assert lines[:2] == ["The run is paused.", "Paying $64.00 for order 1042."]
    assert lines[2].startswith("Sorry about the kettle.")


def test_its_commands_work_from_separate_processes(tmp_path):
    def kx(*words):
        command = [sys.executable, "-m", "kortecx_cli", *words, "--store", str(tmp_path)]
        return subprocess.run(command, capture_output=True, text=True)

    message = "message=Order 1042 arrived broken"
    assert kx("run", "support", "--app", EXAMPLE, "--set", message).returncode == 3
    (approval,) = json.loads(kx("approvals", "list", "--json").stdout)["approvals"]
    assert kx("approvals", "approve", approval["approval_id"]).returncode == 0
    assert "$64.00 is on its way" in kx("runs", "resume", "latest", "--app", EXAMPLE).stdout
