"""From what the user said to a complete, checked configuration."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

from gymnasium import spaces

from outrider.core.errors import UsageError, unknown
from outrider.core.settings import LEARNERS, MAX_STEPS, Settings, settable, validated
from outrider.envs.make import EnvLike, EnvSource
from outrider.envs.mdp import check_range
from outrider.envs.task import Task, inspect_task
from outrider.study import catalogue, defaults, presets
from outrider.study.fingerprint import env_fingerprint

# Each environment's task and fingerprint, which a study finds once.
Inspected = dict[str, tuple[Task, str | None]]


@dataclass(frozen=True)
class Config:
    settings: Settings
    steps: int
    source: EnvSource
    task: Task
    fitted: frozenset[str]
    """The settings that were fitted to `steps`. A stored run keeps those it started with."""
    user_code: dict[str, Any] = field(default_factory=dict)


def resolve(
    env: EnvLike,
    learner: str | None = None,
    bonus: str | None = None,
    mode: str | None = None,
    preset: str | None = None,
    steps: int | None = None,
    env_args: Mapping[str, Any] | None = None,
    given: Mapping[str, Any] | None = None,
    tasks: Inspected | None = None,
) -> Config:
    """The user's choices outrank the preset's, which outrank the defaults."""
    catalogue.check_names(learner, bonus, mode, preset)
    source = EnvSource.of(env)
    outline = presets.outline(preset, "outrider/" if source.maze else source.name)
    source = replace(source, args={**outline.env_args, **(env_args or {})})
    tasks = {} if tasks is None else tasks
    if repr(source) not in tasks:
        tasks[repr(source)] = inspect_task(source), env_fingerprint(source)
    task, env_code = tasks[repr(source)]

    learner = learner or outline.learner or defaults.learner(task, bonus)
    bonus = "".join((bonus or outline.bonus or defaults.bonus(learner)).split())
    mode = mode or outline.mode or defaults.mode(learner, bonus)
    catalogue.check_combination(learner, bonus, mode)
    if steps is None:
        steps = outline.steps or defaults.steps(task, learner)
    check_range("steps", steps, 1, MAX_STEPS)

    model = LEARNERS[learner]
    given, bonus_options = _sort_settings(learner, bonus, given or {})
    schedules = defaults.schedules(task, learner, steps)
    from_preset = presets.settings(preset, source.name, learner, bonus, task.limit)
    suggested = {**defaults.settings(task, learner, bonus, mode), **schedules, **from_preset}
    values = {key: value for key, value in suggested.items() if key in model.model_fields} | given
    values |= {"env": source.name, "env_args": source.args, "maze": source.maze}
    values |= {"learner": learner, "bonus": bonus, "mode": mode, "env_code": env_code}
    if bonus == "none":
        values |= {"beta": 0.0} | ({} if catalogue.is_tabular(learner) else {"bonus_options": {}})
    elif not catalogue.is_tabular(learner):
        from outrider.bonuses.factory import resolve_options

        values["bonus_options"] = resolve_options(
            bonus, bonus_options, values.get("bonus_options", {})
        )
    settings = validated(model, values, "setting")
    _check_fit(settings, task)
    fitted = frozenset(schedules.keys() - from_preset.keys() - given.keys())
    return Config(settings, int(steps), source, task, fitted)


def _sort_settings(
    learner: str, bonus: str, given: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split the user's settings into the learner's and the bonus's."""
    own, options = {}, {}
    for key, value in given.items():
        if key in settable(learner):
            own[key] = value
        elif key.startswith("bonus_") and bonus != "none" and not catalogue.is_tabular(learner):
            options[key.removeprefix("bonus_")] = value
        elif key.startswith("bonus_"):
            raise UsageError(f"The setting {key!r} does not apply: this bonus has no options.")
        elif owners := [other for other in LEARNERS if key in settable(other)]:
            raise UsageError(f"The setting {key!r} is for {' and '.join(owners)}, not {learner}.")
        else:
            raise unknown("setting", key, settable(learner))
    return own, options


def _check_fit(settings: Settings, task: Task) -> None:
    if not isinstance(task.action_space, spaces.Discrete):
        raise UsageError(f"{settings.learner!r} needs Discrete actions, not {task.action_space}.")
    if catalogue.is_tabular(settings.learner):
        if task.table_shape is None:
            raise UsageError(
                f"{settings.learner!r} needs discrete observations, not {task.observation_space}. "
                "Use the learner 'dqn'."
            )
        if not defaults.table_fits(task):
            n_states, n_actions = task.table_shape
            gigabytes = Decimal(n_states * n_actions * defaults.BYTES_PER_PAIR) / 10**9
            raise UsageError(
                f"A table of {Decimal(n_states):,.10g} states × {n_actions:,} actions could take "
                f"{gigabytes:.3g} GB, over half of this machine's memory. Use the learner 'dqn'."
            )
        return
    from outrider.networks.layout import ObservationLayout

    ObservationLayout(task.observation_space)
