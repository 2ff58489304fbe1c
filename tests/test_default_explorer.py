"""The parts of the default explorer."""

from collections import Counter

import numpy as np
import pytest
import torch
import toy_envs
from gymnasium import spaces
from test_bonus_properties import raw, walk
from training import Training


def test_scout_pays_each_new_detail_once_an_episode():
    bonus = raw("scout", spaces.MultiDiscrete([3, 3]))
    # The whole and one entry are new; then only the whole and the other; then nothing.
    assert walk(bonus, [[0, 0], [1, 0], [1, 2], [1, 0], [0, 2]], ends=[3]) == [2, 2, 0, 1]
    # In a second episode, a second sight of the whole and of the 1, and a first of the other 1.
    assert walk(bonus, [[0, 0], [1, 0], [1, 1]]) == pytest.approx([2 * 2**-0.5, 2])


def test_scout_equals_a_plain_loop_on_grids_of_symbols():
    space, rng = spaces.MultiDiscrete(np.full((2, 3, 2), 3)), np.random.default_rng(0)
    bonus = raw("scout", space, num_envs=3)
    episodes, seen, fresh = Counter(), [set(), set(), set()], [True] * 3

    def details(grid):
        return {grid.tobytes(), *((i, *cell) for i, cell in enumerate(grid.reshape(-1, 2)))}

    for _ in range(5):
        obs, next_obs = rng.integers(3, size=(2, 9, 3, *space.shape))
        done, expected = rng.random((9, 3)) < 0.1, []
        for t, env in np.ndindex(done.shape):
            if fresh[env]:
                seen[env] = details(obs[t, env])
            new = details(next_obs[t, env]) - seen[env]
            seen[env] |= new
            episodes.update(new)
            expected.append(sum(episodes[detail] ** -0.5 for detail in new))
            fresh[env] = done[t, env]
        scores = bonus.process(obs, np.zeros((9, 3), int), next_obs, done)
        np.testing.assert_allclose(scores.ravel(), expected, rtol=1e-5)


def test_scout_sees_an_image_as_tiles():
    frames = np.zeros((3, 32, 32), np.uint8)
    frames[1, :2, :4] = frames[2, :2, :2] = 255
    # Two tiles light up. When one goes dark again, only the whole is new.
    assert walk(raw("scout", spaces.Box(0, 255, (32, 32), np.uint8)), frames) == [3, 1]


@pytest.mark.parametrize(("success", "weight"), [(0, 2), (0.05, 1), (0.11, 0)])
def test_the_barrier_falls_as_episodes_succeed(success, weight):
    ppo, weights = Training("CartPole-v1", "ppo", "none", rollout=4, barrier=2.0), []
    ppo.strategy.schedule.did_well.extend([True] * round(100 * success))
    ppo.agents[0]._update = lambda barrier, *_: weights.append(barrier) or {}
    ppo.advance(4)
    assert {barrier.item() for barrier in weights} == {weight}


@pytest.mark.parametrize(("env", "ignored"), [("MountainCar-v0", True), ("CartPole-v1", False)])
def test_the_explorer_ignores_rewards_until_most_episodes_succeed(env, ignored):
    ppo = Training(env, "ppo", "scout", "decoupled")
    ppo.advance(320)
    extrinsic_values = ppo.agents[0].predict(ppo.rollout()).values[..., 0]
    assert (extrinsic_values == 0).all() == ignored


def test_the_default_solves_a_maze_that_plain_ppo_never_does(train, no_report):
    pytest.importorskip("minigrid")
    task = {"env": "MiniGrid-MultiRoom-N4-S5-v0", "steps": 200_000}
    assert train(**task).summary.termination_rate[0] >= 0.9
    assert train(**task, bonus="none").summary.termination_rate[0] == 0


@pytest.mark.parametrize("recurrent", [False, True])
def test_the_exploiter_acts_in_its_environments_once_it_has_a_success(recurrent):
    def actions_after_a_rollout(rewards):
        settings = {"num_envs": 4, "rollout": 8, "exploit_share": 0.5, "recurrent": recurrent}
        ppo = Training(
            toy_envs.Counter, "ppo", "rnd", "decoupled", {"rewards": rewards}, **settings
        )
        ppo.advance(8)
        for agent, logits in zip(ppo.agents, ([50.0, 0], [0, 50.0]), strict=True):
            agent.network.actor.output.layers[0].bias.data[:] = torch.tensor(logits)
        rollout = ppo.rollout()
        acted = ppo.strategy._behaviour(*(agent.predict(rollout) for agent in ppo.agents))
        assert acted.log_probs.min() > -1e-6  # each step is credited to the policy that took it
        return rollout.transitions.action[-1].ravel().tolist()

    assert actions_after_a_rollout((0, 0, 1)) == [0, 0, 1, 1]
    assert actions_after_a_rollout((0, -1, 0)) == [0, 0, 0, 0]


def test_neither_warming_up_nor_a_restart_counts_as_success():
    settings = {"num_envs": 2, "rollout": 8, "warmup": 64, "barrier": 1.0}
    ppo = Training("MountainCar-v0", "ppo", env_args={"max_episode_steps": 20}, **settings)
    ppo.advance(48)
    ppo.collector.reset(1)
    ppo.advance(48)
    assert list(ppo.strategy.schedule.did_well) == [False] * 8


def test_scout_pays_nothing_for_standing_still_among_many_numbers():
    points = np.random.default_rng(0).uniform(-1, 1, (200, 4096))
    scores = walk(raw("scout", spaces.Box(-1, 1, (4096,))), [*points, points[-1], points[-1]])
    assert scores[-3] > 0 and scores[-2:] == [0, 0]


@pytest.mark.slow
def test_plain_ppo_finds_the_end_of_acrobots_costs(train, no_report):
    brief = {"steps": 16_000, "eval_every": 16_000, "eval_episodes": 1, "final_episodes": 4}
    assert train("Acrobot-v1", bonus="none", seeds=3, **brief).summary.final_return.min() > -200


def test_errors_in_a_solved_tasks_values_are_not_scaled_up():
    ppo = Training(toy_envs.Counter, "ppo", "none", None, {"rewards": (1, 1, 1)}, gamma=0.0)
    agent, advantages = ppo.agents[0], []
    agent._update = lambda *batch: advantages.append(batch[5]) or {}
    rollout = ppo.rollout()
    own, streams = agent.predict(rollout), ppo.strategy.reward_streams(agent.role, rollout, None)
    errors = 1e-3 * torch.randn(own.values.shape).sign()
    agent.learn(rollout, streams, own._replace(values=1 + errors), own, 0.0)
    assert torch.cat(advantages).abs().mean() == pytest.approx(1e-3 / 0.1, rel=0.1)
