"""What the author of a bonus writes. A `BonusDriver` calls it."""

from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from outrider.bonuses.options import LearningOptions
from outrider.bonuses.parts.scale import Scale
from outrider.bonuses.parts.slices import in_slices
from outrider.core.checks import Checked
from outrider.core.errors import UsageError
from outrider.core.transitions import Transitions
from outrider.networks.actions import ActionLayout
from outrider.networks.attributes import Extensible
from outrider.networks.encoder import Encoder
from outrider.networks.inputs import Inputs
from outrider.networks.layout import ObservationLayout
from outrider.networks.optimiser import Adam
from outrider.networks.state import thaw


class Context(NamedTuple):
    """All that a bonus is built from."""

    observations: ObservationLayout
    actions: ActionLayout
    num_envs: int
    seed: int
    horizon: int
    scaling: str = "none"
    device: torch.device = torch.device("cpu")
    bfloat16: bool = False
    private: bool = False
    """Whether a learner of Outrider's holds the bonus. Only then are its updates recorded: a user
    may move its weights or change its learning rate, which a replay would not follow.
    """


class BaseBonus(Extensible):
    """A subclass creates its networks and memories in `build`, and writes `reward`. It may also
    write `observe` and `loss`.

    A built-in bonus names the attributes to save in `saved`. Of a user's bonus, every attribute
    that holds data is saved, except those in `unsaved`.
    """

    Options: ClassVar[type[Checked]] = LearningOptions
    # Options that differ on large images.
    on_images: ClassVar[dict[str, Any]] = {"lr": 1e-4}
    # Whether what `observe` returns is meant to depend on other episodes.
    lifelong_memo: ClassVar[bool] = False
    # Whether `loss` meets the conditions of `Graphed`. A user's bonus is never recorded.
    capturable: ClassVar[bool] = True
    saved: ClassVar[tuple[str, ...]] = ("rng", "elapsed", "memo_width")

    def __init__(self, context: Context, options: Any):
        super().__init__()
        self.context, self.options = context, options
        self.rng = np.random.default_rng(context.seed)
        self.inputs = Inputs(
            context.observations,
            context.bfloat16,
            for_bonus=True,
            whole_stack=getattr(options, "whole_stack", False),
            lean=getattr(options, "image_encoder", None) == "patches",
        )
        self.build()
        for name in ("scale", "elapsed", "memo_width", "optimiser"):
            if hasattr(self, name):
                raise UsageError(f"Rename {type(self).__name__}.{name}: Outrider uses that name.")
        # The driver keeps its records here, so that the bonus's `state_dict` is complete.
        self.scale = Scale(context.scaling, context.num_envs)
        self.elapsed = np.zeros(context.num_envs, np.int64)
        self.memo_width = 0
        self.to(context.device)
        self.optimiser = Adam(self.parameters(), getattr(options, "lr", 1e-4))

    def build(self) -> None:
        """Create networks and memories. PyTorch's generator is seeded while this runs."""

    def observe(self, arrivals: Transitions) -> Tensor | NDArray | None:
        """See each real transition once, in order. Only this changes counts and statistics.

        Return, for each transition, whatever `reward` needs and could not work out later.
        """
        return None

    def reward(self, batch: Transitions) -> Tensor:
        """The raw bonus of each transition. It takes any batch, and changes nothing."""
        raise NotImplementedError(f"{type(self).__name__} must define reward(batch).")

    def loss(self, batch: Transitions) -> Tensor:
        """What `update` minimises. It is called only if the bonus has trainable parameters."""
        raise NotImplementedError(
            f"{type(self).__name__} has trainable parameters, so it must define loss(batch). "
            "Freeze a network with requires_grad_(False)."
        )

    def update(self, batch: Transitions) -> None:
        """Learn from one minibatch. A bonus that has an optimiser of its own overrides this."""
        self.optimiser.minimise(self.loss(batch))

    def network(
        self, n_out: int, hidden: tuple[int, ...] | None = None, activation: str = "relu"
    ) -> Encoder:
        """A new network from `self.inputs(rows)` to `n_out` numbers, fit for the space."""
        hidden = self.options.hidden if hidden is None else hidden
        return Encoder(self.inputs, (*hidden, n_out), activation)

    @property
    def device(self) -> torch.device:
        return self.inputs.code_offsets.device

    # The next five methods have defaults that suit nearly every bonus.

    def needs_horizon(self, arrivals: Transitions) -> bool:
        """Whether it goes wrong if their episodes are longer than `context.horizon`."""
        return False

    def fit_inputs(self, arrivals: Transitions) -> Iterator[Transitions]:
        """Update the inputs' statistics, and yield the pieces that `observe` is to see in turn."""
        self.inputs.update(arrivals.next_obs)
        yield arrivals

    def frozen_features(self, batch: Transitions) -> Tensor:
        """[batch, k] from networks that never train. `reward` and `loss` find it in
        `batch.features`, so that it is computed once however many times a batch is used.
        """
        return batch.memo[:, :0]

    def first_reward(self, batch: Transitions) -> Tensor:
        """`reward`, for transitions that were just observed. Override it to keep statistics of
        the networks' outputs without computing them twice.
        """
        return in_slices(self.reward, batch)

    def first_visit_memo(self, obs: Tensor, next_obs: Tensor) -> Tensor:
        """The memo that first visits would have, for maps of the bonus. It observes nothing."""
        return torch.ones(len(obs), self.memo_width, device=self.device)

    def set_extra_state(self, state: dict[str, Any]) -> None:
        # Compiled code does not check the bounds of each environment's memory.
        if (saved := len(thaw(state["elapsed"]))) != self.context.num_envs:
            raise ValueError(
                f"The state is of a bonus for num_envs={saved}, not {self.context.num_envs}."
            )
        super().set_extra_state(state)
