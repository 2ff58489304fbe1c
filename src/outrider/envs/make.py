"""From what the user calls an environment to a live one."""

import importlib
import inspect
import os
import sys
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id
from gymnasium.vector import VectorEnv

from outrider.core.checks import check_range
from outrider.core.errors import UsageError, import_extra, import_object, unknown
from outrider.core.failures import describe_error
from outrider.envs import minigrid
from outrider.envs.atari import game as atari
from outrider.envs.finite.maze_file import read_maze
from outrider.envs.members import InTurn, Members
from outrider.envs.minigrid.views import declare_symbols

EnvFactory = Callable[..., gymnasium.Env | VectorEnv]
EnvLike = str | os.PathLike | EnvFactory | VectorEnv

SCRIPT = "__main__:"


@dataclass(frozen=True)
class EnvSource:
    """A recipe for an environment: an id, a maze's drawing or the user's function."""

    name: str
    args: Mapping[str, Any] = field(default_factory=dict)
    maze: str | None = None
    factory: EnvFactory | None = None
    registered: EnvSpec | None = field(default=None, repr=False, compare=False)
    """The id's entry in this process's registry, which a worker process may lack."""
    scripted: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)
    """The classes that it names in the user's script, since a worker has another `__main__`."""
    lent: bool = False
    """Whether the factory returns an object of the user's, which is theirs to close."""
    masked: bool = False
    """Whether its action masks are read."""

    @classmethod
    def of(cls, env: EnvLike, args: Mapping[str, Any] | None = None) -> EnvSource:
        args = dict(args or {})
        if isinstance(env, VectorEnv):
            return cls(type(env.unwrapped).__name__, args, factory=lambda: env, lent=True)
        if callable(env):
            function = getattr(env, "func", env)
            return cls(getattr(function, "__name__", type(function).__name__), args, factory=env)
        if not isinstance(env, str | os.PathLike):
            raise UsageError(
                "env must be a Gymnasium id, a maze file, a vector environment or a function that "
                f"returns an environment, not {type(env).__name__}. Each seed needs environments "
                "of its own."
            )
        path = Path(env)
        if path.suffix == ".py":
            raise UsageError(f"Name an id that the file registers, as in {path.stem}:MyEnv-v0.")
        if path.is_file() or not isinstance(env, str) or path.suffix.lower() in (".txt", ".maze"):
            return cls(path.name, args, maze=read_maze(path))
        spec = gymnasium.registry.get(env.removeprefix(SCRIPT))
        named = (
            [spec.entry_point, *(w.entry_point for w in spec.additional_wrappers)] if spec else []
        )
        own = [str(name) for name in named if str(name).startswith(SCRIPT)]
        return cls(
            env,
            args,
            registered=spec,
            scripted={name.removeprefix(SCRIPT): import_object(name) for name in own},
        )

    @property
    def runs_user_code(self) -> bool:
        return self.factory is not None or (self.maze is None and ":" in self.name)

    @property
    def names_minigrid(self) -> bool:
        return self.name.startswith(minigrid.PREFIXES) and not (self.factory or self.maze)

    @property
    def game(self) -> atari.Game | None:
        """The Atari game, if the name is one's id."""
        return None if self.factory else atari.Game.of(self.spec, self.args)

    @property
    def spec(self) -> EnvSpec:
        return self.registered or _look_up("outrider/Maze-v0" if self.maze else self.name)

    def make(self, checked: bool = False, **overrides: Any) -> gymnasium.Env:
        """If `checked`, Gymnasium warns of what is amiss in an id's first reset and step."""
        try:
            env = self._make({**self.args, **overrides}, checked)
        except UsageError as error:
            if self.maze:
                raise UsageError(f"{self.name}: {error}") from None
            raise
        except Exception as error:
            raise UsageError(f"Cannot make {self.name}: {describe_error(error)}") from error
        if isinstance(env, VectorEnv):
            env = InTurn(Members(env, owned=not self.lent), 0)
        if not isinstance(env, gymnasium.Env):
            raise UsageError(f"{self.name} returned {type(env).__name__}, not a gymnasium.Env.")
        return declare_symbols(env)

    def _make(self, args: dict[str, Any], checked: bool) -> gymnasium.Env | VectorEnv:
        if self.lent and args:
            raise UsageError(f"{self.name} has been made already, so it takes no arguments.")
        if self.factory:
            return self.factory(**args)
        if self.maze:
            # No path is longer than the floor is large, so this limit leaves room for detours.
            limit = max(100, 4 * self.maze.count("."))
            args = {"max_episode_steps": limit, **args, "layout": self.maze}
        if "max_episode_steps" in args:
            check_range("max_episode_steps", args["max_episode_steps"], 1, 10**9)
        if not checked:
            args.setdefault("disable_env_checker", True)
        vars(sys.modules["__main__"]).update(self.scripted)  # where Gymnasium will look for them
        if game := self.game:
            return atari.make_atari(self.spec, game, args)
        return gymnasium.make(self.spec, **args)

    def warn_if_outdated(self) -> None:
        """Gymnasium does so only when it looks an id up itself."""
        if self.factory or self.maze or (spec := self.spec).version is None:
            return
        if (newest := find_highest_version(spec.namespace, spec.name) or 0) > spec.version:
            newer = get_env_id(spec.namespace, spec.name, newest)
            warnings.warn(f"{spec.id} is out of date. Its newest version is {newer}.", stacklevel=1)

    def make_renderable(self) -> gymnasium.Env:
        """An environment whose `render` returns pixels."""
        takes_mode = (
            self.factory is None or "render_mode" in inspect.signature(self.factory).parameters
        )
        env = self.make(render_mode="rgb_array") if takes_mode else self.make()
        if env.render_mode != "rgb_array" or "rgb_array" not in env.metadata.get(
            "render_modes", ()
        ):
            raise UsageError(f'A video needs {self.name} to render with render_mode="rgb_array".')
        return env


def _look_up(env_id: str) -> EnvSpec:
    """The id's entry, after importing whatever registers it."""
    module, _, name = env_id.rpartition(":")
    if module:
        try:
            importlib.import_module(module)
        except (ImportError, TypeError) as error:
            raise UsageError(f"Cannot import {module!r} for {env_id}: {error}.") from error
    elif name.startswith(minigrid.PREFIXES):
        import_extra("minigrid", "minigrid")
    elif name not in gymnasium.registry:
        atari.register()
    if name not in gymnasium.registry:
        hint = "" if module else f" If your own file registers it, write FILE:{name}, without .py."
        raise UsageError(f"{unknown('environment', name, gymnasium.registry)}{hint}")
    return gymnasium.registry[name]
