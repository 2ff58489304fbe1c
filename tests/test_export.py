"""A policy in Python, on batches, and in ONNX Runtime."""

import json
import runpy
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import iterate
from scipy.stats import ks_2samp
from toy_envs import Toy

import outrider
from outrider.core.spaces import leaves
from outrider.envs.make import EnvSource
from outrider.policy import DeepPolicy

pytestmark = pytest.mark.usefixtures("no_report")
onnxruntime = pytest.importorskip("onnxruntime")
BRIEF = {"steps": 256, "eval_every": 256, "eval_episodes": 1, "final_episodes": 1, "horizon": 4}
PIXELS = spaces.Box(0, 255, (50, 46, 3), np.uint8)
MIXED = spaces.Dict(
    picture=spaces.Box(0, 255, (9, 9, 3), np.uint8),
    inner=spaces.Tuple([spaces.Box(1e6, 1e6 + 1, (2,), np.float64), spaces.Discrete(3, start=-1)]),
    flags=spaces.MultiBinary(2),
)
TABLE = spaces.Tuple(
    [spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)]
)
CHOICES, VECTOR = spaces.Discrete(5, start=2), spaces.Box(-30, 90, (4,))
CASES = {
    "table": (TABLE, CHOICES, {"learner": "dyna"}),
    "dqn": (VECTOR, CHOICES, {"learner": "dqn"}),
    "tanh, several choices": (
        VECTOR,
        spaces.MultiDiscrete([2, 4], start=[1, 0]),
        {"bonus": "none"},
    ),
    "recurrent, numbers": (MIXED, spaces.Box(10, 14, (1, 2)), {"recurrent": True}),
    "patches": (PIXELS, CHOICES, {"num_envs": 4}),
    "convolutions": (PIXELS, CHOICES, {"learner": "dqn", "image_encoder": "convolutions"}),
    "standardised pixels": (spaces.Box(-np.inf, np.inf, (2, 12, 12)), CHOICES, {}),
}


class Noise(Toy):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def begin(self):
        self.observation_space.seed(int(self.np_random.integers(2**30)))

    def observe(self):
        return self.observation_space.sample()

    def step(self, action):
        return self.observe(), self.np_random.random(), self.np_random.random() < 0.3, False, {}


def assert_acts_alike(folder, envs, steps=4, **loading):
    """ONNX Runtime, a batch in Python, and each of its rows alone."""
    policy = outrider.load(folder, greedy=True, **loading)
    singles = [outrider.load(folder, greedy=True, **loading) for _ in range(envs.num_envs)]
    model = outrider.export(folder, "policy.onnx", greedy=True, **loading)
    session = onnxruntime.InferenceSession(model)
    shapes = {given.name: given.shape for given in session.get_inputs()}
    memory = (
        {"memory": np.zeros((envs.num_envs, shapes["memory"][1]), "f4")}
        if "memory" in shapes
        else {}
    )
    envs.action_space.seed(0)
    observations, taken = envs.reset(seed=0)[0], []
    for _ in range(steps):
        feed = {}
        for keys, _ in leaves(envs.single_observation_space):
            if (name := ".".join(["observation", *map(str, keys)])) in shapes:
                feed[name] = observations
                for key in keys:
                    feed[name] = feed[name][key]
        actions, *after = session.run(None, feed | memory)
        memory = dict(zip(memory, after, strict=True))
        rows = iterate(envs.observation_space, observations)
        alone = [single(row) for single, row in zip(singles, rows, strict=True)]
        np.testing.assert_allclose(actions, policy.batch(observations), atol=1e-4)
        np.testing.assert_allclose(actions, alone, atol=1e-4)
        assert envs.action_space.contains(actions)
        observations = envs.step(envs.action_space.sample())[0]
        taken += actions.tolist()
    assert len(np.unique(taken, axis=0)) > 1


@pytest.fixture
def random_weights(monkeypatch):
    """Which make the actions depend on every part of the observation."""
    build = DeepPolicy.build

    def build_at_random(policy, *arguments):
        build(policy, *arguments)
        generator = torch.Generator().manual_seed(0)
        for weight in policy.network.parameters():
            deviation = weight[0].numel() ** -0.5 if weight.ndim > 1 else 0
            weight.normal_(0, deviation, generator=generator)
            if weight.shape[0] == 4 + 49 * 21:
                # MiniGrid's commonest codes would otherwise decide every action.
                weight[4:].view(49, 21, -1)[:, [0, 1, 2, 11, 16, 17]] = 0

    monkeypatch.setattr(DeepPolicy, "build", build_at_random)


@pytest.mark.parametrize(("sees", "does", "settings"), CASES.values(), ids=CASES)
def test_an_exported_policy_acts_as_it_does_in_python(train, random_weights, sees, does, settings):
    def make():
        return Noise(sees, does)

    folder = train(make, **BRIEF, **settings).out
    assert_acts_alike(folder, gymnasium.vector.SyncVectorEnv([make] * 7))
    assert str(Path(outrider.__file__).parent).encode() not in Path("policy.onnx").read_bytes()


@pytest.mark.parametrize("env", ["MiniGrid-LavaCrossingS9N3-v0", "ALE/Enduro-v5"])
def test_symbols_and_stacked_frames_export(train, random_weights, env):
    pytest.importorskip("minigrid")
    folder = train(env, num_envs=2, **BRIEF).out
    assert_acts_alike(
        folder, gymnasium.vector.SyncVectorEnv([EnvSource(env).make] * 3), 12, best=True
    )


def test_a_users_learner_and_encoder_export(train, random_weights):
    class Encoder(torch.nn.Linear):
        def __init__(self, space):
            super().__init__(4, 16)

    example = runpy.run_path(Path(__file__).parents[1] / "examples" / "custom_learner.py")
    own = {"learner": example["SoftQ"], "encoder": Encoder}

    def make():
        return Noise(VECTOR, CHOICES)

    assert_acts_alike(
        train(make, **BRIEF, **own).out, gymnasium.vector.SyncVectorEnv([make] * 5), **own
    )


def test_a_normalising_wrappers_statistics_go_with_the_model(train):
    folder = train(
        lambda: gymnasium.wrappers.NormalizeObservation(Noise(VECTOR, CHOICES)), **BRIEF
    ).out
    with pytest.warns(UserWarning, match="NormalizeObservation"):
        session = onnxruntime.InferenceSession(outrider.export(folder, "policy.onnx"))
    stored = json.loads(session.get_modelmeta().custom_metadata_map["wrapper_statistics"])
    (mean,) = [value for name, value in stored.items() if name.endswith("mean")]
    assert mean == pytest.approx([30] * 4, abs=20)


def test_a_policy_samples_unless_it_is_greedy(train):
    folder, observations = train("CartPole-v1", **BRIEF).out, np.zeros((64, 4), "f4")
    assert set(outrider.load(folder).batch(observations)) == {0, 1}
    assert len(set(outrider.load(folder, greedy=True).batch(observations))) == 1


@pytest.mark.parametrize("does", [CHOICES, spaces.Box(-2, 2, (2,))], ids=["choices", "numbers"])
def test_a_model_samples_as_the_evaluated_policy_does(train, random_weights, does):
    folder = train(lambda: Noise(VECTOR, does), **BRIEF).out
    session = onnxruntime.InferenceSession(outrider.export(folder, "policy.onnx"))
    observations = np.full((20_000, 4), 70, "f4")
    first, second = (session.run(None, {"observation": observations})[0] for _ in range(2))
    assert (first != second).any()
    # The runtime's draws cannot be seeded. Chance fails this less than once in a billion times.
    assert ks_2samp(first, outrider.load(folder).batch(observations)).statistic.max() < 0.035


def test_a_batch_forgets_only_the_rows_that_start_again(train, random_weights):
    folder = train("Pendulum-v1", recurrent=True, **BRIEF).out
    policy, observations = outrider.load(folder, greedy=True), np.full((2, 3), 0.5, "f4")
    first, second = policy.batch(observations), policy.batch(observations, starts=[True, False])
    assert (first == second).ravel().tolist() == [True, False]
    with pytest.raises(outrider.UsageError, match="reset the policy"):
        policy(observations[0])


def test_a_models_name_must_end_in_onnx():
    with pytest.raises(outrider.UsageError, match=r"end in \.onnx"):
        outrider.export("run", "policy.pt")
