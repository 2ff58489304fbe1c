"""What every deep learner's policy network is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from numpy.typing import NDArray
from torch import Tensor, nn

from outrider.accel.graphed import Graphed
from outrider.equations.distributions import ILLEGAL
from outrider.networks.actions import ActionLayout
from outrider.networks.attributes import is_built_in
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
        action_layout, chosen = ActionLayout(actions), choose_device(device)
        mask_width = action_layout.n_features * settings.action_masks
        layouts = ObservationLayout(observations, mask_width), action_layout
        return cls(settings, *layouts, chosen, uses_bfloat16(settings.precision, chosen), encoder)

    def pack(self, observations: Any, lead: tuple[int, ...], masks: Any = True) -> NDArray:
        """`masks` count only if the run has any. By default they allow everything."""
        masked = self.settings.action_masks
        return self.observations.pack((observations, masks) if masked else observations, lead)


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
        self.is_recordable = spec.encoder is None and is_built_in(self)
        self._greedy = Graphed(self.greedy, self.is_recordable)

    def new_encoder(self, depth: int | None = None) -> Encoder | OwnEncoder:
        """Hidden layers that read `self.inputs(obs)`, as the settings describe them, or the first
        `depth` of them.
        """
        settings = self.spec.settings
        if self.spec.encoder:
            return OwnEncoder(self.inputs, self.spec.encoder)
        return Encoder(
            self.inputs, settings.hidden[:depth], settings.activation, settings.last_kernel
        )

    def initial_memory(self, count: int) -> Tensor:
        """For `count` episodes that have just begun."""
        return torch.zeros(count, self.memory_width, device=self.device)

    def masked(self, scores: Tensor, obs: Tensor) -> Tensor:
        """Logits or Q-values, with those of illegal actions too low ever to be chosen."""
        if not self.spec.settings.action_masks:
            return scores
        return scores.masked_fill(obs[:, -scores.shape[1] :] == 0, ILLEGAL)

    def greedy(self, obs: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """The likeliest actions, and the memory to pass next time."""
        return self.q_values(obs).argmax(dim=1, keepdim=True), memory

    def exported(self, obs: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """What `choose` does with a generator, in operations that ONNX has."""
        return self.greedy(obs, memory)

    def choose(
        self, obs: NDArray, memory: NDArray, rng: np.random.Generator | None
    ) -> Sequence[NDArray]:
        """The same for an evaluation, in arrays that the next call may overwrite. A policy that
        samples does so unless `rng` is None.
        """
        return self._greedy.on_arrays(self.device, obs, memory)

    def start_from(self, weights: dict[str, Tensor]) -> None:
        """Take the weights of a policy that was trained on another task. If that one read no text,
        the text adds nothing at first.
        """
        fresh = {name: own for name, own in self.state_dict().items() if ".instructions." in name}
        for name in fresh:
            if name.endswith(("direct.weight", "output.weight")):
                fresh[name] = torch.zeros_like(fresh[name])
        self.load_state_dict(fresh | weights)

    def q_values(self, obs: Tensor) -> Tensor:
        """[batch, actions] whose maximum is the state's value, at the action that
        the policy prefers.
        """
        raise NotImplementedError
