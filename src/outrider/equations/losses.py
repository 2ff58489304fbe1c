"""What the learners minimise and maximise. Every tensor has a leading axis of samples."""

import torch
from torch import Tensor
from torch.nn import functional

# Another policy's action can lie so far into a Gaussian's tail that its ratio would overflow,
# although its importance weight is 0.
MAX_LOG_RATIO = 30.0
# Self-imitation's weights, from its paper, and the fewest samples that its loss is averaged over.
SIL_ENTROPY, SIL_VALUE, SIL_LEAST_SAMPLES = 0.01, 0.005, 64


def clipped_surrogate(log_ratios: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """PPO's objective (Schulman et al., 2017, equation 7): min(r·A, clip(r, 1 − ε, 1 + ε)·A)."""
    ratios = log_ratios.clamp(max=MAX_LOG_RATIO).exp()
    return torch.minimum(ratios * advantages, ratios.clamp(1 - clip, 1 + clip) * advantages)


def standardised(advantages: Tensor, weights: Tensor, least_spread: float) -> Tensor:
    """Advantages with a weighted mean of 0 and, unless they are tiny, a root mean square of 1."""
    centred = advantages - (weights * advantages).sum() / (weights.sum() + 1e-8)
    return centred / (centred.square().mean().sqrt().clamp(min=least_spread) + 1e-8)


def double_q_loss(q: Tensor, actions: Tensor, targets: Tensor, selector: Tensor) -> Tensor:
    """Double Q-learning's Huber loss (van Hasselt et al., 2016).

    `targets` is R + γⁿ·Q_target(s′, a′) for every a′, and `selector` has the values that pick a′.
    With `targets` as the selector, this is plain Q-learning.
    """
    best = selector.argmax(dim=1, keepdim=True)
    return functional.smooth_l1_loss(q.gather(1, actions), targets.gather(1, best))


def imitation_loss(
    log_probs: Tensor, entropy: Tensor, values: Tensor, returns: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """Self-imitation's loss (Oh et al., 2018), and the gains clip(R − V, 0, 1). Where R ≤ V there
    is no gradient.
    """
    gains = (returns - values.detach()).clamp(0, 1)
    better = gains > 0
    losses = -gains * (log_probs + SIL_VALUE * values) - SIL_ENTROPY * entropy * better
    return (weights * losses).sum() / better.sum().clamp(min=SIL_LEAST_SAMPLES), gains
