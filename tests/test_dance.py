"""DANCE's Theorem 1, on a fixed trajectory."""

import numpy as np
import pytest
from gymnasium import spaces

import outrider

# State 2 is reached at steps 2, 4 and 9.
PATH = np.array([0, 1, 2, 3, 2, 4, 5, 6, 7, 2, 8])
EPISODE = (PATH[:-1, None], np.zeros((10, 1), int), PATH[1:, None], np.arange(10)[:, None] == 9)
MEAN_ARRIVAL = np.array([1, 5, 3, 5, 5, 6, 7, 8, 5, 10]) / 10


def bonuses_over_time(name, **signal):
    bonus = outrider.make_bonus(
        name, spaces.Discrete(10), spaces.Discrete(2), normalize=False, horizon=10, lr=1e-3
    )
    return np.array([bonus.process(*EPISODE, **signal)[:, 0] for _ in range(400)])


def test_dance_starts_as_novelty_and_settles_at_the_mean_arrival_step():
    dance, rnd = bonuses_over_time("dance"), bonuses_over_time("rnd")
    np.testing.assert_allclose(dance[0] ** 2, rnd[0], rtol=1e-4)
    assert rnd[0].min() > 0.01
    np.testing.assert_allclose(dance[-1], MEAN_ARRIVAL, atol=0.01)
    assert (rnd[-1] < 1e-3 * rnd[0]).all()


def test_a_difficulty_signal_replaces_the_step_number():
    signal = PATH[1:, None] / 20
    assert bonuses_over_time("dance", difficulty=signal)[-1] == pytest.approx(
        signal[:, 0], abs=0.01
    )
