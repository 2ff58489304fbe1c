"""PPO's network: a policy, and a value for each stream of reward."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from outrider.accel.graphed import Graphed
from outrider.agents.network import NetworkSpec, PolicyNetwork
from outrider.equations.distributions import Categorical, Gaussian
from outrider.networks.encoder import ACTIVATIONS, MLP, Encoder, OwnEncoder, dense
from outrider.networks.inputs import Features, join
from outrider.networks.recurrence import new_gru, unroll
from outrider.run.modes import Role

# How fast the values' scale follows their targets, for each rollout.
VALUE_SCALE_RATE = 0.05


class Trunk(nn.Module):
    """An encoder, and a GRU if the policy is recurrent."""

    def __init__(self, spec: NetworkSpec, encoder: Encoder | OwnEncoder):
        super().__init__()
        self.encoder, self.activation = encoder, ACTIVATIONS[spec.settings.activation]
        self.width = encoder.width
        self.gru = new_gru(self.width) if spec.settings.recurrent else None

    def forward(self, features: Features, memory: Tensor | None, starts: Tensor | None) -> Tensor:
        """[T·B, width] for time-major sequences. `starts` [T, B] marks episodes' first steps;
        without it, the rows are one step within their episodes.
        """
        encoded = self.activation(self.encoder.forward(features))
        if self.gru is None:
            return encoded
        if memory is None or starts is None:
            return self.gru(encoded, memory)
        return unroll(self.gru, encoded, memory, starts)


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


class ActorCritic(PolicyNetwork):
    """The critic predicts each value in units of `value_scale` around `value_centre`."""

    offsets: Tensor
    bounded: Tensor
    value_centre: Tensor
    value_scale: Tensor

    def __init__(self, spec: NetworkSpec, role: Role):
        super().__init__(spec, role)
        settings, actions, n_values = spec.settings, spec.actions, len(role.weights)
        self.choices, self.recurrent = list(actions.choices), settings.recurrent
        self.trunk = Trunk(spec, self.new_encoder())
        self.critic_trunk = None if settings.shared_trunk else Trunk(spec, self.new_encoder())
        for module in self.modules() if self.recurrent else ():
            if isinstance(module, Encoder):
                module.stress_objects(self.inputs)
        width = self.trunk.width
        self.actor = Head(width, actions.n_features, 0.01, settings.residual_heads)
        # Values start at exactly 0, so that before any reward there is no advantage to chase.
        self.critic = Head(width, n_values, 0.0, settings.residual_heads)
        self.log_std = None if self.choices else nn.Parameter(torch.zeros(actions.width))
        self.memory_width = width * self.recurrent * (1 if settings.shared_trunk else 2)
        offsets = torch.tensor([0, *self.choices]).cumsum(dim=0)[:-1]
        self.register_buffer("offsets", offsets, persistent=False)
        self.register_buffer("bounded", torch.tensor(actions.bounded).float(), persistent=False)
        self.register_buffer("value_centre", torch.zeros(n_values))
        self.register_buffer("value_scale", torch.ones(n_values))
        self._sample = Graphed(self.sample, self.is_recordable)

    def forward(
        self, obs: Tensor, memory: Tensor | None = None, starts: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """For each row: the policy's logits or means, the unscaled values, and the new memory."""
        features, width = self.inputs.forward(obs), self.trunk.width
        memories = (None, None) if memory is None else (memory[:, :width], memory[:, width:])
        hidden = [self.trunk.forward(features, memories[0], starts)]
        if self.critic_trunk:
            hidden.append(self.critic_trunk.forward(features, memories[1], starts))
        after = join(hidden) if self.recurrent else hidden[0][:, :0]
        return (
            self.masked(self.actor.forward(hidden[0]), obs),
            self.critic.forward(hidden[-1]),
            after,
        )

    def policy(self, outputs: Tensor) -> Categorical | Gaussian:
        if self.log_std is None:
            return Categorical(outputs, self.choices, self.offsets)
        return Gaussian(outputs, self.log_std)

    def noise(self, count: int, rng: np.random.Generator) -> NDArray:
        draw = rng.gumbel if self.choices else rng.normal
        return draw(size=(count, self.spec.actions.n_features)).astype(np.float32)

    def sample(
        self, obs: Tensor, noise: Tensor, memory: Tensor | None = None, starts: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """One step's actions, and the memory after it."""
        if self.recurrent:
            outputs, _, memory = self.forward(obs, memory, starts)
        else:
            hidden = self.trunk.forward(self.inputs.forward(obs), None, None)
            outputs = self.masked(self.actor.forward(hidden), obs)
            memory = hidden[:, :0] if memory is None else memory
        return self.policy(outputs).sample(noise), memory

    def greedy(self, obs: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        return self.sample(obs, obs.new_zeros((), dtype=torch.float32), memory)

    def choose(
        self, obs: NDArray, memory: NDArray, rng: np.random.Generator | None
    ) -> Sequence[NDArray]:
        if rng is None or self.spec.settings.eval_greedy:
            return self._greedy.on_arrays(self.device, obs, memory)
        return self._sample.on_arrays(self.device, obs, self.noise(len(obs), rng), memory)

    def exported(self, obs: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        if self.spec.settings.eval_greedy:
            return self.greedy(obs, memory)
        shape = obs.shape[0], self.spec.actions.n_features
        if not self.choices:
            return self.sample(obs, torch.randn(shape), memory)
        # Infinite noise would outweigh a mask.
        uniform = torch.rand(shape).clamp(1e-20, 1 - 1e-7)
        return self.sample(obs, -(-uniform.log()).log(), memory)

    def start_from(self, weights: dict[str, Tensor]) -> None:
        """The values start afresh, since they were those of other rewards."""
        fresh = ("critic.output.", "value_centre", "value_scale")
        own = {name: value for name, value in self.state_dict().items() if name.startswith(fresh)}
        super().start_from(weights | own)

    def q_values(self, obs: Tensor) -> Tensor:
        logits, values, _ = self.forward(obs, self.initial_memory(len(obs)))
        return self.scaled(values)[:, :1] + logits - logits.max(dim=1, keepdim=True).values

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
