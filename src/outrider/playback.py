"""Playing a stored policy in its environment, for scores and video."""

import functools
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium
import imageio.v2 as imageio
import numpy as np
import pandas as pd
from imageio.core import image_as_uint
from numpy.typing import NDArray

from outrider.core import success
from outrider.core.checks import check_range
from outrider.core.errors import UsageError
from outrider.core.failures import as_run_error
from outrider.core.files import atomic
from outrider.core.seeding import global_generators
from outrider.envs.finite.discrete import finite_core
from outrider.envs.make import EnvLike, EnvSource
from outrider.envs.normalisers import find_normalisers
from outrider.envs.player import Player
from outrider.policy import Policy, load
from outrider.run.evaluation import Episode, Evaluator, discounted_return, outcomes, play_episode
from outrider.study.config.fingerprint import OBJECT
from outrider.study.storage.stored_spaces import check_spaces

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
    """Play a stored policy, and return a table with a row for each episode.

    The columns are `return`, `discounted_return`, `length` and, if the task defines it, `success`.
    `video` names an .mp4 or .gif file for the best episode. A run in your own environment needs
    `env` given again. Other keywords go to `load`.
    """
    check_range("episodes", episodes, 1, 10**6)
    if video and Path(video).suffix.lower() not in VIDEO_SUFFIXES:
        raise UsageError(f"A video's name must end in {' or '.join(VIDEO_SUFFIXES)}, not {video}.")
    policy = load(folder, **loading)
    source = _source(policy, env, env_args or {})
    horizon = (env_args or {}).get("max_episode_steps", policy.settings.horizon)
    evaluator = Evaluator(policy.settings.model_copy(update={"horizon": horizon}))
    with global_generators(0), ExitStack() as cleanup:
        with closing(source.make()) as plain:
            normalisers = find_normalisers(plain)
        played = cleanup.enter_context(source.make_renderable() if video else source.make())
        check_spaces("The policy", (policy.observation_space, policy.action_space), played)
        player = Player(policy.prepare(played), normalisers, policy.settings.action_masks)
        if core := finite_core(played):
            core.clock, core.clock_rate = policy.steps - 1, 0  # the world as training left it
        play = functools.partial(_play, policy, player, episodes, video and Path(video))
        return _table(evaluator.evaluate(play, episodes), evaluator)


def _play(policy: Policy, player: Player, count: int, video: Any, limit: int) -> list[Episode]:
    episodes: list[Episode] = []
    for seed in range(count):
        policy.reset(seed)
        if not video:
            episodes.append(play_episode(_acting(policy), player, seed, limit))
            continue
        with tempfile.TemporaryDirectory() as scratch:
            latest = Path(scratch, video.name.lower())
            episodes.append(_film(policy, player, seed, limit, latest))
            if np.argmax([episode.rewards.sum() for episode in episodes]) == seed:
                with latest.open("rb") as recorded, atomic(video) as file:
                    shutil.copyfileobj(recorded, file)
    return episodes


def _acting(policy: Policy) -> Callable[[Any], Any]:
    return (lambda seen: policy(*seen)) if policy.settings.action_masks else policy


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


def _film(policy: Policy, player: Player, seed: int, limit: int, path: Path) -> Episode:
    fps = player.env.metadata.get("render_fps") or 30
    options: dict[str, Any] = {"duration": 1000 / fps, "loop": 0}
    if path.suffix == ".mp4":
        options = {"fps": fps, "macro_block_size": 1, "ffmpeg_log_level": "error"}

    def filmed(observation: Any) -> Any:
        writer.append_data(_frame(player.env))
        return _acting(policy)(observation)

    with imageio.get_writer(path, **options) as writer:
        episode = play_episode(filmed, player, seed, limit)
        writer.append_data(_frame(player.env))
    return episode


def _frame(env: gymnasium.Env) -> NDArray:
    try:
        frame = image_as_uint(np.asarray(env.render()))
    except gymnasium.error.DependencyNotInstalled as error:
        raise UsageError(f"The environment cannot render: {error}") from None
    height, width = frame.shape[:2]
    # Video codecs need even sizes.
    return np.pad(frame, [(0, height % 2), (0, width % 2), (0, 0)], "edge")
