"""A bonus for any Stable-Baselines3 algorithm."""

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from outrider.bonuses.base import Bonus
from outrider.bonuses.factory import BonusLike
from outrider.core.errors import UsageError, import_extra
from outrider.integrations.stream import DEFAULT_BETA, BonusStream

if TYPE_CHECKING:
    from stable_baselines3.common import vec_env
else:
    vec_env = import_extra("stable_baselines3.common.vec_env", "sb3")

# (a step's extrinsic rewards, its infos) → the rewards that the algorithm sees
Payment = Callable[[NDArray, list[dict]], NDArray]


class _Layer(vec_env.VecEnvWrapper):
    """Changes nothing. It carries the bonus, so that the user's own environment does not."""

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> Any:
        return self.venv.step_wait()


def _attach(venv: Any, stream: BonusStream, pay: Payment) -> None:
    """Show every step to the stream, and give the algorithm the reward that `pay` returns.

    This replaces methods instead of adding a wrapper, because to synchronise a VecNormalize for
    evaluation, Stable-Baselines3 needs the two stacks of wrappers to be equally deep.
    """
    reset, step_async, step_wait = venv.reset, venv.step_async, venv.step_wait
    sent: list[np.ndarray] = []

    def reset_with_bonus() -> Any:
        obs = reset()
        stream.start(obs)
        return obs

    def send(actions: np.ndarray) -> None:
        sent[:] = [actions]
        step_async(actions)

    def receive_with_bonus() -> Any:
        obs, reward, done, infos = step_wait()
        finals = {int(env): infos[env]["terminal_observation"] for env in np.flatnonzero(done)}
        stream.add(sent[0], obs, done, finals)
        return obs, pay(reward, infos), done, infos

    venv.reset, venv.step_async, venv.step_wait = reset_with_bonus, send, receive_with_bonus
    venv.outrider_bonus = stream.bonus


def _pay_each_step(stream: BonusStream) -> Payment:
    def pay(reward: NDArray, infos: list[dict]) -> NDArray:
        bonus = stream.score()[0]
        for info, extrinsic, intrinsic in zip(infos, reward.tolist(), bonus.tolist(), strict=True):
            info["extrinsic_reward"], info["intrinsic_reward"] = extrinsic, intrinsic
        return reward + bonus

    return pay


def _pay_each_rollout(stream: BonusStream, buffer: Any) -> Payment:
    """Score a whole rollout at once, just before its returns are computed, which is several times
    faster. The environment may also be stepped outside rollouts, so only the last steps count.
    """
    compute_returns, bonuses = (
        buffer.compute_returns_and_advantage,
        deque[NDArray](maxlen=buffer.buffer_size),
    )

    def pay(reward: NDArray, _: list[dict]) -> NDArray:
        if len(stream.unscored) == buffer.buffer_size:
            bonuses.extend(stream.score())
        return reward

    def compute_returns_with_bonus(*arguments: Any, **keywords: Any) -> None:
        if stream.unscored:
            bonuses.extend(stream.score())
        # Unless the model has since been given another environment, which has no bonus.
        if len(bonuses) == buffer.buffer_size:
            buffer.rewards += np.array(bonuses)
        bonuses.clear()
        compute_returns(*arguments, **keywords)

    buffer.compute_returns_and_advantage = compute_returns_with_bonus
    return pay


def add_bonus(
    model: Any, bonus: BonusLike | Bonus, beta: float = DEFAULT_BETA, **options: Any
) -> Bonus:
    """Give a model's training environment a bonus, and return it. Call this before `learn`.

    Logged episode returns stay extrinsic. Other keywords go to `make_bonus`.
    """
    layers = [model.get_env()]
    if layers[0] is None:
        raise UsageError("The model has no environment. Call set_env first.")
    while isinstance(layers[-1], vec_env.VecEnvWrapper):
        layers.append(layers[-1].venv)
    if any("outrider_bonus" in vars(layer) for layer in layers):
        raise UsageError("The model already has a bonus. Combine bonuses as 'a+b' or 'a*b'.")
    if not isinstance(bonus, Bonus):
        options = {"seed": model.seed or 0, "device": model.device, **options}

    normaliser = model.get_vec_normalize_env()
    if normaliser is None:
        layers[0] = carrier = _Layer(layers[0])
    elif any(isinstance(layer, vec_env.VecMonitor) for layer in layers[: layers.index(normaliser)]):
        raise UsageError("Put VecMonitor inside VecNormalize, or it would log the bonus as reward.")
    else:
        # Inside it, because off-policy algorithms store the rewards that VecNormalize was given.
        carrier = normaliser.venv
    spec = carrier.get_attr("spec", [0])[0] if carrier.has_attr("spec") else None
    spaces, limit = (
        (carrier.observation_space, carrier.action_space),
        spec and spec.max_episode_steps,
    )
    stream = BonusStream(bonus, beta, *spaces, carrier.num_envs, limit, options)
    # Replay and the normaliser of rewards need each bonus as its step is taken.
    if hasattr(model, "rollout_buffer") and not (normaliser and normaliser.norm_reward):
        _attach(carrier, stream, _pay_each_rollout(stream, model.rollout_buffer))
    else:
        _attach(carrier, stream, _pay_each_step(stream))
    model.set_env(layers[0])
    return stream.bonus
