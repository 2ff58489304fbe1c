"""What every bonus is: `observe`, `reward` and `update`, and `process`, which chains them.

A bonus defines one step's work. This class runs it over batches of any size, and scales the result:

    A bonus defines    Which is run by
    observe            admit, once for each real transition
    reward             admit, and then score whenever replay samples the transition
    loss               update for one minibatch, and learn for a pass over many
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from outrider.accel.graphed import Graphed
from outrider.bonuses.options import LearningOptions
from outrider.bonuses.parts.scale import Scale
from outrider.bonuses.transitions import Arrivals, Batch, checked_column, device_of, number_steps
from outrider.core.checks import Checked
from outrider.networks.actions import ActionLayout
from outrider.networks.encoder import Encoder
from outrider.networks.inputs import Inputs
from outrider.networks.layout import ObservationLayout
from outrider.networks.optimiser import Adam
from outrider.networks.state import Stateful, thaw


@dataclass(frozen=True)
class Context:
    """All that a bonus is built from."""

    observations: ObservationLayout
    actions: ActionLayout
    num_envs: int
    seed: int
    horizon: int
    scaling: str = "none"
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    bfloat16: bool = False
    private: bool = False
    """Whether a learner of Outrider's holds the bonus. Only then are its updates recorded: a user
    may move its weights or change its learning rate, which a replay would not follow.
    """


class Bonus(Stateful):
    """Subclasses create their networks and memories in `build`, and write `reward`. They may also
    write `observe` and `loss`. Attributes that hold data are saved with the networks.
    """

    Options: ClassVar[type[Checked]] = LearningOptions
    # Options that differ on large images.
    on_images: ClassVar[dict[str, Any]] = {"lr": 1e-4}
    # Whether what `observe` returns is meant to depend on other episodes.
    lifelong_memo: ClassVar[bool] = False
    # Whether `loss` meets the conditions of `Graphed`. Subclasses do not inherit this.
    capturable: ClassVar[bool] = False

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
        self.scale = Scale(context.scaling, context.num_envs)
        self.elapsed = np.zeros(context.num_envs, np.int64)
        self.memo_width = 0
        self.build()
        self.to(context.device)
        self.optimiser = Adam(self.parameters(), getattr(options, "lr", 1e-4))
        capturable = vars(type(self)).get("capturable", False)
        self._descend = Graphed(self._gradient_step, capturable and context.private)

    @property
    def device(self) -> torch.device:
        return self.inputs.code_offsets.device

    @property
    def slice_size(self) -> int:
        """How many rows to work on at a time, so that memory stays bounded."""
        size = min(max(2**22 // self.context.observations.row_bytes, 64), 1024)
        return 8 * size if self.device.type == "cuda" else size

    def build(self) -> None:
        """Create networks and memories. PyTorch's generator is seeded while this runs."""

    def observe(self, arrivals: Arrivals) -> Tensor | NDArray | None:
        """See each real transition once, in order. Only this changes counts and statistics.

        Return, for each transition, whatever `reward` needs and could not work out later.
        """
        return None

    def reward(self, batch: Batch) -> Tensor:
        """The raw bonus of each transition. It takes any batch, and changes nothing."""
        raise NotImplementedError(f"{type(self).__name__} must define reward(batch).")

    def loss(self, batch: Batch) -> Tensor:
        """What `update` minimises. It is called only if the bonus has trainable parameters."""
        raise NotImplementedError(
            f"{type(self).__name__} has trainable parameters, so it must define loss(batch). "
            "Freeze a network with requires_grad_(False)."
        )

    def frozen(self, batch: Batch) -> Tensor:
        """[batch, k] from networks that never train. `reward` and `loss` read it through
        `frozen_of`, so that it is computed once however many times a batch is used.
        """
        return batch.memo[:, :0]

    def frozen_of(self, batch: Batch) -> Tensor:
        return batch.frozen if batch.frozen.shape[1] else self.frozen(batch)

    def update(self, batch: Batch) -> None:
        """Take one gradient step."""
        if self.optimiser.trained:
            self._descend(*batch)

    def network(
        self, n_out: int, hidden: tuple[int, ...] | None = None, activation: str = "relu"
    ) -> Encoder:
        """A new network from `self.inputs(rows)` to `n_out` numbers, fit for the space."""
        return Encoder(
            self.inputs, (*(self.options.hidden if hidden is None else hidden), n_out), activation
        )

    def dense_part(self, hidden: tuple[int, ...]) -> tuple[int, ...]:
        """`hidden`, or no layers where convolutions already give an encoder its depth."""
        return () if self.inputs.images else hidden

    @torch.no_grad()
    def in_slices(self, function: Callable[[Any], Tensor], inputs: Tensor | Batch) -> Tensor:
        """`function` of rows or of a batch, a slice at a time."""
        size = self.slice_size
        if len(inputs[0] if isinstance(inputs, Batch) else inputs) <= size:
            return self._as_floats(function(inputs))
        return torch.cat([self._as_floats(function(piece)) for piece in inputs.split(size)])

    def _as_floats(self, values: Tensor | NDArray) -> Tensor:
        return (
            values.float()
            if isinstance(values, Tensor)
            else torch.tensor(values, dtype=torch.float32, device=self.device)
        )

    def process(
        self,
        obs: Any,
        action: Any,
        next_obs: Any,
        done: Any,
        valid: Any = None,
        difficulty: Any = None,
        reward: Any = None,
    ) -> Any:
        """Score [T, N, ...] transitions, learn from them, and return their [T, N] bonuses.

        `done` is terminated or truncated, and `next_obs` the true successor. Rows where `valid`
        is false are ignored and score 0. `reward` is the task's, which `scout` uses on large
        images. The result is a tensor if the observations are.
        """
        batch, bonuses = self.ingest(obs, action, next_obs, done, valid, difficulty, reward)
        if batch is not None:
            self.learn(batch)
        device = device_of(obs)
        return bonuses if device is None else torch.from_numpy(bonuses).to(device)

    @torch.inference_mode(False)
    def ingest(
        self,
        obs: Any,
        action: Any,
        next_obs: Any,
        done: Any,
        valid: Any = None,
        difficulty: Any = None,
        reward: Any = None,
    ) -> tuple[Batch | None, NDArray]:
        """`process` without the learning. Everything is checked before anything changes."""
        context, lead = self.context, tuple(np.shape(done))
        if len(lead) != 2 or lead[0] == 0 or lead[1] != context.num_envs:
            raise ValueError(
                f"done has the shape {lead}, not (T, {context.num_envs}): the axes are time, "
                "then the num_envs that the bonus was made for."
            )
        ended = checked_column(done, "done", lead) != 0
        kept = np.flatnonzero(
            np.ones(lead) if valid is None else checked_column(valid, "valid", lead)
        )
        difficulty, reward = [
            None if values is None else checked_column(values, name, lead)[kept]
            for name, values in (("difficulty", difficulty), ("reward", reward))
        ]
        packed = [
            context.observations.pack(obs, lead, "obs"),
            context.actions.pack(action, lead),
            context.observations.pack(next_obs, lead, "next_obs"),
        ]
        bonuses = np.zeros(lead, np.float32)
        if len(kept) == 0:
            return None, bonuses
        rows = slice(None) if len(kept) == len(ended) else kept
        obs, action, next_obs = (torch.from_numpy(part[rows]).to(self.device) for part in packed)
        batch, scores = self.admit(
            obs, action, next_obs, kept % lead[1], ended[kept], difficulty, reward
        )
        bonuses.reshape(-1)[rows] = scores.cpu().numpy()
        return batch, bonuses

    # Learners call the methods from here on, with packed transitions.

    @torch.no_grad()
    def admit(
        self,
        obs: Tensor,
        action: Tensor,
        next_obs: Tensor,
        env: NDArray,
        done: NDArray,
        difficulty: NDArray | None = None,
        reward: NDArray | None = None,
        scored: bool = True,
    ) -> tuple[Batch, Tensor]:
        """Observe transitions; return them with their memos, and their scaled bonuses."""
        step = number_steps(self.elapsed, env, done)
        self.inputs.check_stacks(obs, next_obs, done)
        self.update_inputs(next_obs)
        memo = self.memo_of(Arrivals(obs, action, next_obs, env, step, difficulty, reward))
        batch = Batch.of(obs, action, next_obs, memo)
        if not scored:
            return batch, torch.zeros(len(env))
        batch = self.prepare(batch)
        return batch, self.first_score(batch, env)

    def update_inputs(self, rows: Tensor) -> None:
        self.inputs.update(rows)

    def memo_of(self, arrivals: Arrivals) -> Tensor:
        """`observe`, with its result shaped as [batch, k]."""
        memo, size = self.observe(arrivals), len(arrivals.env)
        memo = torch.zeros(size, 0) if memo is None else torch.as_tensor(memo).reshape(size, -1)
        self.memo_width = memo.shape[1]
        return memo.to(self.device, torch.float32)

    def opening_memo(self, obs: Tensor, next_obs: Tensor) -> Tensor:
        """For maps of the bonus: the memo of first visits, made without observing anything."""
        return torch.ones(len(obs), self.memo_width, device=self.device)

    def prepare(self, batch: Batch) -> Batch:
        """The batch with its frozen features, which hold until the next `admit`."""
        return batch._replace(frozen=self.in_slices(self.frozen, batch))

    def first_reward(self, batch: Batch, env: NDArray) -> Tensor:
        """`reward`, as transitions are admitted. This is the second half of observing: override
        it to keep statistics of the networks' outputs without computing them twice.
        """
        return self.in_slices(self.reward, batch)

    def first_score(self, batch: Batch, env: NDArray) -> Tensor:
        raw = self.first_reward(batch, env)
        if raw.shape != env.shape:
            raise ValueError(f"reward returned the shape {tuple(raw.shape)}, not {env.shape}.")
        return torch.from_numpy(self.scale.update(raw.cpu().numpy(), env)).to(raw.device)

    def score(self, batch: Batch) -> Tensor:
        """The scaled bonus of transitions that were admitted earlier, as it stands today."""
        return self.in_slices(self.reward, batch) / self.scale.divisor

    @torch.inference_mode(False)  # it learns, even where the caller's loop is only acting
    def learn(self, batch: Batch) -> None:
        """Update on shuffled minibatches of admitted transitions."""
        if not self.optimiser.trained:
            return
        options = self.options if isinstance(self.options, LearningOptions) else LearningOptions()
        n_batches = max(1, round(len(batch.obs) / options.batch_size))
        n_used = max(n_batches, round(options.fraction * len(batch.obs)))
        for _ in range(options.epochs):
            order = torch.from_numpy(self.rng.permutation(len(batch.obs))[:n_used]).to(self.device)
            for rows in order.tensor_split(n_batches):
                self.update(batch.select(rows))

    def set_extra_state(self, state: dict[str, Any]) -> None:
        # Compiled code does not check the bounds of each environment's memory.
        if (saved := len(thaw(state["elapsed"]))) != self.context.num_envs:
            raise ValueError(
                f"The state is of a bonus for num_envs={saved}, not {self.context.num_envs}."
            )
        super().set_extra_state(state)

    def restart_episodes(self, which: NDArray | None = None) -> None:
        """Call this after resetting environments, or a mask of them, in mid-episode."""
        self.elapsed[... if which is None else which] = 0

    @torch.enable_grad()
    def _gradient_step(self, *tensors: Tensor) -> None:
        self.optimiser.minimise(self.loss(Batch(*tensors)))
