"""Replaying a recorded function gives just what running it does."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
import torch
from test_bonus_contract import NAMES, make, rollout
from training import Training

from outrider.accel import verify
from outrider.accel.graphed import Graphed
from outrider.networks import codes, kernels

SHORT_PPO = {"learner": "ppo", "mode": "decoupled", "rollout": 16, "batch_size": 50}
AGENTS = [
    ("CartPole-v1", {"learner": "dqn", "mode": "decoupled", "warmup": 64}),
    ("CartPole-v1", SHORT_PPO | {"recurrent": True, "activation": "tanh"}),
    (
        "Pendulum-v1",
        SHORT_PPO | {"barrier": 0.1, "hidden": (256, 256), "batch_size": 256, "rollout": 32},
    ),
    ("Taxi-v4", SHORT_PPO | {"barrier": 0.1}),
    ("ALE/Pong-v5", {"learner": "ppo", "rollout": 32, "num_envs": 1, "batch_size": 8, "epochs": 1}),
]


def weights_after_learning(env, settings, device):
    built = Training(env, bonus="dance", device=device, **settings)
    built.advance(128)
    return dict(built.named_parameters())


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(("env", "settings"), AGENTS)
def test_learners_learn_what_they_do_eagerly(monkeypatch, env, settings, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    verdicts = []

    def replays_alike(*arguments):
        verdicts.append(verify.replays_alike(*arguments))
        return verdicts[-1]

    monkeypatch.setattr("outrider.accel.graphed.replays_alike", replays_alike)
    # Filling this cache makes a first call differ from the second, which only delays the replay.
    monkeypatch.setattr(codes, "_bag_starts", codes._bag_starts.__wrapped__)
    replayed = weights_after_learning(env, settings, device)
    assert device == "cuda" or set(verdicts) == {True}
    monkeypatch.setattr("outrider.accel.graphed.MAX_RECORDINGS", 0)
    rtol, atol = (0, 0) if device == "cpu" else (1e-3, 1e-4)
    eager = weights_after_learning(env, settings, device)
    torch.testing.assert_close(replayed, eager, rtol=rtol, atol=atol)


@pytest.mark.parametrize("name", NAMES)
def test_bonuses_score_as_they_do_eagerly(monkeypatch, name):
    def scores():
        ppo = Training("CartPole-v1", "ppo", name, rollout=8, num_envs=3, epochs=1)
        ppo.advance(32)
        return ppo.strategy.add_to_bonus(ppo.rollout())[1]

    replayed = scores()
    monkeypatch.setattr("outrider.accel.graphed.MAX_RECORDINGS", 0)
    np.testing.assert_array_equal(replayed, scores())


@pytest.mark.parametrize(("size", "runs"), [(3, 2), (2**22, 4)])
def test_python_runs_twice_unless_the_tape_would_be_large(size, runs):
    calls, total = [], torch.zeros(size)

    def accumulate(values):
        calls.append(1)
        sums = torch.zeros(size).add_(values)
        return total.add_((2 * sums).view(1, -1).t_()[:, 0]) / 4

    graphed = Graphed(accumulate)
    results = [graphed(torch.full((size,), value))[-1].item() for value in (1.0, 2.0, 3.0, 4.0)]
    assert results == [0.5, 1.5, 3, 5] and len(calls) == runs


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda b: pickle.loads(pickle.dumps(b))])
def test_a_copy_learns_by_itself(duplicate):
    original = make("rnd")
    original.process(*rollout(0))
    twin = duplicate(original)
    first, second = ([b.process(*rollout(seed)) for seed in (1, 2, 3)] for b in (twin, original))
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("move", [lambda b: b.share_memory(), lambda b: b.double().float()])
def test_a_users_bonus_goes_on_learning_after_its_weights_move(move):
    moved, still = make("rnd"), make("rnd")
    for seed in range(4):
        np.testing.assert_allclose(*(b.process(*rollout(seed)) for b in (moved, still)), rtol=1e-4)
        move(moved)


@pytest.mark.parametrize(
    "mode", [lambda: torch.autocast("cpu"), lambda: torch.autograd.set_detect_anomaly(True)]
)
def test_nothing_is_recorded_under_a_callers_autocast_or_anomaly_mode(mode):
    calls = []
    graphed = Graphed(lambda values: calls.append(values + 1))
    with mode():
        graphed(torch.ones(1))
        graphed(torch.ones(1))
    assert len(calls) == 2


@pytest.mark.parametrize("learner", ["dqn", "ppo"])
def test_a_finished_learner_is_freed_at_once(learner):
    gc.disable()
    try:
        built = Training("CartPole-v1", learner, "rnd", "decoupled", warmup=0)
        built.advance(64)
        parts = [weakref.ref(module) for module in built.modules()]
        del built
        assert not [part() for part in parts if part() is not None]
    finally:
        gc.enable()


@pytest.mark.parametrize("lead", [(256,), (2, 160), (250,)])
def test_the_other_routes_equal_pytorchs(monkeypatch, lead):
    monkeypatch.setattr(kernels, "HAS_AVX512", True)
    torch.manual_seed(0)
    given = [torch.randn(shape).div(4).requires_grad_() for shape in ((*lead, 24), (40, 24), (40,))]
    ours = kernels.tanh_(kernels.wide_linear(*given))
    theirs = torch.nn.functional.linear(*given).tanh()
    torch.testing.assert_close(ours, theirs)
    gradients = (torch.autograd.grad(out.square().mean(), given) for out in (ours, theirs))
    torch.testing.assert_close(*gradients, atol=1e-8, rtol=1e-4)


def test_the_fast_tanh_is_right_to_float32s_last_bits():
    magnitudes = torch.cat([torch.logspace(-30, 30, 10_000), torch.linspace(0, 10, 100_000)])
    values = torch.cat([magnitudes, -magnitudes, torch.tensor([torch.inf])])
    found = kernels.tanh_(values.clone())
    torch.testing.assert_close(found.double(), values.double().tanh(), rtol=6e-7, atol=0)
    assert found.abs().max() == 1
    assert kernels.tanh_(torch.full((67,), torch.nan)).isnan().all()
