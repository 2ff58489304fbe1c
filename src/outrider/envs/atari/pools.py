"""Many emulators on threads. They give native screens, which are shrunk and stacked here."""

import functools

import numpy as np
from numpy.typing import NDArray

from outrider.envs.atari.frames import shrink
from outrider.envs.atari.game import ROOM_BYTES, STACK, Game
from outrider.envs.make import EnvSource
from outrider.envs.pools import EnvPoolEnvs, envpool_has
from outrider.envs.vector import Step, VectorEnv, VectorSpec


class Stacks(VectorEnv):
    """The protocol's observations, from a back end whose own are [N, 1, height, width] screens."""

    def __init__(self, screens: VectorEnv):
        self.screens, self.num_envs = screens, screens.num_envs

    def reset(self, seed: int) -> NDArray:
        self.stacks = _first_stacks(self.screens.reset(seed))
        return self.stacks

    def send(self, actions: NDArray) -> None:
        self.screens.send(actions)

    def recv(self) -> Step:
        step, older, final_obs = self.screens.recv(), self.stacks[:, 1:], None
        if step.final_obs is not None:
            final_obs = np.hstack([older[step.done], shrink(step.final_obs)])
            older[step.done] = 0
        self.stacks = np.hstack([older, shrink(step.obs)])
        return step._replace(obs=self.stacks, final_obs=final_obs)

    def restart(self, which: NDArray) -> NDArray:
        self.stacks[which] = _first_stacks(self.screens.restart(which))
        return self.stacks[which]

    def close(self) -> None:
        self.screens.close()


def _first_stacks(screens: NDArray) -> NDArray:
    return np.pad(shrink(screens), [(0, 0), (STACK - 1, 0), (0, 0), (0, 0)])


class AleScreens(VectorEnv):
    """`ale_py.AtariVectorEnv`. It cannot read RAM, so it reports no rooms."""

    def __init__(self, game: Game, num_envs: int, threads: int):
        import ale_py

        self.num_envs, self.limit, self.elapsed = num_envs, game.limit, np.zeros(num_envs, int)
        self.envs = ale_py.AtariVectorEnv(
            game.name,
            num_envs,
            num_threads=min(threads, num_envs),
            # Its own limit would stop the emulator before the last frame was taken.
            max_num_frames_per_episode=game.skip * (game.limit + 1),
            frameskip=game.skip,
            maxpool=game.skip > 1,
            autoreset_mode="SameStep",
            noop_max=0,
            reward_clipping=False,
            **_shared_options(game, *_screen_size(game.name)),
        )

    def reset(self, seed: int) -> NDArray:
        self.elapsed[:] = 0
        return self.envs.reset(seed=seed)[0]

    def send(self, actions: NDArray) -> None:
        self.envs.send(actions)

    def recv(self) -> Step:
        obs, reward, terminated, _, info = self.envs.recv()
        self.elapsed = (self.elapsed + 1) * ~terminated
        timed_out = self.elapsed == self.limit
        done, final_obs = terminated | timed_out, None
        if done.any():
            final_obs = obs[done]
            if terminated.any():
                final_obs[terminated[done]] = info["final_obs"][terminated]
            if timed_out.any():
                obs[timed_out] = self.restart(timed_out)
        return Step(obs, reward, terminated, done, final_obs)

    def restart(self, which: NDArray) -> NDArray:
        self.elapsed[which] = 0
        return self.envs.reset(options={"reset_mask": which})[0][which]

    def close(self) -> None:
        self.envs.close()


@functools.cache
def _screen_size(name: str) -> tuple[int, int]:
    import ale_py

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)  # or it prints a banner
    emulator = ale_py.ALEInterface()
    emulator.loadROM(str(ale_py.roms.get_rom_path(name)))
    return emulator.getScreenDims()


def _shared_options(game: Game, height: int, width: int) -> dict:
    """Those that the two libraries name alike."""
    return {
        "img_height": height,
        "img_width": width,
        "stack_num": 1,
        "repeat_action_probability": game.sticky,
        "full_action_space": game.full_action_space,
        "use_fire_reset": False,
    }


def ale_can_run(source: EnvSource) -> bool:
    return bool(source.game and source.game.fits_a_pool)


def ale_envs(spec: VectorSpec) -> VectorEnv:
    assert spec.source.game
    return Stacks(AleScreens(spec.source.game, spec.num_envs, spec.threads))


def envpool_can_run(source: EnvSource) -> bool:
    game = source.game
    return game is not None and game.fits_a_pool and envpool_has(_envpool_name(game))


def envpool_envs(spec: VectorSpec) -> VectorEnv:
    game = spec.source.game
    assert game
    # EnvPool reads 210 rows of every game's screen, and its `noop_max` is an exclusive bound.
    options = _shared_options(game, 210, 160)
    options |= {"max_episode_steps": game.limit, "frame_skip": game.skip, "noop_max": 1}
    byte = ROOM_BYTES.get(game.name)
    readers = {} if byte is None else {"room": lambda info: info["ram"][:, byte]}
    return Stacks(EnvPoolEnvs(_envpool_name(game), spec, options, readers))


def _envpool_name(game: Game) -> str:
    return game.name.title().replace("_", "") + "-v5"
