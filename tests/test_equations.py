"""The equations, against hand-worked values, plain sums and PyTorch's own distributions."""

import numpy as np
import pytest
import torch
from torch import distributions

from outrider.equations import losses
from outrider.equations.distributions import Categorical, Gaussian
from outrider.equations.returns import finished_returns, n_step_returns, returns_to_go, vtrace

kl = distributions.kl_divergence


def test_vtrace_on_its_own_policy_is_the_sum_that_defines_gae():
    rng, gamma, decay = np.random.default_rng(0), 0.9, 0.8
    rewards, values, next_values = rng.normal(size=(3, 7, 2))
    done = np.zeros((7, 2), bool)
    done[3, 0] = True
    discounts = gamma * ~done
    errors = rewards + discounts * next_values - values
    targets, advantages = vtrace(
        rewards, values, next_values, discounts, ~done, 1 + 0 * values, decay
    )
    for env, ends in enumerate([(4, 7), (7,)]):
        for t in range(7):
            onward = errors[t : min(end for end in ends if end > t), env]
            expected = onward @ (gamma * decay) ** np.arange(len(onward))
            assert advantages[t, env] == pytest.approx(expected)
    np.testing.assert_allclose(targets, values + advantages)


def test_vtrace_converges_to_the_target_policys_value():
    # Two steps; each action 1 pays 1. μ takes it half the time, and π three times in four.
    rng = np.random.default_rng(0)
    actions = rng.integers(2, size=(2, 100_000)).astype(float)
    values, discounts = np.zeros_like(actions), np.array([[1.0], [0.0]]).repeat(100_000, axis=1)
    for _ in range(40):
        targets, _ = vtrace(
            actions, values, np.roll(values, -1, 0), discounts, discounts > 0, 0.5 + actions, 1.0
        )
        values[:] = targets.mean(axis=1, keepdims=True)
    # Truncating ρ at 1 evaluates the policy ∝ min(μ, π), which takes it two times in three.
    assert values[:, 0].tolist() == pytest.approx([4 / 3, 2 / 3], abs=0.01)


def test_n_step_returns_bootstrap_unless_the_episode_terminated():
    within = np.array([[1, 1, 1], [1, 1, 0], [1, 0, 0], [1, 1, 0]], bool)
    terminated = np.array([False, False, False, True])
    returns, discounts = n_step_returns(np.tile([1, 2, 8], (4, 1)), within, terminated, 0.5)
    assert returns.tolist() == [4, 2, 1, 2] and discounts.tolist() == [0.125, 0.25, 0.5, 0]


def test_returns_to_go():
    assert returns_to_go(np.array([1.0, 0, 2]), 0.5, 8.0).tolist() == [2.5, 3, 6]


def test_finished_returns_carry_on_between_rollouts():
    unfinished, rewards = np.array([10.0, 20]), np.array([[1.0, 2], [3, 4], [5, 6]])
    done = np.array([[0, 1], [1, 0], [0, 0]], bool)
    assert finished_returns(unfinished, rewards, done).tolist() == [22, 14]
    assert unfinished.tolist() == [5, 10]


def test_the_clip_takes_away_gains_and_never_losses():
    ratios, advantages = torch.tensor([2, 2, 0.5, 0.5, 1.1]), torch.tensor([1.0, -1, 1, -1, 1])
    surrogate = losses.clipped_surrogate(ratios.log(), advantages, 0.2)
    assert surrogate.tolist() == pytest.approx([1.2, -2, 0.5, -0.8, 1.1])


@pytest.mark.parametrize(("least", "scale"), [(0, 5**0.5), (10, 10)])
def test_advantages_are_centred_by_their_weights(least, scale):
    advantages = losses.standardised(torch.tensor([0.0, 4]), torch.tensor([3.0, 1]), least)
    assert advantages.tolist() == pytest.approx([-1 / scale, 3 / scale])


def test_double_q_values_the_action_that_the_selector_picks():
    q, action, targets = torch.tensor([[9.0, 1]]), torch.tensor([[1]]), torch.tensor([[1.5, 4]])
    assert losses.double_q_loss(q, action, targets, selector=q) == 0.5**2 / 2
    assert losses.double_q_loss(q, action, targets, selector=targets) == 3 - 0.5


def test_self_imitation_learns_only_from_better_than_expected_returns():
    log_probs, entropy, values = (
        torch.tensor([-1.0, 0.5, 2.0], requires_grad=True) for _ in range(3)
    )
    loss, gains = losses.imitation_loss(
        log_probs, entropy, values, torch.tensor([3.0, 0.75, 2.0]), torch.ones(3)
    )
    loss.backward()
    assert gains.tolist() == [1, 0.25, 0]
    assert (-64 * log_probs.grad).tolist() == [1, 0.25, 0]
    assert (-64 * values.grad).tolist() == pytest.approx([0.005, 0.00125, 0])
    assert (-64 * entropy.grad).tolist() == pytest.approx([0.01, 0.01, 0])


@pytest.mark.parametrize("sizes", [[5], [2, 3]])
def test_categorical_equals_pytorchs(sizes):
    logits, others = 3 * torch.randn(2, 4, 5, generator=torch.Generator().manual_seed(0))
    offsets, actions = torch.tensor([0, 2][: len(sizes)]), torch.ones(4, len(sizes), dtype=int)
    ours = Categorical(logits, sizes, offsets)
    theirs, their_others, uniform = (
        [distributions.Categorical(logits=part) for part in whole.split(sizes, dim=1)]
        for whole in (logits, others, 0 * logits)
    )
    close = torch.testing.assert_close
    close(ours.log_prob(actions), sum(part.log_prob(actions[:, 0]) for part in theirs))
    close(ours.entropy(), sum(part.entropy() for part in theirs))
    close(
        ours.kl(Categorical(others, sizes, offsets).parameters),
        sum(map(kl, theirs, their_others, strict=True)),
    )
    close(ours.barrier(), sum(map(kl, uniform, theirs, strict=True)) + np.log(sizes).sum())


def test_gumbel_noise_samples_the_softmax():
    chances = torch.tensor([0.1, 0.9, 0.2, 0.3, 0.5])
    noise = torch.from_numpy(np.random.default_rng(0).gumbel(size=(100_000, 5)))
    actions = Categorical(chances.log()[None], [2, 3], torch.tensor([0, 2])).sample(noise)
    counts = torch.cat([column.bincount() for column in actions.T])
    torch.testing.assert_close(counts / 100_000, chances, atol=0.005, rtol=0)


def test_gaussian_equals_pytorchs():
    means, others, actions = torch.randn(3, 4, 2, generator=torch.Generator().manual_seed(0))
    log_std, normal = torch.tensor([-1, 0.5]), distributions.Normal
    ours, theirs = Gaussian(means, log_std), normal(means, log_std.exp())
    close = torch.testing.assert_close
    close(ours.log_prob(actions), theirs.log_prob(actions).sum(dim=1))
    close(ours.entropy(), theirs.entropy().sum(dim=1))
    other = Gaussian(others, -log_std).parameters
    close(ours.kl(other), kl(theirs, normal(others, (-log_std).exp())).sum(dim=1))
    close(ours.barrier(), (kl(normal(0, 1), theirs) + 0.5).sum(dim=1))


def test_only_a_mean_beyond_its_bounds_overshoots():
    policy = Gaussian(torch.tensor([[1.0, -0.5, 9.0], [3.0, -2.0, 9.0]]), torch.zeros(3))
    assert policy.overshoot(torch.tensor([1, 1, 0])).tolist() == [0, 5]
