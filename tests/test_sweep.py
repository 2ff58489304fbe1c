import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from helpers import stored

from outrider.envs.finite import solver
from outrider.envs.finite.env import FiniteEnv
from outrider.envs.finite.mdp import FiniteMDP
from outrider.envs.make import EnvSource
from outrider.envs.task import inspect_task

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.mark.parametrize("shuffle", [{}, {"action_seed": 3}])
@pytest.mark.parametrize(
    ("name", "env_args", "target"),
    [
        ("BlockingMaze", {}, 100),
        ("ShortcutMaze", {}, 175),
        ("DeepSea", {}, 208),
        ("Hallway", {}, 700),
        ("Hallway", {"right": 10}, 700),
    ],
)
def test_beats_the_thesis_with_one_setting(train, name, env_args, target, shuffle):
    result = train(
        f"outrider/{name}-v0", "sweep", preset="thesis", seeds=100, env_args=env_args | shuffle
    )
    assert result.summary.aulc.mean() >= target


def test_is_the_default_and_solves_deep_sea_50(train):
    summary = train("outrider/DeepSea-v0", env_args={"size": 50}, steps=50 * 2600, seeds=3).summary
    assert set(summary.learner) == {"sweep"} and set(summary["mode"]) == {"decoupled"}
    assert list(summary.final_return) == pytest.approx([0.99] * 3)


@pytest.mark.parametrize("env", ["FrozenLake8x8-v1", "CliffWalkingSlippery-v1", "Taxi-v4"])
def test_comes_within_5_percent_on_stochastic_tasks(train, env):
    result, mdp = train(env, steps=300_000, seeds=3), inspect_task(EnvSource(env)).mdp
    exact = [
        solver.policy_return(mdp, actions, 1, 1000) for actions in stored(result).policy["actions"]
    ]
    assert np.mean(exact) == pytest.approx(solver.optimal_return(mdp, 1, 1000), rel=0.05)
    assert list(result.summary.final_return) == pytest.approx(exact, rel=0.03)


def test_recovers_from_a_change_amid_noise(train):
    env_args = {"slip": 0.2, "change_at": 5000}
    result = train(
        "outrider/BlockingMaze-v0",
        "sweep",
        preset="thesis",
        steps=12_000,
        eval_every=1000,
        seeds=10,
        env_args=env_args,
    )
    best = solver.optimal_return(
        gymnasium.make("outrider/BlockingMaze-v0", **env_args).unwrapped.mdp, 0.95, 100, phase=1
    )
    assert result.summary.final_discounted_return.mean() > 0.95 * best


def random_mdp(rng, outcomes):
    shape = (1, 12, 5, outcomes)
    return FiniteMDP(
        successors=rng.integers(12, size=shape),
        probabilities=rng.dirichlet(np.ones(outcomes), shape[:-1]),
        rewards=rng.normal(size=shape),
        terminals=rng.random(shape) < 0.1,
        start=np.eye(12)[0],
        horizon=50,
    )


@pytest.mark.parametrize("outcomes", [1, 3])
@pytest.mark.parametrize("world", range(4))
def test_finds_the_exact_solvers_optimum_in_random_mdps(train, world, outcomes):
    mdp = random_mdp(np.random.default_rng(world), outcomes)
    result = train(lambda: FiniteEnv(mdp), steps=100_000, gamma=0.8, final_episodes=1)
    value = solver.policy_return(mdp, stored(result).policy["actions"][0], 0.8, 50)
    assert value == pytest.approx(
        solver.optimal_return(mdp, 0.8, 50), rel=1e-3 if outcomes == 1 else 0.02
    )


def test_values_converge_to_the_exact_ones_with_few_backups_a_step(train):
    result = train("outrider/Maze-v0", "sweep", steps=20_000, gamma=0.95, backups=3)
    mdp = gymnasium.make("outrider/Maze-v0").unwrapped.mdp
    floor = mdp.reachable[0]
    exact = solver.optimal_q(mdp, 0.95).max(axis=1)
    np.testing.assert_allclose(
        stored(result).maps["q"][-1].max(axis=1)[floor], exact[floor], rtol=1e-3
    )
    assert result.summary.backups_per_step[0] <= 2 * 3


class Bandit(gymnasium.Env):
    """The first arm pays 1, and the second 0.5, each with noise. At `change` the first stops."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def __init__(self, noise, change):
        self.noise, self.change, self.steps = noise, change, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        self.steps += 1
        mean = 0.5 if action else float(self.steps < self.change)
        return 0, mean + self.noise * self.np_random.normal(), True, False, {}


@pytest.mark.parametrize(("noise", "change", "arm"), [(0, 3990, 1), (0.3, 3900, 1), (1, 10**9, 0)])
def test_tells_a_changed_reward_from_a_noisy_one(train, noise, change, arm):
    result = train(
        Bandit, env_args={"noise": noise, "change": change}, steps=4000, eval_every=4000, seeds=5
    )
    assert list(stored(result).policy["actions"][:, 0]) == [arm] * 5


def test_pairs_beyond_the_time_limit_do_not_trap_the_explorer(train):
    # The left end cannot be acted in within 13 steps, and the shortcut opens late.
    env_args = {"max_episode_steps": 13, "change_at": 5000}
    result = train("outrider/ShortcutMaze-v0", "sweep", steps=10_000, seeds=10, env_args=env_args)
    assert (result.summary.final_return == 1).all()


def test_defaults_solve_a_long_winding_maze_file(train, tmp_path):
    rows = [
        "." * 200 if row % 2 == 0 else "#" * 199 + "." if row % 4 == 1 else "." + "#" * 199
        for row in range(199)
    ]
    (tmp_path / "snake.txt").write_text("S" + "\n".join(rows)[1:-200] + "G" + "." * 199)
    assert train(tmp_path / "snake.txt", steps=400_000).summary.final_return[0] == 1


def test_memory_follows_what_has_been_seen(train):
    def agent_bytes(steps):
        result = train(
            "outrider/EmptyMaze-v0",
            env_args={"size": 200, "max_episode_steps": 10**6},
            steps=steps,
            out=str(steps),
        )
        return result.summary.agent_bytes[0] - 4 * 200 * 200  # less the index of states

    assert agent_bytes(200) < agent_bytes(20_000) / 30


@pytest.mark.parametrize("mode", ["integrated", "decoupled", "decoupled-intrinsic"])
@pytest.mark.parametrize(
    "bonus", ["recency", "novelty", "prediction", "dance*novelty", "recency+novelty"]
)
@pytest.mark.parametrize("learner", ["dyna", "sweep"])
def test_every_tabular_combination_learns(train, learner, bonus, mode):
    result = train(
        "outrider/DeepSea-v0", learner, bonus, mode, env_args={"size": 6}, steps=10_000, seeds=10
    )
    assert result.summary.final_return.mean() > 0.75


@pytest.mark.slow
def test_no_seed_is_left_on_a_poor_route_by_a_few_unlucky_tries(train, no_report):
    summary = train("FrozenLake8x8-v1", seeds=22, eval_every=100_000, final_episodes=1000).summary
    assert summary.final_return.min() > 0.7  # the optimum within the time limit is 0.91
