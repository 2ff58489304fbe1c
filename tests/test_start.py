"""Starting from a stored policy, or from demonstrations."""

import json
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from helpers import slow
from toy_envs import Toy

import outrider

pytestmark = [
    pytest.mark.usefixtures("no_report"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]


class Tightrope(Toy):
    """Each step shows a cue that must be repeated, and only the last pays."""

    observation_space, action_space = spaces.Box(0, 1, (3,)), spaces.Discrete(3, start=1)

    def __init__(self, length=20):
        self.length = length

    def observe(self):
        self.cue = int(self.np_random.integers(3))
        return np.eye(3, dtype="f4")[self.cue]

    def step(self, action):
        is_right, self.t = action == 1 + self.cue, self.t + 1
        won = is_right and self.t == self.length
        return self.observe(), float(won), won or not is_right, False, {}


@pytest.fixture
def record(monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("datasets").resolve()))

    def record(env, episodes=3, **storage):
        buffers = []
        for seed in range(episodes):
            steps = {"observations": [env.reset(seed=seed)[0]], "actions": [], "rewards": []}
            for _ in range(env.length):
                steps["actions"].append(1 + env.cue)
                observation, reward, *_ = env.step(1 + env.cue)
                steps["observations"].append(observation)
                steps["rewards"].append(reward)
            ends = {"terminations": [reward > 0 for reward in steps["rewards"]]}
            ends["truncations"] = [False] * env.length
            buffers.append(minari.data_collector.EpisodeBuffer(**steps, **ends))
        given = {"observation_space": env.observation_space, "action_space": env.action_space}
        minari.create_dataset_from_buffers("rope/expert-v0", buffers, **given, **storage)
        return "rope/expert-v0"

    return record


@pytest.mark.parametrize("learner", ["ppo", "dqn"])
def test_an_easier_tasks_policy_solves_what_training_alone_does_not(train, learner):
    easy = train(Tightrope, learner, env_args={"length": 2}, steps=8000, out="easy")
    assert train(Tightrope, learner, "none", steps=1024).summary.success_rate[0] == 0
    started = train(Tightrope, bonus="none", steps=1024, init=easy.out, eval_episodes=1).summary
    assert started.learner[0] == learner and started.success_rate[0] > 0.5


def test_the_stored_architecture_is_kept_and_a_changed_policy_is_another_start(train):
    easy = {"env_args": {"length": 2}, "hidden": [7], "recurrent": True, "out": "easy"}
    train(Tightrope, steps=256, **easy)
    first = train(Tightrope, mode="integrated", steps=64, init="easy", out="hard")
    assert outrider.load("hard").settings.hidden == (7,)
    again = train(Tightrope, mode="integrated", steps=64, init=Path("easy").resolve(), out="hard")
    train(Tightrope, steps=512, **easy)
    changed = train(Tightrope, mode="integrated", steps=64, init="easy", out="hard")
    assert first.summary.run[0] == again.summary.run[0] != changed.summary.run[0]
    with pytest.raises(outrider.UsageError, match=r"hidden=\(7,\)"):
        train(Tightrope, init="easy", hidden=[8])
    with pytest.raises(outrider.UsageError, match="learner=ppo"):
        train(Tightrope, "dqn", init="easy")
    with pytest.raises(outrider.UsageError, match=r"easy has the observation_space Box"):
        train("CartPole-v1", init="easy")


@pytest.mark.parametrize(
    "settings",
    [{}, slow({"recurrent": True}), {"learner": "dqn", "mode": "integrated", "bonus": "none"}],
)
def test_demonstrations_solve_what_chance_never_would(train, record, settings):
    result = train(Tightrope, steps=3000, demos=record(Tightrope()), **settings)
    assert result.summary.success_rate[0] > 0.9


def test_a_dataset_is_the_same_by_its_id_and_its_folder(train, record):
    name = record(Tightrope(), data_format="arrow")
    runs = {
        train(Tightrope, steps=64, demos=given).summary.run[0]
        for given in (name, f"datasets/{name}")
    }
    assert len(runs) == 1


def test_a_dataset_that_does_not_fit_is_refused_by_name(train, record):
    name = record(Tightrope())
    wider = type("Wider", (Tightrope,), {"action_space": spaces.Discrete(4)})
    with pytest.raises(outrider.UsageError, match=r"action_space Discrete\(3, start=1\)"):
        train(wider, demos=name)
    with pytest.raises(outrider.UsageError, match="minari download absent-v0"):
        train(Tightrope, demos="absent-v0")
    path = Path("datasets", name, "data", "metadata.json")
    metadata = json.loads(path.read_text())
    del metadata["action_space"]
    path.write_text(json.dumps(metadata))
    with pytest.raises(outrider.UsageError, match="does not record its spaces"):
        train(Tightrope, demos=name)
