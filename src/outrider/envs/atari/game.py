"""What an id and its arguments ask for, and one game as a Gymnasium environment."""

import inspect
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers
from gymnasium.envs.registration import EnvSpec
from numpy.typing import NDArray

from outrider.core.checks import check_range
from outrider.core.errors import unknown
from outrider.envs.atari.frames import SIDE, shrink
from outrider.envs.layers import is_instance

SKIP, STACK = 4, 4
# Thirty minutes of play.
MOST_FRAMES = 108_000
# Where a game keeps the number of the room that the player is in.
ROOM_BYTES = {"montezuma_revenge": 3, "pitfall": 1}
POOL_ARGUMENTS = {
    "max_episode_steps",
    "repeat_action_probability",
    "full_action_space",
    "frameskip",
    "obs_type",
    "max_num_frames_per_episode",
}


@dataclass(frozen=True)
class Game:
    name: str
    limit: int
    skip: int
    in_colour: bool
    sticky: float
    full_action_space: bool
    fits_a_pool: bool
    """Whether the ale and envpool back ends can honour all of its arguments."""

    @property
    def has_rooms(self) -> bool:
        return self.name in ROOM_BYTES

    @classmethod
    def of(cls, spec: EnvSpec, args: Mapping[str, Any]) -> Game | None:
        """None unless the id names an Atari game that is to be seen as pixels."""
        given = {**spec.kwargs, **args}
        if spec.entry_point != "ale_py.env:AtariEnv" or given.get("obs_type") == "ram":
            return None
        # An id's own skip and colours describe the bare emulator, so only the user's count.
        skip, obs_type = args.get("frameskip", SKIP), args.get("obs_type", "grayscale")
        check_range("frameskip", skip, 1, 60)
        if obs_type not in ("grayscale", "rgb"):
            raise unknown("obs_type", str(obs_type), ("grayscale", "rgb", "ram"))
        frames = args.get("max_num_frames_per_episode")
        if frames is not None:
            check_range("max_num_frames_per_episode", frames, 1, 10**9)
        limits = [args.get("max_episode_steps"), frames and math.ceil(frames / skip)]
        return cls(
            given["game"],
            min(filter(None, limits), default=MOST_FRAMES // skip),
            skip,
            obs_type == "rgb",
            given.get("repeat_action_probability", 0.25),
            given.get("full_action_space", False),
            args.keys() <= POOL_ARGUMENTS and obs_type == "grayscale",
        )


class _Frames(gymnasium.Wrapper):
    """Gymnasium's own preprocessing would make OpenCV a dependency, for one resize."""

    def __init__(self, env: gymnasium.Env, game: Game):
        super().__init__(env)
        self.metadata = {**env.metadata, "render_fps": 60 // game.skip}
        self.skip, self.room_byte = game.skip, ROOM_BYTES.get(game.name)
        colours = (3,) if game.in_colour else ()
        self.observation_space = spaces.Box(0, 255, (SIDE, SIDE, *colours), np.uint8)

    def _shrink(self, screen: NDArray) -> NDArray:
        if screen.ndim == 2:
            return shrink(screen)
        return shrink(screen.transpose(2, 0, 1)).transpose(1, 2, 0)

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        return self._shrink(self.env.reset(**arguments)[0]), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        total, screens = 0.0, []
        for _ in range(self.skip):
            screen, reward, terminated, truncated, _ = self.env.step(action)
            total += float(reward)
            screens.append(screen)
            if terminated or truncated:
                break
        ale: Any = self.get_wrapper_attr("ale")
        info = {} if self.room_byte is None else {"room": int(ale.getRAM()[self.room_byte])}
        return self._shrink(np.max(screens[-2:], axis=0)), total, terminated, truncated, info


def make_atari(spec: EnvSpec, game: Game, args: Mapping[str, Any]) -> gymnasium.Env:
    import ale_py

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)  # or each one prints a banner
    raw = {
        "frameskip": 1,
        "obs_type": "rgb" if game.in_colour else "grayscale",
        "max_episode_steps": -1,
        "max_num_frames_per_episode": 0,
    }
    env = _Frames(gymnasium.make(spec, **{**args, **raw}), game)
    stacked = wrappers.FrameStackObservation(env, STACK, padding_type="zero")
    return wrappers.TimeLimit(stacked, game.limit)


def own_limit(core: Any) -> int | None:
    """The steps after which a bare emulator cuts an episode. None for any other environment."""
    if not is_instance(core, "ale_py.env", "AtariEnv"):
        return None
    # A pair is a range of random skips, and the shortest gives the longest episode.
    return math.ceil(core.ale.getInt("max_num_frames_per_episode") / np.min(core._frameskip))


def pool_limit(core: Any) -> int | None:
    """The same for `AtariVectorEnv`, whose arguments are known only if `make_vec` recorded them."""
    if not is_instance(core, "ale_py.vector_env", "AtariVectorEnv"):
        return None
    defaults = {name: own.default for name, own in inspect.signature(type(core)).parameters.items()}
    given = defaults | (core.spec.kwargs if core.spec else {})
    return math.ceil(given["max_num_frames_per_episode"] / given["frameskip"])


def remote_limit(venv: Any) -> float | None:
    """The same for the first emulator of a Stable-Baselines3 vector environment."""
    if not (venv.has_attr("ale") and venv.has_attr("_frameskip")):
        return None
    frames = venv.get_attr("_ezpickle_kwargs", [0])[0].get("max_num_frames_per_episode") or 0
    return frames / np.min(venv.get_attr("_frameskip", [0])[0])


def frame_skip(wrapper: Any) -> int:
    """How many frames another library's Atari wrapper plays at each step."""
    if isinstance(wrapper, wrappers.AtariPreprocessing):
        return wrapper.frame_skip
    is_baselines = is_instance(wrapper, "stable_baselines3.common.atari_wrappers", "MaxAndSkipEnv")
    return wrapper._skip if is_baselines else 1


def register() -> None:
    import ale_py

    gymnasium.register_envs(ale_py)
