"""What every deep learner's policy network is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor, nn

from outrider.networks.actions import ActionLayout
from outrider.networks.device import choose_device, uses_bfloat16
from outrider.networks.encoder import Encoder, OwnEncoder
from outrider.networks.inputs import Inputs
from outrider.networks.layout import ObservationLayout
from outrider.run.modes import Role


@dataclass(frozen=True)
class NetworkSpec:
    """All that a network's shape depends on."""

    settings: Any
    observations: ObservationLayout
    actions: ActionLayout
    device: torch.device
    bfloat16: bool
    encoder: Callable[..., nn.Module] | None
    """Makes the user's own encoder from the observation space."""

    @classmethod
    def of(
        cls, settings: Any, observations: Space, actions: Space, device: str, encoder: Any = None
    ) -> NetworkSpec:
        layouts, chosen = (
            (ObservationLayout(observations), ActionLayout(actions)),
            choose_device(device),
        )
        return cls(settings, *layouts, chosen, uses_bfloat16(settings.precision, chosen), encoder)

    def pack(self, observations: Any, lead: tuple[int, ...]) -> Tensor:
        return torch.from_numpy(self.observations.pack(observations, lead)).to(self.device)


class PolicyNetwork(nn.Module):
    """The part of an agent that is evaluated, stored and loaded. It reads packed observations."""

    memory_width = 0

    def __init__(self, spec: NetworkSpec, role: Role):
        super().__init__()
        self.spec, self.device = spec, spec.device
        self.inputs = Inputs(
            spec.observations,
            spec.bfloat16,
            lean=spec.settings.image_encoder == "patches",
            frame_stack=spec.settings.frame_stack,
        )

    def new_encoder(self) -> Encoder | OwnEncoder:
        """Hidden layers that read `self.inputs(obs)`, as the settings describe them."""
        settings = self.spec.settings
        if self.spec.encoder:
            return OwnEncoder(self.inputs, self.spec.encoder)
        return Encoder(self.inputs, settings.hidden, settings.activation, settings.last_kernel)

    def initial_memory(self, count: int) -> Tensor:
        """For `count` episodes that have just begun."""
        return torch.zeros(count, self.memory_width, device=self.device)

    def choose(
        self, obs: Tensor, memory: Tensor, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """The actions of an evaluation, and the memory to pass next time."""
        raise NotImplementedError

    def q_values(self, obs: Tensor) -> Tensor:
        """For heatmaps: [batch, actions] whose maximum is the state's value, at the action that
        the policy prefers.
        """
        raise NotImplementedError
