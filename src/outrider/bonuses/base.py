"""What every bonus is: `observe`, `reward` and `update`, and `process`, which chains them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from outrider.bonuses.scale import Scale
from outrider.core.jit import entry
from outrider.core.settings import Checked, Count, Rate, Width
from outrider.networks.actions import ActionLayout
from outrider.networks.device import Graphed
from outrider.networks.encoder import Encoder
from outrider.networks.inputs import Inputs
from outrider.networks.layout import ObservationLayout, as_array
from outrider.networks.optimiser import Adam
from outrider.networks.state import Stateful


class Batch(NamedTuple):
    """Transitions along one axis. Observations and actions are packed rows."""

    obs: Tensor
    action: Tensor
    next_obs: Tensor
    memo: Tensor
    """[batch, k]: what `observe` returned for these transitions."""
    frozen: Tensor
    """[batch, k]: what `Bonus.frozen` returned, or no columns if it has not been called."""

    @classmethod
    def of(cls, obs: Tensor, action: Tensor, next_obs: Tensor, memo: Tensor) -> "Batch":
        return cls(obs, action, next_obs, memo, memo[:, :0])

    def select(self, rows: Tensor | slice) -> "Batch":
        if isinstance(rows, slice):
            return Batch(*(tensor[rows] for tensor in self))
        return Batch(*(tensor.index_select(0, rows) for tensor in self))


class Arrivals(NamedTuple):
    """Real transitions as `observe` gets them: along one axis, in the order they happened."""

    obs: Tensor
    action: Tensor
    next_obs: Tensor
    env: NDArray
    """Which environment each came from."""
    step: NDArray
    """Its number within its episode. Episodic memory resets where this is 1."""
    difficulty: NDArray | None
    """The user's signal for `next_obs`, if there is one."""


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


class NetworkOptions(Checked):
    """The options of every bonus that trains a network."""

    lr: Rate = 1e-4
    features: Width = 128
    hidden: tuple[Width, ...] = Field((128, 128), max_length=16)
    batch_size: Count = 256
    """Transitions in each of `process`'s gradient steps."""
    epochs: Count = 1
    """Passes that `process` makes over its transitions."""


@entry
def _number_steps(elapsed: NDArray, env: NDArray, done: NDArray) -> NDArray:
    numbers = np.zeros(len(env), np.int64)
    for row in range(len(env)):
        numbers[row] = elapsed[env[row]] + 1
        elapsed[env[row]] = 0 if done[row] else numbers[row]
    return numbers


class Bonus(Stateful):
    """Subclasses create their networks and memories in `build`, and write `reward`. They may also
    write `observe` and `loss`. Attributes that hold data are saved with the networks.
    """

    Options: ClassVar[type[Checked]] = NetworkOptions
    # Whether `loss` meets the conditions of `Graphed`.
    capturable: ClassVar[bool] = False

    def __init__(self, context: Context, options: Any):
        super().__init__()
        self.context, self.options = context, options
        self.rng = np.random.default_rng(context.seed)
        self.inputs = Inputs(context.observations, for_bonus=True, bfloat16=context.bfloat16)
        self.scale = Scale(context.scaling, context.num_envs)
        self.elapsed = np.zeros(context.num_envs, np.int64)
        self.memo_width = 0
        self.build()
        self.to(context.device)
        self.optimiser = Adam(self.parameters(), getattr(options, "lr", 1e-4))
        self._descend = Graphed(self._gradient_step, context.device, self.capturable)

    def build(self) -> None:
        """Create networks and memories. PyTorch's generator is seeded while this runs."""

    def observe(self, arrivals: Arrivals) -> Tensor | NDArray | None:
        """See each real transition once, in order. Only this changes counts and statistics.

        Return, for each transition, whatever `reward` needs and could not work out later.
        """
        return None

    def reward(self, batch: Batch) -> Tensor:
        """The raw bonus of each transition. It takes any batch, and changes nothing."""
        raise NotImplementedError

    def loss(self, batch: Batch) -> Tensor:
        """What `update` minimises. It is called only if the bonus has trainable parameters."""
        raise NotImplementedError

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

    def process(
        self,
        obs: Any,
        action: Any,
        next_obs: Any,
        done: Any,
        valid: Any = None,
        difficulty: Any = None,
    ) -> Any:
        """Score [T, N, ...] transitions, learn from them, and return their [T, N] bonuses.

        `done` is terminated or truncated, and `next_obs` the true successor. Rows where `valid`
        is false are ignored and score 0. The result is a tensor if the observations are.
        """
        context, lead = self.context, tuple(np.shape(done))
        if len(lead) != 2 or lead[0] == 0 or lead[1] != context.num_envs:
            raise ValueError(
                f"done has the shape {lead}, not (T, {context.num_envs}): the axes are time, "
                "then the num_envs that the bonus was made for."
            )
        ended = _column(done, "done", lead) != 0
        kept = np.flatnonzero(np.ones(lead) if valid is None else _column(valid, "valid", lead))
        signal = None if difficulty is None else _column(difficulty, "difficulty", lead)[kept]
        packed = [
            context.observations.pack(obs, lead, "obs"),
            context.actions.pack(action, lead),
            context.observations.pack(next_obs, lead, "next_obs"),
        ]
        bonuses = np.zeros(lead, np.float32)
        if len(kept):
            rows = slice(None) if len(kept) == len(ended) else kept
            obs_rows, action_rows, next_rows = (
                torch.from_numpy(p[rows]).to(context.device) for p in packed
            )
            batch, scores = self.admit(
                obs_rows, action_rows, next_rows, kept % lead[1], ended[kept], signal
            )
            self.learn(batch)
            bonuses.reshape(-1)[rows] = scores.cpu().numpy()
        device = _device_of(obs)
        return bonuses if device is None else torch.from_numpy(bonuses).to(device)

    def admit(
        self,
        obs: Tensor,
        action: Tensor,
        next_obs: Tensor,
        env: NDArray,
        done: NDArray,
        difficulty: NDArray | None = None,
        scored: bool = True,
    ) -> tuple[Batch, Tensor]:
        """Observe packed transitions; return them with their memos, and their scaled bonuses."""
        step = _number_steps(self.elapsed, env, done)
        with torch.no_grad():
            memo = self.take_in(Arrivals(obs, action, next_obs, env, step, difficulty))
        batch, self.memo_width = Batch.of(obs, action, next_obs, memo), memo.shape[1]
        if not scored:
            return batch, torch.zeros(len(env))
        batch = self.prepare(batch)
        raw = self._in_slices(self.reward, batch)
        self.scale.update(raw.cpu().numpy(), env)
        return batch, raw / self.scale.divisor

    def take_in(self, arrivals: Arrivals) -> Tensor:
        """Update the input statistics, `observe`, and shape what it returns as [batch, k]."""
        self.inputs.update(arrivals.next_obs)
        memo, size = self.observe(arrivals), len(arrivals.env)
        memo = torch.zeros(size, 0) if memo is None else torch.as_tensor(memo).reshape(size, -1)
        return memo.to(self.context.device, torch.float32)

    def prepare(self, batch: Batch) -> Batch:
        """The batch with its frozen features, which hold until the next `admit`."""
        return batch._replace(frozen=self._in_slices(self.frozen, batch))

    def score(self, batch: Batch) -> Tensor:
        """The scaled bonus of transitions that were admitted earlier."""
        return self._in_slices(self.reward, batch) / self.scale.divisor

    def learn(self, batch: Batch) -> None:
        """Update on shuffled minibatches of admitted transitions."""
        if self.optimiser.trained:
            for _ in range(getattr(self.options, "epochs", 1)):
                for minibatch in self._minibatches(batch):
                    self.update(minibatch)

    def restart_episodes(self) -> None:
        """Call this after resetting environments whose episodes had not ended."""
        self.elapsed[:] = 0

    def _minibatches(self, batch: Batch) -> Iterator[Batch]:
        count = round(len(batch.obs) / getattr(self.options, "batch_size", 256))
        if count <= 1:
            yield batch
            return
        order = torch.from_numpy(self.rng.permutation(len(batch.obs))).to(self.context.device)
        yield from map(batch.select, order.tensor_split(count))

    @torch.no_grad()
    def _in_slices(self, function: Callable[[Batch], Tensor], batch: Batch) -> Tensor:
        """Slices bound the memory that images and their activations take."""
        size = max(64, 2**23 // self.context.observations.row_bytes)
        if len(batch.obs) <= size:
            return function(batch).float()
        slices = (
            batch.select(slice(first, first + size)) for first in range(0, len(batch.obs), size)
        )
        return torch.cat([function(piece).float() for piece in slices])

    @torch.enable_grad()
    def _gradient_step(self, *tensors: Tensor) -> None:
        self.optimiser.minimise(self.loss(Batch(*tensors)))


def _column(values: Any, name: str, lead: tuple[int, ...]) -> NDArray:
    array = as_array(values).astype(float)
    if array.shape != lead:
        raise ValueError(f"{name} has the shape {array.shape}, not {lead}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    return array.reshape(-1)


def _device_of(values: Any) -> torch.device | None:
    """None unless there is a tensor among the observations."""
    if isinstance(values, Mapping | tuple):
        members = values.values() if isinstance(values, Mapping) else values
        return next(filter(None, map(_device_of, members)), None)
    return values.device if isinstance(values, Tensor) else None
