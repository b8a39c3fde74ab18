import subprocess
import sys

from tests.support.processes import ROOT


def test_a_week_of_it_plays_in_order():
    example = str(ROOT / "examples" / "returns_desk.py")
    assert subprocess.check_output([sys.executable, example], text=True).splitlines() == [
        "Email: Please send it back with the enclosed label.",
        "Paying $40 for a dented item.",
        "Chat: Thanks for your patience. $40 is on its way.",
        "Email: Has your refund arrived?",
        "Email: Managers: refunds expire after a day, so please look at the queue daily.",
    ]
