"""Deep learners really learn."""

import numpy as np
import pytest
import torch
from helpers import assert_same_learning, slow
from toy_envs import ACTIONS, OBSERVATIONS, Echo

import outrider

pytestmark = pytest.mark.usefixtures("no_report")
MODES = ["integrated", "decoupled", slow("decoupled-intrinsic")]
# These take several times as long as "float image" and "dict", which have images too.
IMAGES = ("channels first", "channels last", "grey")
QUICK = {
    "ppo": {"rollout": 16, "batch_size": 64, "steps": 6000, "eval_greedy": True},
    "dqn": {"steps": 2000, "n_step": 1},
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("learner", "steps"), [("dqn", 8000), ("ppo", 40_000)])
def test_each_learner_in_each_mode_finds_the_shortest_path(train, learner, steps, mode):
    maze = {"layout": "S...\n.##.\n.#..\n...G", "max_episode_steps": 30}
    result = train(
        "outrider/Maze-v0", learner, "rnd", mode, env_args=maze, steps=steps, gamma=0.9, beta=0.01
    )
    assert result.summary.final_discounted_return[0] > 0.9 * 0.9**5


@pytest.mark.parametrize("sees", [slow(sees) if sees in IMAGES else sees for sees in OBSERVATIONS])
@pytest.mark.parametrize("learner", ["dqn", "ppo"])
def test_every_kind_of_observation(train, learner, sees):
    result = train(Echo, learner, "dance", "integrated", env_args={"sees": sees}, **QUICK[learner])
    assert result.summary.final_return[0] > 0.9

    policy, env = outrider.load(result.out), Echo(sees)
    assert np.mean([env.step(policy(env.reset(seed=seed)[0]))[1] for seed in range(50)]) > 0.9


@pytest.mark.parametrize("does", ACTIONS)
@pytest.mark.parametrize("mode", ["integrated", "decoupled-intrinsic"])
def test_every_kind_of_action(train, does, mode):
    result = train(Echo, "ppo", "rnd", mode, env_args={"does": does}, **QUICK["ppo"])
    assert result.summary.final_return[0] == 1

    policy, env = outrider.load(result.out), Echo(does=does)
    assert env.step(policy(env.reset(seed=0)[0]))[1] == 1


@pytest.mark.parametrize("mode", ["integrated", slow("decoupled-intrinsic")])
def test_only_the_recurrent_policy_remembers(train, mode):
    def final_return(recurrent):
        settings = {"steps": 30_000, "rollout": 32, "final_episodes": 400, "recurrent": recurrent}
        return train("outrider/Recall-v0", "ppo", "rnd", mode, **settings).summary.final_return[0]

    assert final_return(True) > 0.9
    assert final_return(False) < 0.6


@pytest.mark.slow
def test_cartpole_reaches_475(train):
    assert train("CartPole-v1", "ppo", "none", steps=120_000).summary.final_return[0] >= 475


@pytest.mark.parametrize("learner", ["dqn", "ppo"])
def test_beta_0_gives_the_run_with_no_bonus(train, learner):
    shared = {"env": "CartPole-v1", "learner": learner, "mode": "integrated", "steps": 3000}
    assert_same_learning(
        train(bonus="none", out="a", **shared),
        train(bonus="dance", beta=0, out="b", **shared),
        apart_from=["bonus"],
    )


@pytest.mark.parametrize("learner", ["dqn", "ppo"])
def test_reward_free_runs_cannot_tell_rewards_apart_but_log_them(train, learner):
    def run(scale):
        def make():
            import gymnasium

            return gymnasium.wrappers.TransformReward(
                gymnasium.make("CartPole-v1"), lambda r: scale * r
            )

        result = train(make, learner, "rnd", "integrated", steps=3000, reward_free=True)
        return result.summary.iloc[0]

    plain, negated = run(1), run(-1)
    assert plain.episodes == negated.episodes and plain.final_return == -negated.final_return > 0


class LevelOnly(torch.nn.Module):
    def __init__(self, space):
        super().__init__()
        self.layer = torch.nn.Linear(space["inner"]["level"].shape[0], 16)

    def forward(self, obs):
        assert obs["picture"].shape[1:] == (9, 9, 3) and obs["inner"]["kind"].dtype == torch.int64
        return self.layer(obs["inner"]["level"])


@pytest.mark.parametrize("learner", ["dqn", "ppo"])
def test_the_users_own_encoder(train, learner):
    result = train(
        Echo, learner, "none", env_args={"sees": "dict"}, encoder=LevelOnly, **QUICK[learner]
    )
    assert result.summary.final_return[0] > 0.8
    with pytest.raises(outrider.UsageError, match="name the encoder again"):
        outrider.load(result.out)
    played = outrider.evaluate(result.out, 50, env=Echo, encoder="test_learning:LevelOnly")
    assert played["return"].mean() > 0.8


def test_environments_in_processes_give_the_same_run(train):
    shared = {
        "env": "CartPole-v1",
        "learner": "ppo",
        "steps": 512,
        "num_envs": 2,
        "eval_episodes": 1,
        "final_episodes": 1,
    }
    assert_same_learning(train(out="a", **shared), train(backend="processes", out="b", **shared))
