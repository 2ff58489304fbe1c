"""The DANCE paper's section 5 against the exact solver, and the limits of its bonus."""

from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from helpers import stored

import outrider
from outrider.envs.finite import solver
from outrider.envs.finite.env import FiniteEnv
from outrider.envs.finite.mdp import FiniteMDP

pytestmark = pytest.mark.usefixtures("no_report")
GAMMA, LIMIT = 0.95, 12


def with_clock(mdp, omega):
    """States become (time, state), episodes end at LIMIT, and step t earns ω·t more."""
    t, shape = np.arange(LIMIT)[:, None, None, None], (1, -1, *mdp.successors.shape[2:])
    return FiniteMDP(
        successors=(mdp.successors[0] + mdp.n_states * np.minimum(t + 1, LIMIT - 1)).reshape(shape),
        probabilities=(mdp.probabilities[0] + 0 * t).reshape(shape),
        rewards=(mdp.rewards[0] + omega * (t + 1)).reshape(shape),
        terminals=(mdp.terminals[0] | (t == LIMIT - 1)).reshape(shape),
        start=np.pad(mdp.start, (0, (LIMIT - 1) * mdp.n_states)),
    )


def task_return(mdp, shaped):
    """The share of the true optimum that the best policy under `shaped` rewards earns."""
    earned = solver.policy_return(mdp, solver.optimal_q(shaped, GAMMA).argmax(axis=1), GAMMA, LIMIT)
    return earned / solver.optimal_return(mdp, GAMMA, LIMIT)


def chain(successors, rewards, terminals):
    return FiniteMDP.deterministic(
        np.array(successors), np.array(rewards, float), np.array(terminals, bool), horizon=LIMIT
    )


# Finish now for 1, or wait.
WAITING_ROOM = chain([[0, 0]], [[1, 0]], [[1, 0]])
# No episode ends early. State 0 pays 0.1 for staying; state 3, three steps away, pays nothing.
FAR_END = chain(
    [[0, 1], [0, 2], [1, 3], [2, 3]], [[0.1, 0], [0, 0], [0, 0], [0, 0]], np.zeros((4, 2))
)


@pytest.mark.parametrize("seed", range(5))
def test_theorem_4_holds_for_a_bonus_of_omega_t_and_equal_lengths(seed):
    rng, shape = np.random.default_rng(seed), (1, 6, 3, 2)
    mdp = FiniteMDP(
        rng.integers(6, size=shape),
        rng.dirichlet([1, 1], shape[:3]),
        rng.normal(size=shape),
        np.zeros(shape, bool),
        np.eye(6)[0],
    )
    plain, shaped = (solver.optimal_q(with_clock(mdp, omega), GAMMA) for omega in (0, 5))
    np.testing.assert_array_equal(plain.argmax(axis=1), shaped.argmax(axis=1))


def test_it_fails_where_finishing_cuts_the_bonus_short():
    assert task_return(
        with_clock(WAITING_ROOM, 0), with_clock(WAITING_ROOM, 0.05)
    ) == pytest.approx(GAMMA ** (LIMIT - 1))


def test_it_fails_because_the_learned_bonus_is_of_the_state_and_not_the_time():
    walk = sum(np.eye(4)[FAR_END.successors[0, :, action, 0]] for action in (0, 1)) / 2
    occupancy = np.array([np.linalg.matrix_power(walk, t)[0] for t in range(1, LIMIT + 1)])
    mean_arrival = np.arange(1, LIMIT + 1) @ occupancy / occupancy.sum(axis=0) / LIMIT
    learned = replace(FAR_END, rewards=FAR_END.rewards + mean_arrival[FAR_END.successors])
    assert task_return(FAR_END, learned) == 0
    assert task_return(with_clock(FAR_END, 0), with_clock(FAR_END, 1 / LIMIT)) == pytest.approx(1)


@pytest.mark.parametrize("mdp", [WAITING_ROOM, FAR_END], ids=["waiting room", "far end"])
@pytest.mark.parametrize("learner", ["dyna", "dqn"])
def test_decoupled_dance_finds_the_optimum_on_both(train, mdp, learner):
    result = train(
        lambda: FiniteEnv(mdp),
        learner,
        "dance",
        "decoupled",
        beta=1.0,
        gamma=GAMMA,
        steps=4000,
        seeds=2,
    )
    assert list(result.summary.final_discounted_return) == pytest.approx(
        [solver.optimal_return(mdp, GAMMA, LIMIT)] * 2
    )


def test_integrated_dance_runs_out_the_clock(train):
    result = train(
        lambda: FiniteEnv(WAITING_ROOM),
        "dyna",
        "dance",
        "integrated",
        beta=1.0,
        gamma=GAMMA,
        steps=4000,
        seeds=2,
    )
    assert list(result.summary.final_return) == [0, 0]


def test_theorem_5_the_bonus_rises_along_the_learned_path():
    result = outrider.run_study("dance-intuition", quiet=True, workers=1)
    policy = outrider.load(result.out, which={"bonus": "dance"})
    env = gymnasium.make(policy.settings.env, **policy.settings.env_args)
    obs, path, done = env.reset()[0], [], False
    while not done and len(path) < 20:
        obs, _, done, _, _ = env.step(policy(obs))
        path.append(obs.argmax())
    assert len(path) == 8
    # Each cell's bonus settles at when it is usually reached, so neighbours can change places.
    bonuses = stored(result, "dance").maps["bonus"][-1][path]
    assert bonuses[-2:].mean() > 1.25 * bonuses[:2].mean()
    assert (
        stored(result, "rnd").maps["bonus"][-1][path].max()
        < stored(result, "dance").maps["bonus"][-1][path].min() / 10
    )


def test_section_5_3s_potential_is_of_time_and_shifts_every_value_at_a_time_alike():
    omega = 0.3
    potential = np.array(
        [sum(omega * i / GAMMA ** (t + 1 - i) for i in range(t + 1)) for t in range(LIMIT + 1)]
    )
    # Shaping by a potential Φ adds γ^(steps left)·Φ(end) − Φ(now) to each value.
    shifts = GAMMA ** np.arange(LIMIT, 0, -1) * potential[LIMIT] - potential[:LIMIT]
    plain, shaped = (solver.optimal_q(with_clock(FAR_END, weight), GAMMA) for weight in (0, omega))
    by_time = (shaped - plain).reshape(LIMIT, -1)
    np.testing.assert_allclose(by_time, np.broadcast_to(shifts[:, None], by_time.shape))


def settled(name, space, draw_episodes):
    """A bonus after 300 batches of 16 ten-step episodes, with the last batch's observations."""
    bonus = outrider.make_bonus(name, space, spaces.Discrete(2), 16, normalize=False, horizon=10)
    rng, done = np.random.default_rng(0), np.arange(10)[:, None].repeat(16, axis=1) == 9
    for _ in range(300):
        obs, action = draw_episodes(rng)
        bonuses = bonus.process(obs[:-1], action, obs[1:], done)
    return bonuses, obs[1:]


def test_dance_pays_a_states_mean_arrival_time_and_not_the_time_of_each_visit():
    path = np.array([0, 1, 2, 3, 4, 5, 4, 3, 2, 1, 6])[:, None].repeat(16, axis=1)
    bonuses, _ = settled("dance", spaces.Discrete(7), lambda rng: (path, 0 * path[1:]))
    # States 1 to 5 are reached at step 5 on average, and state 6 at step 10.
    assert bonuses[:, 0] == pytest.approx([0.5] * 9 + [1], abs=0.03)


def test_with_a_clock_in_view_dance_reads_the_clock_and_ignores_progress():
    def random_walks(rng):
        action = rng.integers(2, size=(10, 16))
        position = np.vstack([np.zeros((1, 16), int), action.cumsum(axis=0)])
        return np.stack([position, np.arange(11)[:, None] + 0 * position], axis=-1), action

    bonuses, obs = settled("dance", spaces.MultiDiscrete([11, 11]), random_walks)
    assert np.abs(bonuses - obs[..., 1] / 10).mean() < 0.05
    assert np.ptp(obs[-1, :, 0]) >= 4 and np.ptp(bonuses[-1]) < 0.1


@pytest.mark.parametrize(("name", "hooked"), [("icm", True), ("dance", False)])
def test_a_noisy_television_holds_prediction_error_but_not_dance(name, hooked):
    def two_rooms(rng):
        """Half the agents are in a room with a set that shows one of 8 channels at random."""
        watching = np.arange(16) % 2 + np.zeros((11, 1), int)
        return np.stack(
            [watching, watching * rng.integers(8, size=(11, 16))], axis=-1
        ), rng.integers(2, size=(10, 16))

    bonuses, obs = settled(name, spaces.MultiDiscrete([2, 8]), two_rooms)
    ratio = bonuses[obs[..., 0] == 1].mean() / bonuses[obs[..., 0] == 0].mean()
    assert ratio > 10 if hooked else ratio == pytest.approx(1, abs=0.1)
