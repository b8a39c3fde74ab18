"""The paired confidence intervals."""

import random

import pytest

from kortecx.experiments._statistics import summarize, t_quantile


@pytest.mark.parametrize(
    ("degrees", "tabled"),
    [(1, 12.706), (2, 4.303), (3, 3.182), (9, 2.262), (30, 2.042), (1000, 1.962)],
)
def test_t_is_that_of_the_tables(degrees, tabled):
    assert t_quantile(degrees) == pytest.approx(tabled, abs=0.001)


def test_interval_is_of_the_differences_and_not_of_the_scores():
    score = summarize("s", [(100, 101), (0, 2), (-50, -47)])
    assert (score.difference, score.better, score.worse) == (2, 3, 0)
    assert (score.low, score.high) == pytest.approx((-0.484, 4.484), abs=0.001)


def test_three_passes_are_no_certainty():
    score = summarize("s", [(False, True)] * 3)
    assert score.low < 0 < score.high <= 1


def test_too_few_pairs_give_no_interval():
    assert summarize("s", []).difference is None
    assert (summarize("s", [(1, 3)]).difference, summarize("s", [(1, 3)]).low) == (2, None)


@pytest.mark.parametrize("is_bool", [True, False])
def test_interval_holds_the_true_difference_about_19_times_in_20(is_bool):
    chance = random.Random(7)

    def pair():
        if is_bool:
            return chance.random() < 0.5, chance.random() < 0.7
        before = chance.gauss(0, 10)
        return before, before + chance.gauss(0.2, 1)

    scores = [summarize("s", [pair() for _ in range(20)]) for _ in range(600)]
    assert 0.92 < sum(score.low <= 0.2 <= score.high for score in scores) / 600 < 0.985
