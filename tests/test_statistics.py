"""Against SciPy's statistics, brute force and simulation."""

import numpy as np
import pytest
from scipy import stats

from outrider.study import aggregates
from outrider.study.statistics import mean_interval, rank, welch


def test_an_interval_counts_seeds():
    assert mean_interval(np.array([0, 0, 0, 1, 1])) == pytest.approx((0.4, 0.68), abs=0.001)
    assert str(mean_interval(np.array([0.4]))) == "0.400"


@pytest.mark.parametrize("seed", range(5))
def test_t_and_welch_intervals_equal_scipys(seed):
    rng = np.random.default_rng(seed)
    first, second = rng.normal(size=rng.integers(2, 9)), rng.normal(1, 3, size=rng.integers(2, 9))
    mean, margin = mean_interval(first)
    assert (mean - margin, mean + margin) == pytest.approx(
        stats.ttest_1samp(first, 0).confidence_interval()
    )
    lead, margin = welch(first, second)
    assert (lead - margin, lead + margin) == pytest.approx(
        stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    )


@pytest.mark.parametrize(("methods", "seeds"), [(2, 2), (2, 3), (6, 3), (4, 10)])
@pytest.mark.parametrize("draw", ["normal", "all or nothing"])
def test_identical_methods_rarely_get_a_winner(methods, seeds, draw):
    rng, shape = np.random.default_rng(0), (2000, methods, seeds)
    trials = rng.normal(size=shape) if draw == "normal" else rng.integers(2, size=shape)
    assert np.mean([rank(list(trial)).has_winner for trial in trials]) <= 0.05


def test_a_real_difference_gets_a_winner():
    ranking = rank(
        [np.array([1.0, 1.1, 0.9]), np.array([5.0, 5.1, 4.9]), np.array([2.0, 2.1, 1.9])]
    )
    assert ranking.order == [1, 2, 0] and ranking.has_winner
    assert (
        rank([np.ones(5), np.zeros(5)]).has_winner
        and not rank([np.ones(1), np.zeros(1)]).has_winner
    )


def test_interquartile_mean():
    scores = np.random.default_rng(0).exponential(size=(3, 8))
    assert aggregates.interquartile_mean(list(scores)) == pytest.approx(
        stats.trim_mean(scores.ravel(), 0.25)
    )
    more_seeds = [np.repeat(scores[0], 5), *scores[1:]]
    assert aggregates.interquartile_mean(more_seeds) == pytest.approx(
        stats.trim_mean(scores.ravel(), 0.25)
    )


def test_probability_of_improvement_and_profiles():
    rng = np.random.default_rng(0)
    first, second = list(rng.integers(4, size=(3, 5))), list(rng.integers(3, size=(3, 7)))
    wins = [
        np.mean([(x > y) + (x == y) / 2 for x in a for y in b])
        for a, b in zip(first, second, strict=True)
    ]
    assert aggregates.probability_of_improvement(first, second) == pytest.approx(np.mean(wins))
    tasks = [np.array([0.0, 1.0]), np.array([0.2, 0.4, 0.6, 0.8])]
    assert aggregates.profile(tasks, np.array([0, 0.5, 0.9])).tolist() == [0.75, 0.5, 0.25]


@pytest.mark.parametrize("seeds", [40, 1000])
def test_the_stratified_bootstrap_agrees_with_scipys(seeds):
    tasks = list(np.random.default_rng(0).normal([[0], [1], [5]], size=(3, seeds)))
    _, low, high = aggregates.bootstrap(aggregates.interquartile_mean, tasks)

    def trimmed(*samples, axis):
        return stats.trim_mean(np.concatenate(samples, axis), 0.25, axis)

    expected = stats.bootstrap(
        tasks, trimmed, method="percentile", n_resamples=2000, rng=np.random.default_rng(1)
    ).confidence_interval
    assert (low, high) == pytest.approx(expected, abs=0.08 * (high - low))


def test_too_few_seeds_get_no_bootstrap_interval():
    value, low, high = aggregates.bootstrap(
        aggregates.interquartile_mean, [np.arange(4.0), np.arange(4.0)]
    )
    assert value == 1.5 and np.isnan([low, high]).all()


def test_unsolved_runs_count_at_their_budget():
    curves = np.array([[0, 1, 0], [np.nan, 0.2, 0.4], [1, 1, 1]])
    steps, solved = aggregates.steps_to_reach(curves, np.array([10, 20, 30]), 0.9, budget=30)
    assert steps.tolist() == [20, 30, 10] and solved.tolist() == [True, False, True]
