"""The compiled rules, against MiniGrid's own."""

import gymnasium
import numpy as np
import pytest

import outrider
from outrider.envs.backends import fastest_backend, make_envs
from outrider.envs.make import EnvSource
from outrider.envs.minigrid import compiled
from outrider.envs.task import inspect_task

pytest.importorskip("minigrid")

# Its layouts need packages of their own.
NAMES = [n for n in gymnasium.registry if n.startswith("MiniGrid-") and "WFC" not in n]
# Often forward, seldom a drop: so that random play opens doors and wins.
ODDS = np.array([3, 3, 8, 3, 1, 3, 0.2]) / 21.2


def play_both(source, steps):
    """Assert that both back ends give the same steps, and count the wins and the losses."""
    own, true = (make_envs(backend, source, 4, 1) for backend in ("grid", "gymnasium"))
    np.testing.assert_equal(own.reset(5), dict(true.reset(5)))
    wins = losses = 0
    for actions in np.random.default_rng(0).choice(7, (steps, 4), p=ODDS):
        own.send(actions)
        true.send(actions)
        step = own.recv()
        np.testing.assert_equal(step[:5], true.recv()[:5])
        wins += (step.reward > 0).sum()
        losses += (step.terminated & (step.reward == 0)).sum()
    return wins, losses


def test_every_task_that_it_accepts_plays_the_same():
    accepted = [name for name in NAMES if compiled.can_run(EnvSource(name))]
    assert len(accepted) > 50
    for name in accepted:
        play_both(EnvSource(name, {"max_steps": 40}), 90)


@pytest.mark.parametrize(
    "name", ["DoorKey-5x5", "KeyCorridorS3R1", "Unlock", "UnlockPickup", "ObstructedMaze-1Dlh"]
)
def test_wins_are_the_same(name):
    wins, _ = play_both(EnvSource(f"MiniGrid-{name}-v0", {"max_steps": 1500}), 3000)
    assert wins > 0


def test_lava_ends_the_episode_in_a_view_of_any_size():
    source = EnvSource("MiniGrid-LavaGapS5-v0", {"agent_view_size": 5})
    assert play_both(source, 300)[1] > 0


@pytest.mark.parametrize(
    "source",
    [
        EnvSource("MiniGrid-Dynamic-Obstacles-5x5-v0"),
        EnvSource("MiniGrid-MemoryS7-v0"),
        EnvSource("BabyAI-GoToRedBall-v0"),
        EnvSource("MiniGrid-DoorKey-5x5-v0", {"max_episode_steps": 9}),
    ],
)
def test_tasks_with_other_rules_are_left_to_minigrid(source):
    assert fastest_backend(source, inspect_task(source)) == "gymnasium"


def test_envpool_s_broken_multiroom_is_refused(tmp_path):
    with pytest.raises(outrider.UsageError, match="walls off the goal"):
        outrider.train("MiniGrid-MultiRoom-N6-v0", backend="envpool", out=tmp_path)


def test_a_continued_run_equals_an_unbroken_one(tmp_path):
    def weights(folder, *budgets):
        for steps in budgets:
            same = {"eval_every": 1024, "rollout": 32, "env_args": {"max_steps": 50}}
            outrider.train("MiniGrid-DoorKey-5x5-v0", steps=steps, out=folder, quiet=True, **same)
        return [weight.tolist() for weight in outrider.load(folder).network.parameters()]

    assert weights(tmp_path / "a", 1024, 3072) == weights(tmp_path / "b", 3072)
