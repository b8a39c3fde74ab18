"""How a score moved, with a 95% confidence interval over the pairs of runs."""

import math
import statistics
from collections.abc import Sequence

from msgspec import Struct

_CONFIDENCE = 0.95
_Z = statistics.NormalDist().inv_cdf((1 + _CONFIDENCE) / 2)


class ScoreSummary(Struct, frozen=True):
    """One scorer, over the rows in which it scored both runs."""

    name: str
    pairs: int
    before: float | None
    """The mean. Like `after` and `difference`, None without pairs."""
    after: float | None
    difference: float | None
    low: float | None
    """With `high`, the 95% confidence interval of `difference`. None under two pairs."""
    high: float | None
    better: int
    """The rows whose score rose."""
    worse: int


def summarize(name: str, pairs: Sequence[tuple[float, float]]) -> ScoreSummary:
    """Each pair is one run's score before and after the change."""
    differences = [after - before for before, after in pairs]
    better = sum(difference > 0 for difference in differences)
    worse = sum(difference < 0 for difference in differences)
    interval: tuple[float | None, float | None] = (None, None)
    if len(pairs) >= 2 and all(score in (0, 1) for pair in pairs for score in pair):
        interval = _interval_of_shares(better, worse, len(pairs))
    elif len(pairs) >= 2:
        interval = _interval_of_means(differences)
    return ScoreSummary(
        name=name,
        pairs=len(pairs),
        before=statistics.fmean(before for before, _ in pairs) if pairs else None,
        after=statistics.fmean(after for _, after in pairs) if pairs else None,
        difference=statistics.fmean(differences) if pairs else None,
        low=interval[0],
        high=interval[1],
        better=better,
        worse=worse,
    )


def _interval_of_means(differences: list[float]) -> tuple[float, float]:
    """Student's paired interval."""
    count = len(differences)
    mean = statistics.fmean(differences)
    margin = t_quantile(count - 1) * statistics.stdev(differences) / math.sqrt(count)
    return mean - margin, mean + margin


def _interval_of_shares(better: int, worse: int, count: int) -> tuple[float, float]:
    """Bonett and Price's interval for pass-or-fail scores, which adds one pair of each kind.

    Student's would have no width where all rows agree, and so call three passes a certainty.
    """
    rose = (better + 1) / (count + 2)
    fell = (worse + 1) / (count + 2)
    margin = _Z * math.sqrt((rose + fell - (rose - fell) ** 2) / (count + 2))
    return max(rose - fell - margin, -1.0), min(rose - fell + margin, 1.0)


def t_quantile(degrees: int) -> float:
    """The t within plus or minus which 95% of Student's distribution lies."""
    low = 0.0
    high = math.pi / 2
    for _ in range(50):
        angle = (low + high) / 2
        if _share_within(angle, degrees) < _CONFIDENCE:
            low = angle
        else:
            high = angle
    return math.sqrt(degrees) * math.tan(high)


def _share_within(angle: float, degrees: int) -> float:
    """P(|T| < t), where t = sqrt(degrees) * tan(angle). For whole degrees it is a finite series."""
    cosine = math.cos(angle)
    is_odd = degrees % 2
    term = cosine if is_odd else 1.0
    total = 0.0
    for power in range(is_odd, degrees - 1, 2):
        total += term
        term *= cosine * cosine * (power + 1) / (power + 2)
    series = math.sin(angle) * total
    return (angle + series) * 2 / math.pi if is_odd else series
