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


class VecBonus(vec_env.VecEnvWrapper):
    """Adds β·r_i to each reward before the algorithm sees it, so it reaches returns, advantages
    and replay alike.
    """

    def __init__(
        self,
        venv: vec_env.VecEnv,
        bonus: BonusLike | Bonus,
        beta: float = DEFAULT_BETA,
        **options: Any,
    ):
        super().__init__(venv)
        spec = venv.get_attr("spec", [0])[0] if venv.has_attr("spec") else None
        spaces = venv.observation_space, venv.action_space
        self.stream = BonusStream(
            bonus, beta, *spaces, venv.num_envs, spec and spec.max_episode_steps, options
        )

    def reset(self) -> Any:
        obs = self.venv.reset()
        self.stream.start(obs)
        return obs

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = actions
        self.venv.step_async(actions)

    def step_wait(self) -> Any:
        obs, reward, done, infos = self.venv.step_wait()
        finals = {int(env): infos[env]["terminal_observation"] for env in np.flatnonzero(done)}
        bonus = self.stream.step(self.actions, obs, done, finals)
        for info, extrinsic, intrinsic in zip(infos, reward.tolist(), bonus.tolist(), strict=True):
            info["extrinsic_reward"], info["intrinsic_reward"] = extrinsic, intrinsic
        return obs, reward + bonus, done, infos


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
    if any(isinstance(layer, VecBonus) for layer in layers):
        raise UsageError("The model already has a bonus. Combine bonuses as 'a+b' or 'a*b'.")
    if not isinstance(bonus, Bonus):
        options = {"seed": model.seed or 0, "device": model.device, **options}

    normaliser = model.get_vec_normalize_env()
    if normaliser is None:
        layers[0] = added = VecBonus(layers[0], bonus, beta, **options)
    elif any(isinstance(layer, vec_env.VecMonitor) for layer in layers[: layers.index(normaliser)]):
        raise UsageError("Put VecMonitor inside VecNormalize, or it would log the bonus as reward.")
    else:
        # Inside it, because off-policy algorithms store the rewards that VecNormalize was given.
        normaliser.venv = added = VecBonus(normaliser.venv, bonus, beta, **options)
    model.set_env(layers[0])
    return added.stream.bonus
