import subprocess
import sys

from tests.support.processes import ROOT


def test_first_prompt_is_shown_to_lose_the_policy_and_the_second_to_keep_it():
    example = str(ROOT / "examples" / "improve_prompt.py")
    printed = subprocess.check_output([sys.executable, example], text=True)
    first, _, second = printed.partition("brief, with the policy:")
    assert "quotes_policy: 1 -> 0.5 (-0.5, 95% interval" in first
    assert "0 better and 12 worse of 24" in first
    assert "quotes_policy: 1 -> 1 (+0," in second
    assert "short: 0 -> 1 (+1," in second
    assert "saved $0.2160" in second
    assert printed.endswith("Emails sent: 24, all by the first runs.\n")
