"""Playing a stored policy in its environment, for scores and video."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium
import imageio.v2 as imageio
import numpy as np
import pandas as pd
from imageio.core import image_as_uint

from outrider.core import success
from outrider.core.checks import check_range
from outrider.core.errors import UsageError
from outrider.core.evaluation import Episode, Evaluator, discounted_return, outcomes
from outrider.core.failures import as_run_error
from outrider.core.files import atomic
from outrider.core.seeding import global_generators
from outrider.envs.finite.discrete import finite_core
from outrider.envs.make import EnvLike, EnvSource
from outrider.envs.normalisers import Normalisers, find_normalisers
from outrider.envs.player import Player
from outrider.policy import Policy, load
from outrider.study.config.fingerprint import OBJECT
from outrider.study.storage.stored_spaces import fits

VIDEO_SUFFIXES = (".mp4", ".gif")


@as_run_error("Cannot play the policy")
def evaluate(
    folder: str | os.PathLike,
    episodes: int = 10,
    video: str | os.PathLike | None = None,
    *,
    env: EnvLike | None = None,
    env_args: Mapping[str, Any] | None = None,
    **loading: Any,
) -> pd.DataFrame:
    """Play the exploiter, and return each episode's `return`, `discounted_return` and `length`,
    and its `success` as 1 or 0 if the task shows that.

    `video` gets the best episode. A run in your own environment needs `env` given again. Other
    keywords go to `load`.
    """
    check_range("episodes", episodes, 1, 10**6)
    if video and Path(video).suffix.lower() not in VIDEO_SUFFIXES:
        raise UsageError(f"A video's name must end in {' or '.join(VIDEO_SUFFIXES)}, not {video}.")
    policy = load(folder, **loading)
    source, rows, best = _source(policy, env, env_args or {}), [], -np.inf
    horizon = (env_args or {}).get("max_episode_steps", policy.settings.horizon)
    evaluator = Evaluator(policy.settings.model_copy(update={"horizon": horizon}))
    with (
        global_generators(0),
        ExitStack() as cleanup,
    ):
        normalisers = _normalisers(source)
        played = cleanup.enter_context(source.make_renderable() if video else source.make())
        _check_spaces(policy, played)
        player = Player(policy.prepare(played), normalisers)
        limit = evaluator.step_limit(episodes, 0, final=True)
        if core := finite_core(played):
            core.clock, core.clock_rate = policy.steps - 1, 0  # the world as training left it
        scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        latest = scratch / f"latest{Path(video or '').suffix.lower()}"
        for seed in range(episodes):
            with _recorder(played, latest if video else None) as film:
                rows.append(_play(policy, player, seed, limit, film))
            if video and rows[-1].rewards.sum() > best:
                best = rows[-1].rewards.sum()
                with latest.open("rb") as recorded, atomic(Path(video)) as file:
                    shutil.copyfileobj(recorded, file)
    return _table(evaluator.trim(rows, 0), evaluator)


def _table(episodes: list[Episode], evaluator: Evaluator) -> pd.DataFrame:
    evaluator.report_cuts()
    gamma, judged = evaluator.settings.gamma, outcomes(episodes)
    table = pd.DataFrame(
        {
            "return": [episode.rewards.sum() for episode in episodes],
            "discounted_return": [discounted_return(e.rewards, gamma) for e in episodes],
            "length": [len(episode.rewards) for episode in episodes],
        }
    )
    if success.success_rate(judged) != success.UNTOLD:
        table["success"] = (judged == success.SUCCEEDED).astype(int)
    return table


def _normalisers(source: EnvSource) -> Normalisers:
    with closing(source.make()) as env:
        return find_normalisers(env)


def _source(policy: Policy, env: EnvLike | None, env_args: Mapping[str, Any]) -> EnvSource:
    settings = policy.settings
    stored = EnvSource(settings.env, {**settings.env_args, **env_args}, settings.maze)
    for name, value in stored.args.items():
        if name not in env_args and f'"{OBJECT}' in json.dumps(value):
            raise UsageError(f"The run could not store the argument {name!r}. Give it again.")
    if env is not None:
        named, args = EnvSource.of(env), dict(stored.args)
        if named.factory and named.name != stored.name:
            args.pop("max_episode_steps", None)  # Gymnasium's `make` took it; a function would not
        return replace(named, args=args)
    if stored.runs_user_code or (settings.env_code and settings.env not in gymnasium.registry):
        raise UsageError(
            f"This run used your own environment, {settings.env}. A stored run never imports "
            "code, so name it again with --env (env= in Python)."
        )
    return stored


def _check_spaces(policy: Policy, env: gymnasium.Env) -> None:
    for name in ("observation_space", "action_space"):
        trained, given = getattr(policy, name), getattr(env, name)
        if not fits(trained, given):
            raise UsageError(f"The policy's {name} is {trained}, but the environment's is {given}.")


def _play(policy: Policy, player: Player, seed: int, limit: int, film: Any) -> Episode:
    observation, rewards = player.reset(seed), []
    policy.reset(seed)
    film()
    for _ in range(limit):
        observation, reward, _, terminated, truncated = player.step(policy(observation))
        rewards.append(reward)
        film()
        if terminated or truncated:
            break
    return Episode(np.array(rewards), terminated, truncated, player.flag)


@contextmanager
def _recorder(env: gymnasium.Env, path: Path | None) -> Iterator[Any]:
    """A function that adds the environment's present frame to the video, if there is one."""
    if path is None:
        yield lambda: None
        return
    fps = env.metadata.get("render_fps") or 30
    options: dict[str, Any] = {"duration": 1000 / fps, "loop": 0}
    if path.suffix == ".mp4":
        options = {"fps": fps, "macro_block_size": 1, "ffmpeg_log_level": "error"}

    def film() -> None:
        try:
            frame = image_as_uint(np.asarray(env.render()))
        except gymnasium.error.DependencyNotInstalled as error:
            raise UsageError(f"The environment cannot render: {error}") from None
        height, width = frame.shape[:2]
        # Video codecs need even sizes.
        writer.append_data(np.pad(frame, [(0, height % 2), (0, width % 2), (0, 0)], "edge"))

    with imageio.get_writer(path, **options) as writer:
        yield film
