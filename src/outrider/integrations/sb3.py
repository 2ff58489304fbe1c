"""A bonus for any Stable-Baselines3 algorithm."""

import inspect
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from outrider.bonuses.bonus import Bonus
from outrider.bonuses.factory import BonusLike
from outrider.core.errors import UsageError, import_extra
from outrider.envs.final_observations import copying_final_observations
from outrider.integrations.hindsight import HindsightBonuses
from outrider.integrations.horizon import longest_horizon, remote_horizon
from outrider.integrations.stream import DEFAULT_BETA, BonusStream, copied_actions

if TYPE_CHECKING:
    from stable_baselines3 import her
    from stable_baselines3.common import callbacks, vec_env
else:
    callbacks = import_extra("stable_baselines3.common.callbacks", "sb3")
    her = import_extra("stable_baselines3.her", "sb3")
    vec_env = import_extra("stable_baselines3.common.vec_env", "sb3")

MAX_UNSCORED_BYTES = 2**24


class _Payer:
    """Until it is closed, adds β·r_i to the rewards of a vector environment, so that it reaches
    returns, advantages and replay alike.

    It replaces methods instead of adding a wrapper, because to synchronise a VecNormalize for
    evaluation, Stable-Baselines3 needs the two stacks of wrappers to be equally deep.
    """

    def __init__(self, venv: Any, stream: BonusStream):
        self.venv, self.stream = venv, stream
        self.is_paused = False
        self._reset, self._step_async, self._step_wait = venv.reset, venv.step_async, venv.step_wait
        venv.reset, venv.step_async, venv.step_wait = self.reset, self.step_async, self.step_wait

    def close(self) -> None:
        del self.venv.reset, self.venv.step_async, self.venv.step_wait

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.is_paused = True
        yield
        self.is_paused = False

    def reset(self) -> Any:
        obs = self._reset()
        self._restart(obs)
        return obs

    def step_async(self, actions: NDArray) -> None:
        self.actions = copied_actions(actions, self.venv.num_envs)
        self._step_async(actions)

    def step_wait(self) -> Any:
        core = self.venv.unwrapped
        is_local = isinstance(core, vec_env.DummyVecEnv)
        with copying_final_observations(core) if is_local else nullcontext():
            obs, reward, done, infos = self._step_wait()
        if self.is_paused:
            self._restart(obs)
            return obs, reward, done, infos
        finals = {int(env): infos[env]["terminal_observation"] for env in np.flatnonzero(done)}
        self.stream.add(self.actions, obs, reward, done, finals)
        return obs, self._paid(reward, infos), done, infos

    def _restart(self, obs: Any) -> None:
        self.stream.start(obs)

    def _paid(self, reward: NDArray, infos: list[dict[str, Any]]) -> NDArray:
        bonus = self.stream.score()[0]
        for info, extrinsic, intrinsic in zip(infos, reward.tolist(), bonus.tolist(), strict=True):
            info["extrinsic_reward"], info["intrinsic_reward"] = extrinsic, intrinsic
        return reward + bonus


class _RolloutPayer(_Payer):
    """A rollout's steps are scored in batches and paid just before its returns are computed, which
    is several times faster. A batch ends wherever a wrapper's bonus would learn.
    """

    def __init__(self, venv: Any, stream: BonusStream, buffer: Any):
        super().__init__(venv, stream)
        self.buffer, self.owed = buffer, np.zeros_like(buffer.rewards)
        self.unscored_rows: list[int] = []
        step_bytes = venv.num_envs * stream.bonus.context.observations.row_bytes
        self.most_unscored = max(1, MAX_UNSCORED_BYTES // step_bytes)
        self._compute_returns = buffer.compute_returns_and_advantage
        buffer.compute_returns_and_advantage = self.compute_returns

    def close(self) -> None:
        super().close()
        del self.buffer.compute_returns_and_advantage
        self._score()

    def _restart(self, obs: Any) -> None:
        self._score()
        super()._restart(obs)

    def _paid(self, reward: NDArray, infos: list[dict[str, Any]]) -> NDArray:
        if self.buffer.full:  # a subclass may take steps of its own between rollouts
            return super()._paid(reward, infos)
        self.unscored_rows.append(self.buffer.pos)
        if len(self.unscored_rows) == self.most_unscored or self.stream.is_due_to_learn:
            self._score()
        return reward

    def compute_returns(self, *arguments: Any, **keywords: Any) -> None:
        self._score()
        self.buffer.rewards += self.owed
        self.owed[:] = 0
        self._compute_returns(*arguments, **keywords)

    def _score(self) -> None:
        if self.unscored_rows:
            self.owed[self.unscored_rows], self.unscored_rows = self.stream.score(), []


class _Unpaid(callbacks.CallbackList):
    """The user's callbacks. One may evaluate in the training environment, and must see its true
    rewards, so the payer is paused while they run.
    """

    def __init__(self, given: Any, payer: _Payer):
        if not isinstance(given, list | callbacks.BaseCallback):
            given = callbacks.ConvertCallback(given)
        super().__init__(given if isinstance(given, list) else [given])
        for moment in ("training_start", "rollout_start", "step", "rollout_end", "training_end"):
            setattr(self, f"_on_{moment}", payer.paused()(getattr(self, f"_on_{moment}")))


def _carrier(model: Any, bonus: BonusLike | Bonus) -> Any:
    """The layer of the model's environment whose rewards get the bonus."""
    layer, normaliser = model.get_env(), model.get_vec_normalize_env()
    if layer is None:
        raise UsageError("The model has no environment. Call set_env first.")
    while normaliser and layer is not normaliser:
        if isinstance(layer, vec_env.VecMonitor):
            raise UsageError(
                "Put VecMonitor inside VecNormalize, or it would log the bonus as reward."
            )
        layer = layer.venv
    # Inside it, because off-policy algorithms store the rewards that VecNormalize was given.
    layer = normaliser.venv if normaliser else layer
    # The bonus sees images as the environment gives them, unless it was made for transposed ones.
    made_for = bonus.context.observations.space if isinstance(bonus, Bonus) else None
    is_transposed = isinstance(layer, vec_env.VecTransposeImage)
    return layer.venv if is_transposed and made_for != layer.observation_space else layer


def _horizon(venv: Any) -> int | None:
    core = venv.unwrapped
    is_local = isinstance(core, vec_env.DummyVecEnv)
    return longest_horizon(core.envs) if is_local else remote_horizon(core)


def _has_users_memory(bonus: Bonus) -> bool:
    """Whether its `reward` may read what a user's `observe` wrote. In a batch, that would include
    the transitions that came later.
    """
    members = [module for module in bonus.modules() if isinstance(module, Bonus)]
    return any(not member.observe.__module__.startswith("outrider.") for member in members)


def _payer(model: Any, stream: BonusStream) -> _Payer:
    carrier, normaliser = _carrier(model, stream.bonus), model.get_vec_normalize_env()
    # Replay and the normaliser of rewards need each bonus as its step is taken.
    can_wait = hasattr(model, "rollout_buffer") and not (normaliser and normaliser.norm_reward)
    if can_wait and not _has_users_memory(stream.bonus):
        return _RolloutPayer(carrier, stream, model.rollout_buffer)
    return _Payer(carrier, stream)


def add_bonus(
    model: Any, bonus: BonusLike | Bonus, beta: float = DEFAULT_BETA, **options: Any
) -> Bonus:
    """Give a model a bonus whenever it learns, and return the bonus.

    Logged episode returns stay extrinsic. Other keywords go to `make_bonus`.
    """
    if not hasattr(model, "learn"):
        raise UsageError(f"add_bonus takes the model, such as a PPO, not a {type(model).__name__}.")
    if "learn" in vars(model):
        raise UsageError("The model already has a bonus. Combine bonuses as 'a+b' or 'a*b'.")
    if not isinstance(bonus, Bonus):
        options = {"seed": model.seed or 0, "device": model.device, **options}
    envs = _carrier(model, bonus)
    spaces = envs.observation_space, envs.action_space
    stream = BonusStream(bonus, beta, *spaces, envs.num_envs, _horizon(envs), options)
    learn, unsaved = model.learn, model._excluded_save_params()

    def learn_with_bonus(*arguments: Any, **keywords: Any) -> Any:
        # Checked at each call, since `load_replay_buffer` replaces the buffer.
        buffer = getattr(model, "replay_buffer", None)
        if isinstance(buffer, her.HerReplayBuffer) and "_get_virtual_samples" not in vars(buffer):
            HindsightBonuses(buffer)
        with closing(_payer(model, stream)) as payer:
            call = inspect.signature(learn).bind(*arguments, **keywords)
            if given := call.arguments.get("callback"):
                call.arguments["callback"] = _Unpaid(given, payer)
            return learn(*call.args, **call.kwargs)

    model.set_env(model.get_env())  # so that learning starts with a reset, which the bonus sees
    model.learn = learn_with_bonus
    model._excluded_save_params = lambda: [*unsaved, "learn", "_excluded_save_params"]
    return stream.bonus
