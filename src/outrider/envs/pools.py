"""The back ends that other libraries compile and run on threads."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from outrider.core.errors import import_extra
from outrider.envs.atari import game as atari
from outrider.envs.make import EnvSource
from outrider.envs.vector import Step, VectorEnv, VectorSpec, select


class AleEnvs(VectorEnv):
    """`ale_py.AtariVectorEnv`. It cannot read RAM, so it reports no rooms."""

    def __init__(self, spec: VectorSpec):
        import ale_py

        game, num_envs, threads = spec.source.game, spec.num_envs, spec.threads
        assert game
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        self.num_envs, self.limit, self.elapsed = num_envs, game.limit, np.zeros(num_envs, int)
        self.envs = ale_py.AtariVectorEnv(
            game.name,
            num_envs,
            num_threads=min(threads, num_envs),
            # Its own limit would stop the emulator before the last frame was taken.
            max_num_frames_per_episode=game.skip * (game.limit + 1),
            frameskip=game.skip,
            maxpool=game.skip > 1,
            repeat_action_probability=game.sticky,
            full_action_space=game.full_action_space,
            autoreset_mode="SameStep",
            noop_max=0,
            use_fire_reset=False,
            reward_clipping=False,
        )

    def reset(self, seed: int) -> Any:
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

    def restart(self, which: NDArray) -> Any:
        self.elapsed[which] = 0
        return self.envs.reset(options={"reset_mask": which})[0][which]

    def close(self) -> None:
        self.envs.close()


class EnvPoolEnvs(VectorEnv):
    def __init__(self, spec: VectorSpec):
        source, num_envs, threads = spec[:3]
        self.envpool, self.num_envs = import_extra("envpool", "envpool"), num_envs
        self.task, self.room_byte = source.name, None
        self.config: dict[str, Any] = {"num_envs": num_envs, "num_threads": min(threads, num_envs)}
        if game := source.game:
            self.task, self.room_byte = _envpool_name(game), atari.ROOM_BYTES.get(game.name)
            self.config |= {
                "max_episode_steps": game.limit,
                "frame_skip": game.skip,
                "repeat_action_probability": game.sticky,
                "full_action_space": game.full_action_space,
                "noop_max": 1,  # an exclusive bound
                "use_fire_reset": False,
            }
        self.is_atari = source.game is not None
        self.pool: Any = None

    def reset(self, seed: int) -> Any:
        # A pool takes its seed only when it is made.
        self.pool = self.envpool.make_gymnasium(self.task, seed=seed, **self.config)
        self.frames_seen = np.ones(self.num_envs, int)
        return self._padded(self.pool.reset()[0])

    def send(self, actions: NDArray) -> None:
        self.pool.send(actions)

    def recv(self) -> Step:
        obs, reward, terminated, truncated, info = self.pool.recv()
        self.frames_seen += 1
        obs, done, final_obs = self._padded(obs), terminated | truncated, None
        rooms = {} if self.room_byte is None else {"room": info["ram"][:, self.room_byte]}
        if done.any():
            # Left alone, the pool would spend its next step on the reset.
            final_obs = select(obs, done)
            first, first_info = self.pool.reset(np.flatnonzero(done).astype(np.int32))
            for key in obs if isinstance(obs, dict) else [...]:
                obs[key][first_info["env_id"]] = first[key]
            self.frames_seen[done] = 1
        return Step(self._padded(obs), reward, terminated, done, final_obs, rooms.get)

    def restart(self, which: NDArray) -> Any:
        first, info = self.pool.reset(np.flatnonzero(which).astype(np.int32))
        self.frames_seen[which], first = 1, first[info["env_id"].argsort()]
        first[:, :-1] = 0
        return first

    def _padded(self, obs: Any) -> Any:
        """EnvPool fills a new Atari stack with its first frame, where the protocol has zeros."""
        if self.is_atari:
            obs[np.arange(atari.STACK) < atari.STACK - self.frames_seen[:, None]] = 0
        return obs

    def close(self) -> None:
        self.pool = None


def _envpool_name(game: atari.Game) -> str:
    return game.name.title().replace("_", "") + "-v5"


def ale_has(source: EnvSource) -> bool:
    return bool(source.game and source.game.fits_a_pool)


def envpool_has(source: EnvSource) -> bool:
    if source.game and source.game.fits_a_pool:
        name = _envpool_name(source.game)
    elif source.name.startswith("MiniGrid-") and not (source.args or source.runs_user_code):
        name = source.name
    else:
        return False
    return name in import_extra("envpool", "envpool").list_all_envs()
