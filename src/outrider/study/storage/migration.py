"""What was asked of a run that releases 0.1.0 to 0.3.0 stored, whose records do not say.

A value that differs from the default of the release that wrote it was the user's choice. This
file holds those defaults, so it must never follow today's.
"""

import math
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np
import psutil
from gymnasium import Space, spaces, wrappers

from outrider.agents.settings import observation_layout
from outrider.core.formulas import bonus_terms
from outrider.envs.backends import has_rooms
from outrider.envs.finite.discrete import finite_core
from outrider.envs.layers import layers
from outrider.envs.make import EnvSource
from outrider.envs.minigrid import compiled, is_minigrid
from outrider.envs.task import Task
from outrider.study.config import presets
from outrider.study.config.resolve import Asked, Config
from outrider.study.storage.stored_run import SCHEDULES, StoredRun

TABULAR = ("dyna", "sweep")
TABULAR_BONUSES = {"recency", "novelty", "dance", "prediction"}
OPTIONS: dict[str, Any] = {
    "whole_stack": False,
    "capacity": 2**20,
    "cells": 4096,
    "features": 128,
    "hidden": [128, 128],
    "lr": 1e-3,
    "batch_size": 256,
    "epochs": 1,
    "fraction": 1.0,
    "model_width": 256,
    "bits": 32,
}
OWN_OPTIONS: dict[str, dict[str, Any]] = {
    "noveld": {"alpha": 0.5},
    "icm": {"detach": True},
    "disagreement": {"models": 5},
    "e3b": {"ridge": 0.1},
    "ngu": {"features": 32, "neighbours": 10},
    "ngu-episodic": {"features": 32, "neighbours": 10},
    "re3": {"features": 50, "neighbours": 3, "capacity": 4096},
    "ae-simhash": {"binary_weight": 10.0},
    "ex2": {"features": 16, "kl_weight": 0.01, "capacity": 50_000},
    "emi": {"dimensions": 2, "error_weight": 100.0, "information_weight": 0.1, "kl_weight": 0.5},
}


def age(run: StoredRun) -> int:
    """0 for a record that says what was asked, then 1 for release 0.3.0 up to 3 for 0.1.0."""
    return 0 if run.asked else 4 - _release(run)


def infer_asked(run: StoredRun, config: Config) -> list[Asked]:
    """The least that its command can have given, if it named the preset of `config`.

    `config` has the run's environment, learner, bonus and mode.
    """
    stored, source, preset = run.settings, config.source, config.asked.preset
    release, limit, seen = _release(run), _limit(source), _observation_kind(run.spaces[0])
    from_preset = presets.settings(preset, source, stored.learner, stored.bonus, limit)
    defaults = {name: type(stored).model_fields[name].default for name in stored.settable()}
    defaults |= {"horizon": limit or 1000}
    if stored.learner in TABULAR:
        defaults |= _tabular(run, config.task, limit)
    else:
        defaults |= _deep(run, config, release, seen)
    defaults |= from_preset | ({"beta": 0.0} if stored.bonus == "none" else {})
    # A schedule was fitted to the budget unless the user or the preset stated it.
    defaults |= dict.fromkeys(SCHEDULES)
    defaults["eval_every"] = from_preset.get("eval_every")
    recorded = stored.model_fields_set.intersection(stored.settable()) - run.fitted
    given = {name for name in recorded if getattr(stored, name) != defaults[name]}
    outline = presets.outline(preset, source)
    for axis, default in _axes(run, config.task, release, seen).items():
        if getattr(stored, axis) != (getattr(outline, axis) or default):
            given.add(axis)
    given.update(_given_options(run, config, seen, from_preset.get("bonus_options", {})))
    commands = [given]
    names = {name for term in bonus_terms(stored.bonus) for name in term}
    if stored.learner == "ppo" and "learner" in given and names - TABULAR_BONUSES:
        # Naming a deep bonus also made PPO the learner.
        commands.append(given - {"learner"} | {"bonus"})
    return [Asked(preset, frozenset(command)) for command in commands]


def _release(run: StoredRun) -> int:
    """The minor version. Each release added a setting to PPO, and results name their release."""
    if run.settings.learner == "ppo":
        return 1 + len({"barrier", "overshoot"} & run.settings.model_fields_set)
    versions = {version for results in run.results() for version in results.versions}
    return next((minor for minor in (1, 2) if f"outrider-rl 0.{minor}.0" in versions), 3)


def _limit(source: EnvSource) -> int | None:
    with closing(source.make()) as env:
        limits = [w._max_episode_steps for w in layers(env) if isinstance(w, wrappers.TimeLimit)]
        if (core := finite_core(env)) and core.mdp.horizon:
            limits.append(core.mdp.horizon)
        if is_minigrid(env):
            env.reset(seed=0)
            limits.append(env.get_wrapper_attr("max_steps"))
    return min(limits, default=None)


def _observation_kind(space: Space, beside_mission: bool = False) -> str:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        mission = isinstance(space, spaces.Dict) and {"mission", "image"} <= space.keys()
        parts = space.values() if isinstance(space, spaces.Dict) else space
        kinds = {_observation_kind(part, mission) for part in parts}
        return next((kind for kind in ("large images", "small views") if kind in kinds), "states")
    shape, is_bytes = space.shape or (), space.dtype == np.uint8
    if isinstance(space, spaces.MultiDiscrete) and len(shape) >= 2:
        return "small views"
    if not (isinstance(space, spaces.Box) and 3 - is_bytes <= len(shape) <= 4):
        return "states"
    if (
        is_bytes
        and shape[2:] == (3,)
        and max(shape) < 32
        and (beside_mission or shape == (7, 7, 3))
    ):
        return "small views"
    channels_last = len(shape) > 2 and (
        shape[-1] < min(shape[-3:-1]) or shape[-3] == shape[-2] != shape[-1]
    )
    side = min(shape[-3:-1] if channels_last else shape[-2:])
    return "large images" if side >= 44 else "small views" if side >= 8 else "states"


def _axes(run: StoredRun, task: Task, release: int, seen: str) -> dict[str, str]:
    """Each axis's default, given the stored values of the others."""
    learner, bonus = run.settings.learner, run.settings.bonus
    if learner in TABULAR:
        usual_bonus = "recency"
    elif seen == "large images":
        usual_bonus = "rnd"
    elif release == 1:
        usual_bonus = "novelty" if seen == "states" else "first-visit*novelty"
    else:
        usual_bonus = "novelty" if (learner, seen) == ("dqn", "states") else "scout"
    pairs = math.prod(task.table_shape or (0,))
    fits = 0 < pairs < min(2**30, psutil.virtual_memory().total // 500)
    tabular = fits and getattr(run.settings, "encoder", None) is None
    integrated = bonus == "none" or (learner == "ppo" and seen != "states")
    return {
        "learner": "sweep" if tabular else "ppo",
        "bonus": usual_bonus,
        "mode": "integrated" if integrated else "decoupled",
    }


def _tabular(run: StoredRun, task: Task, limit: int | None) -> dict[str, Any]:
    learner, bonus, mode = run.settings.learner, run.settings.bonus, run.settings.mode
    path = limit or max(1000, task.table_shape[0] if task.table_shape else 0)
    reach = min(max(path, 100), 10**6) if learner == "sweep" else max(20, path // 50)
    values: dict[str, Any] = {"gamma": 1 - 1 / reach, "beta": 0.001 if "recency" in bonus else 0.01}
    if task.mdp is None:
        values |= {"eval_episodes": 20, "final_episodes": 200}
    elif not task.mdp.is_deterministic:
        values |= {"eval_episodes": 100, "final_episodes": 10_000}
    if (learner, bonus, mode) == ("sweep", "recency", "decoupled"):
        values["exploit_share"] = 0.5
    if bonus == "none":
        values |= {"epsilon": 1.0, "epsilon_final": 0.05, "planning": "visited"}
    return values


def _deep(run: StoredRun, config: Config, release: int, seen: str) -> dict[str, Any]:
    stored: Any = run.settings
    source, task = config.source, config.task
    values: dict[str, Any] = {"normalize": "rms", "precision": "auto"}
    values["clip_rewards"] = source.game is not None
    values["count_rooms"] = has_rooms(source) and stored.backend != "ale"
    values["backend"] = (
        stored.backend if stored.backend in _backends(run, source, release) else None
    )
    if stored.learner == "ppo" or not (task.mdp and task.mdp.is_deterministic):
        episodes = (4, 8) if seen == "large images" else (8, 32)
        values["eval_episodes"], values["final_episodes"] = episodes
    return values | (_ppo(run, release, seen) if stored.learner == "ppo" else _dqn(run, task, seen))


def _backends(run: StoredRun, source: EnvSource, release: int) -> set[str]:
    """Those that could have been the default, which depended on whether EnvPool was installed."""
    if source.game and source.game.fits_a_pool:
        if not has_rooms(source):
            return {"ale"}
        return {"ale", "envpool"} | ({"gymnasium"} if run.flat["count_rooms"] else set())
    if release == 1:
        return {"gymnasium", "envpool"}
    return {"grid"} if compiled.can_run(source) else {"grid", "gymnasium"}


def _dqn(run: StoredRun, task: Task, seen: str) -> dict[str, Any]:
    values: dict[str, Any] = {"num_envs": 4, "max_grad_norm": 10.0, "epsilon_final": 0.05}
    values |= {"beta": 0.1, "n_step": 1} if run.settings.decoupled else {"beta": 0.01, "n_step": 3}
    if seen != "large images":
        return values | {"batch_size": 64, "target_every": 250}
    layout = observation_layout(task)
    fitting = min(10**6, 10**6 * 84 * 84 * layout.frames / layout.row_bytes)
    sizes = (digit * 10**power for digit in (1, 2, 5) for power in range(7))
    values["replay_size"] = max(size for size in sizes if size <= fitting)
    values["batch_size"] = 32
    return values | {"target_every": 8000, "lr": 1e-4, "hidden": (512,), "epsilon_final": 0.01}


def _ppo(run: StoredRun, release: int, seen: str) -> dict[str, Any]:
    has_bonus = run.settings.bonus != "none"
    values: dict[str, Any] = {"max_grad_norm": 0.5, "exploiter_sil": True, "beta": 0.02}
    if seen == "states":
        values |= {"num_envs": 8, "batch_size": 128}
        values |= {"sil_updates": 2, "lr": 5e-4} if release == 1 else {"sil_updates": 3}
    else:
        values |= {"num_envs": 16, "batch_size": 512, "sil_updates": 4}
        values |= {"shared_trunk": True, "exploiter_kl": 0.5}
    if seen == "large images":
        values |= {"hidden": (512,), "lr": 2.5e-4, "clip": 0.1}
    if seen == "small views":
        values |= {"hidden": (128, 64), "sil": has_bonus}
    if seen == "small views" and release > 1:
        values |= {"beta": 0.01, "intrinsic_gamma": 0.95, "barrier": 0.03 if has_bonus else 0.0}
        values["lr"] = 2e-3 if has_bonus or release == 2 else 1e-3
    if run.settings.decoupled and release == 1:
        values |= {"beta": 1.0, "entropy": 0.1}
    elif run.settings.decoupled:
        values |= {"beta": 0.5, "entropy": 0.15, "exploit_share": 0.5, "explore_first": True}
    if isinstance(run.spaces[1], spaces.Box):
        values["entropy"] = 0.0
        if release == 3:
            values |= {"overshoot": 0.1, "batch_size": max(256, values["batch_size"])}
    return values


def _given_options(
    run: StoredRun, config: Config, seen: str, from_preset: dict[str, Any]
) -> Iterator[str]:
    for key, value in getattr(run.settings, "bonus_options", {}).items():
        member, _, option = key.rpartition(".")
        member = member or run.settings.bonus
        defaults = OPTIONS | OWN_OPTIONS.get(member, {})
        if seen == "large images" and member != "emi":
            defaults["lr"] = 1e-4
        if seen == "large images" and member in ("rnd", "dance", "noveld"):
            defaults |= {"features": 512, "hidden": [512, 512]}
        default = (defaults | from_preset).get(option)
        if ":" in member and f"bonus_{key}" not in config.asked.given:
            # The user's class has the same code, and so the same defaults.
            default = getattr(config.settings, "bonus_options", {}).get(key)
        if value != (list(default) if isinstance(default, tuple) else default):
            yield f"bonus_{key}"
