"""A bonus for any Stable-Baselines3 algorithm."""

from typing import TYPE_CHECKING, Any

import numpy as np

from outrider.bonuses.base import Bonus
from outrider.bonuses.factory import BonusLike
from outrider.core.errors import UsageError, import_extra
from outrider.integrations.stream import DEFAULT_BETA, BonusStream

if TYPE_CHECKING:
    from stable_baselines3.common import vec_env
else:
    vec_env = import_extra("stable_baselines3.common.vec_env", "sb3")


class _Layer(vec_env.VecEnvWrapper):
    """Changes nothing. It carries the bonus, so that the user's own environment does not."""

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> Any:
        return self.venv.step_wait()


def _attach(venv: Any, stream: BonusStream) -> None:
    """Add β·r_i to each reward before the algorithm sees it, so that it reaches returns,
    advantages and replay alike.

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
        bonus = stream.step(sent[0], obs, done, finals)
        for info, extrinsic, intrinsic in zip(infos, reward.tolist(), bonus.tolist(), strict=True):
            info["extrinsic_reward"], info["intrinsic_reward"] = extrinsic, intrinsic
        return obs, reward + bonus, done, infos

    venv.reset, venv.step_async, venv.step_wait = reset_with_bonus, send, receive_with_bonus
    venv.outrider_bonus = stream.bonus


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
    _attach(carrier, stream)
    model.set_env(layers[0])
    return stream.bonus
