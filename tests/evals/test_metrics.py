import pytest

from kortecx.evals._metrics import groundedness, tool_call_f1, tool_order
from kortecx.evals.suites import ToolUse

ONE, TWO, ANY = ToolUse("f", {"x": 1}), ToolUse("f", {"x": 2}), ToolUse("f")


@pytest.mark.parametrize(
    ("wanted", "made", "per_mille"),
    [
        ([], [], 1000),
        ([ONE], [], 0),
        ([], [ONE], 0),
        ([ONE, TWO], [TWO, ONE], 1000),
        ([ONE], [ONE, ONE], 666),
        ([ANY, ONE], [ONE, TWO], 1000),
        ([ANY, ONE], [ONE], 666),
        ([ONE], [ToolUse("f", {"x": True})], 0),
        ([ToolUse("f", {"x": 1, "y": 2})], [ToolUse("f", {"y": 2, "x": 1})], 1000),
    ],
)
def test_f1_matches_each_call_once(wanted, made, per_mille):
    assert tool_call_f1(wanted, made) == per_mille


@pytest.mark.parametrize(
    ("wanted", "made", "per_mille"),
    [("", "", 1000), ("abc", "cba", 333), ("abcd", "axcd", 750), ("ab", "aabb", 500), ("a", "", 0)],
)
def test_order_is_the_longest_common_subsequence(wanted, made, per_mille):
    assert tool_order(list(wanted), list(made)) == per_mille


@pytest.mark.parametrize(
    ("answer", "per_mille"),
    [
        ("Nothing to check.", 1000),
        ("It says “high  tide” at 4.5 m.", 1000),
        ('It says "low tide" at 4.5 m.', 500),
        ("There are 12.", 0),
        ({"count": 120, "depth": [4]}, 500),
    ],
)
def test_quotes_and_numbers_must_stand_in_the_evidence(answer, per_mille):
    assert groundedness(answer, [{"text": "The high\ntide is 4.5 m."}, 120]) == per_mille
