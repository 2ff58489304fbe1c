"""Missions and other text."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from toy_envs import Toy
from training import Training

import outrider
from outrider.core.spaces import ReadText
from outrider.study.config.resolve import resolve
from outrider.study.storage import stored_spaces

# The same words in another order, so that counting them is not enough.
ORDERS = ["put the ball on the box", "put the box on the ball"]


class Order(Toy):
    action_space = spaces.Discrete(2)

    def __init__(self, alone=False):
        text, self.alone = spaces.Text(30), alone
        self.observation_space = text if alone else spaces.Dict(at=spaces.Discrete(2), say=text)

    def begin(self):
        self.wanted = int(self.np_random.integers(2))

    def observe(self):
        return ORDERS[self.wanted] if self.alone else {"at": 0, "say": ORDERS[self.wanted]}

    def step(self, action):
        return self.observe(), float(action == self.wanted), True, False, {}


def test_text_becomes_two_bytes_for_each_word():
    go, twice, empty = outrider.encode_text(["go", "go, go", ""])
    assert go[:2].all() and not go[2:].any() and not empty.any()
    assert twice[[0, 1, 4, 5]].tolist() == 2 * go[:2].tolist() and twice[2:4].all()
    one, other = outrider.encode_text(["far " * 100 + end for end in ("left", "right")])
    assert one.shape == (64,) and (one[:62] == other[:62]).all() and (one != other).any()


@pytest.mark.parametrize(
    ("learner", "bonus", "alone"), [("ppo", "scout", False), ("dqn", "rnd", True)]
)
def test_a_policy_learns_to_follow_an_order(train, no_report, learner, bonus, alone):
    onnxruntime = pytest.importorskip("onnxruntime")
    given = {"steps": 3000, "env_args": {"alone": alone}}
    given |= {"warmup": 100} if learner == "dqn" else {"eval_greedy": True}
    result = train(Order, learner, bonus, "integrated", **given)
    policy = outrider.load(result.out)
    assert [policy(text if alone else {"at": 0, "say": text}) for text in ORDERS] == [0, 1]

    model = onnxruntime.InferenceSession(outrider.export(result.out, "model.onnx"))
    words = outrider.encode_text(ORDERS)
    inputs = {"observation.at": np.zeros(2, int), "observation.say": words}
    assert model.run(None, {"observation": words} if alone else inputs)[0].tolist() == [0, 1]


@pytest.mark.slow
def test_the_default_fetches_what_the_mission_names(train, no_report):
    pytest.importorskip("minigrid")
    result = train(
        "MiniGrid-Fetch-5x5-N2-v0", until="success=0.85", steps=150_000, eval_every=20_000
    )
    assert result.summary["success_rate"].item() > 0.75  # Chance is a half.


@pytest.mark.parametrize("backend", ["grid", "gymnasium", "processes", "envpool"])
def test_every_back_end_gives_the_missions(backend):
    pytest.importorskip("envpool" if backend == "envpool" else "minigrid")
    run = Training("MiniGrid-KeyCorridorS3R1-v0", "ppo", backend=backend, num_envs=2, rollout=300)
    layout, steps = run.collector.spec.observations, run.rollout().transitions
    colours = ["red", "green", "blue", "purple", "yellow", "grey"]
    possible = outrider.encode_text([f"pick up the {colour} ball" for colour in colours]).tolist()
    missions = layout.unpack(steps.obs.flatten(0, 1))["mission"]
    assert all(mission in possible for mission in missions.tolist())
    assert (layout.unpack(steps.next_obs.flatten(0, 1))["mission"] == missions).all()
    assert len(missions.unique(dim=0)) > 1


@pytest.mark.parametrize("order", [1, -1])
def test_init_keeps_the_policy_if_only_one_task_has_missions_that_vary(train, no_report, order):
    pytest.importorskip("minigrid")
    one, other = ["MiniGrid-Empty-5x5-v0", "MiniGrid-Fetch-5x5-N2-v0"][::order]
    given = {"steps": 64, "final_episodes": 1, "lr": 1e-12}
    first = train(one, out="first", **given)
    policies = [outrider.load(r.out) for r in (first, train(other, init=first.out, **given))]
    reads = [any("instructions" in name for name in policy.weights) for policy in policies]
    assert reads == [order == -1, True]
    seen = gymnasium.make(other).reset(seed=0)[0]
    rows = [torch.from_numpy(policy.network.spec.pack(seen, ())) for policy in policies]
    torch.testing.assert_close(*(p.network(r)[0] for p, r in zip(policies, rows, strict=True)))


def test_a_run_that_was_stored_without_its_text_goes_on_without_it():
    space = resolve(Order).task.observation_space
    earlier = stored_spaces.as_trained(stored_spaces.describe(Order().observation_space), space)
    assert isinstance(space["say"], ReadText) and not isinstance(earlier["say"], ReadText)
    assert isinstance(stored_spaces.rebuild(stored_spaces.describe(space))["say"], ReadText)


def test_a_vector_environments_text_is_read(train, no_report):
    envs = gymnasium.vector.SyncVectorEnv([Order] * 4)
    with pytest.warns(UserWarning, match="borrows"):
        result = train(envs, "ppo", "none", steps=3000, eval_greedy=True)
    assert result.summary["final_return"].item() == 1
