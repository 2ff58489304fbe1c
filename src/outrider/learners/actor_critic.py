"""PPO's network: a policy, and a value for each stream of reward."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from outrider.learners.learner import Blueprint, Network
from outrider.networks.encoder import ACTIVATIONS, MLP, dense
from outrider.networks.inputs import Features, join

# How fast the values' scale follows their targets, for each rollout.
VALUE_SCALE_RATE = 0.05


class Trunk(nn.Module):
    """An encoder, and a GRU if the policy is recurrent."""

    def __init__(self, blueprint: Blueprint, encoder: nn.Module):
        super().__init__()
        settings = blueprint.settings
        self.encoder, self.activation = encoder, ACTIVATIONS[settings.activation]
        self.width: int = encoder.width  # type: ignore[assignment]
        self.gru = nn.GRUCell(self.width, self.width) if settings.recurrent else None

    def forward(self, features: Features, memory: Tensor | None, starts: Tensor | None) -> Tensor:
        """[T·B, width] for time-major sequences. `starts` [T, B] marks episodes' first steps;
        without it, the rows are one step within their episodes.
        """
        encoded = self.activation(self.encoder.forward(features))
        if self.gru is None:
            return encoded
        if starts is None:
            return self.gru(encoded, memory)
        states, keeps = [], (~starts).unsqueeze(2).float()
        for step, keep in zip(encoded.unflatten(0, starts.shape), keeps, strict=True):
            memory = self.gru(step, memory * keep)
            states.append(memory)
        return torch.cat(states)


class Head(nn.Module):
    """A linear output; in the RND architecture, after a residual block of its own."""

    def __init__(self, width: int, n_out: int, gain: float, residual: bool):
        super().__init__()
        self.block = dense(width, width, gain=0.1) if residual else None
        self.output = MLP([width, n_out], last_gain=gain)

    def forward(self, hidden: Tensor) -> Tensor:
        if self.block:
            hidden = hidden + self.block(hidden).relu()
        return self.output.forward(hidden)


class ActorCritic(Network):
    """The critic predicts each value in units of `value_scale` around `value_centre`."""

    first_choices: Tensor
    bounded: Tensor
    value_centre: Tensor
    value_scale: Tensor

    def __init__(self, blueprint: Blueprint, n_streams: int):
        super().__init__(blueprint)
        settings, actions = blueprint.settings, blueprint.actions
        self.choices, self.greedy = actions.choices, settings.eval_greedy
        self.trunk = Trunk(blueprint, self.new_encoder(blueprint))
        self.critic_trunk = (
            None if settings.shared_trunk else Trunk(blueprint, self.new_encoder(blueprint))
        )
        width = self.trunk.width
        self.recurrent = settings.recurrent
        self.n_outputs = actions.n_features
        self.actor = Head(width, self.n_outputs, 0.01, settings.residual_heads)
        # Values start at exactly 0, so that before any reward there is no advantage to chase.
        self.critic = Head(width, n_streams, 0.0, settings.residual_heads)
        self.log_std = None if self.choices else nn.Parameter(torch.zeros(actions.width))
        self.memory_width = width * self.recurrent * (1 if settings.shared_trunk else 2)
        firsts = torch.tensor([0, *self.choices]).cumsum(dim=0)[:-1]
        self.register_buffer("first_choices", firsts, persistent=False)
        self.register_buffer("bounded", torch.tensor(actions.bounded).float(), persistent=False)
        self.register_buffer("value_centre", torch.zeros(n_streams))
        self.register_buffer("value_scale", torch.ones(n_streams))

    def forward(
        self, rows: Tensor, memory: Tensor | None = None, starts: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """For each row: the policy's outputs, the unscaled values, and the memory after it."""
        features, width = self.inputs.forward(rows), self.trunk.width
        memories = (None, None) if memory is None else (memory[:, :width], memory[:, width:])
        hidden = [self.trunk.forward(features, memories[0], starts)]
        if self.critic_trunk:
            hidden.append(self.critic_trunk.forward(features, memories[1], starts))
        after = join(hidden) if self.recurrent else hidden[0][:, :0]
        return self.actor.forward(hidden[0]), self.critic.forward(hidden[-1]), after

    def act(
        self,
        rows: Tensor,
        noise: Tensor,
        memory: Tensor | None = None,
        starts: Tensor | None = None,
    ) -> tuple[Tensor, Any]:
        """One step's actions, sampled with the given `noise`, and the memory after it."""
        if self.recurrent:
            outputs, _, memory = self.forward(rows, memory, starts)
        else:
            outputs = self.actor.forward(self.trunk.forward(self.inputs.forward(rows), None, None))
        if self.log_std is not None:
            return outputs + self.log_std.exp() * noise, memory
        if len(self.choices) == 1:
            return (outputs + noise).argmax(dim=1, keepdim=True), memory
        noisy = (outputs + noise).split(self.choices, dim=1)
        return join([logits.argmax(dim=1, keepdim=True) for logits in noisy]), memory

    def noise(self, shape: tuple[int, ...], rng: np.random.Generator) -> Tensor:
        """Gaussian, or for choices Gumbel: the largest noisy logit is a softmax sample."""
        draw = rng.gumbel if self.choices else rng.normal
        return torch.from_numpy(draw(size=(*shape, self.n_outputs))).to(self.value_scale)

    def log_prob_and_entropy(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        if self.log_std is not None:
            normaliser = (self.log_std + 0.5 * math.log(2 * math.pi)).sum()
            distances = ((actions - outputs) / self.log_std.exp()).square().sum(dim=1)
            return -0.5 * distances - normaliser, (normaliser + 0.5 * self.n_outputs).expand(
                len(outputs)
            )
        log_probs = self.distribution(outputs)
        chosen = log_probs.gather(1, actions + self.first_choices).sum(dim=1)
        return chosen, -(log_probs.exp() * log_probs).sum(dim=1)

    def distribution(self, outputs: Tensor) -> Tensor:
        """Every choice's log-probability, or the means followed by the log-deviations."""
        if self.log_std is not None:
            return torch.cat([outputs, self.log_std.expand_as(outputs)], dim=1)
        if len(self.choices) == 1:
            return functional.log_softmax(outputs, dim=1)
        return join(
            [functional.log_softmax(part, dim=1) for part in outputs.split(self.choices, dim=1)]
        )

    def divergence(self, outputs: Tensor, other: Tensor) -> Tensor:
        """KL(this policy ‖ the `other` distribution)."""
        own = self.distribution(outputs)
        if self.log_std is None:
            return (own.exp() * (own - other)).sum(dim=1)
        shift, log_ratio = (own - other).chunk(2, dim=1)
        distance = shift / other.chunk(2, dim=1)[1].exp()
        return (0.5 * ((2 * log_ratio).exp() + distance.square() - 1) - log_ratio).sum(dim=1)

    def barrier(self, outputs: Tensor) -> Tensor:
        """KL(the untrained policy ‖ this one), up to a constant. Unlike a loss of entropy, it
        grows without bound as any action's probability goes to 0.
        """
        if self.log_std is not None:
            return (self.log_std + (1 + outputs.square()) / (2 * (2 * self.log_std).exp())).sum(1)
        choices = self.distribution(outputs).split(self.choices, dim=1)
        return -torch.stack([log_probs.mean(dim=1) for log_probs in choices]).sum(dim=0)

    def overshoot(self, means: Tensor) -> Tensor:
        """The squared distance beyond the bounds. Every sample from far out is clipped to the same
        action, so no advantage would ever bring a mean back.
        """
        return (self.bounded * (means.abs() - 1).relu().square()).sum(dim=1)

    def scaled(self, values: Tensor) -> Tensor:
        return values * self.value_scale + self.value_centre

    @torch.no_grad()
    def rescale(self, targets: Tensor) -> None:
        """Move the scale towards that of [samples, streams] targets, keeping every value as it
        is (PopArt). So large returns are learned as fast as small ones, which are never inflated.
        """
        centre = self.value_centre.lerp(targets.mean(dim=0), VALUE_SCALE_RATE)
        spread = (targets - centre).square().mean(dim=0).sqrt().clamp(min=1)
        scale = self.value_scale.lerp(spread, VALUE_SCALE_RATE)
        weight, bias = self.critic.output.parameters()
        weight.mul_((self.value_scale / scale)[:, None])
        bias.copy_((self.scaled(bias) - centre) / scale)
        self.value_centre.copy_(centre)
        self.value_scale.copy_(scale)

    def choose(
        self, rows: Tensor, memory: Tensor, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        noise = self.noise((len(rows),), rng) * (not self.greedy)
        return self.act(rows, noise, memory)

    def appraise(self, rows: Tensor) -> Tensor:
        logits, values, _ = self.forward(rows, self.start(len(rows)))
        return self.scaled(values)[:, :1] + logits - logits.max(dim=1, keepdim=True).values
