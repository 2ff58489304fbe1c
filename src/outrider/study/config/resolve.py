"""Combining the user's choices with a preset and the defaults."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from outrider.core.checks import MAX_STEPS, check_range, validated
from outrider.core.errors import UsageError, import_object, unknown
from outrider.core.settings import LEARNERS, DeepSettings, Settings, settable
from outrider.envs.backends import fastest_backend, has_rooms
from outrider.envs.make import EnvLike, EnvSource
from outrider.envs.task import Task, inspect_task
from outrider.study.config import catalogue, defaults, feasibility, presets
from outrider.study.config.fingerprint import env_fingerprint, fingerprint, plain_arguments

# Each environment's task and fingerprint, which a study finds once.
Inspected = dict[str, tuple[Task, str | None]]
AXES = ("learner", "bonus", "mode")


class Asked(NamedTuple):
    """What a command chose. Every other value of its run came from a default."""

    preset: str | None
    given: frozenset[str]
    """The names of axes and settings, spelled as in summary.csv."""

    def is_within(self, other: Asked) -> bool:
        """Whether the other command chose all of this too."""
        return self.preset == other.preset and self.given <= other.given


@dataclass(frozen=True)
class Config:
    settings: Settings
    steps: int
    source: EnvSource
    task: Task
    fitted: frozenset[str]
    """The settings that were fitted to `steps`. A stored run keeps those it started with."""
    asked: Asked
    user_code: dict[str, Any] = field(default_factory=dict)
    continues: Path | None = None
    """The folder of the stored run that `settings` come from, if they do."""
    todays_settings: Settings | None = None
    """In that case, what a new run would have."""


def resolve(
    env: EnvLike,
    learner: str | None = None,
    bonus: str | type | None = None,
    mode: str | None = None,
    preset: str | None = None,
    steps: int | None = None,
    env_args: Mapping[str, Any] | None = None,
    given: Mapping[str, Any] | None = None,
    tasks: Inspected | None = None,
) -> Config:
    """The user's choices outrank the preset's, which outrank the defaults."""
    given, user_code = dict(given or {}), {}
    if bonus is not None and not isinstance(bonus, str):
        user_code["bonus"], bonus = bonus, _name_of(bonus)
    if (encoder := given.get("encoder")) is not None:
        named = isinstance(encoder, str)
        user_code["encoder"] = import_object(encoder) if named else encoder
        given["encoder"] = encoder if named else _name_of(encoder)
    catalogue.check_names(learner, bonus, mode, preset)
    named_axes = {axis for axis, name in zip(AXES, (learner, bonus, mode), strict=True) if name}

    source = EnvSource.of(env)
    outline = presets.outline(preset, source)
    source = replace(source, args={**outline.env_args, **(env_args or {})})
    tasks = {} if tasks is None else tasks
    key = repr((replace(source, args={}), plain_arguments(source)))
    if key not in tasks:
        tasks[key] = inspect_task(source), env_fingerprint(source)
    task, env_code = tasks[key]

    learner = learner or outline.learner or defaults.learner(task, bonus, given)
    bonus = "".join((bonus or outline.bonus or defaults.bonus(task, learner)).split())
    mode = mode or outline.mode or defaults.mode(task, learner, bonus)
    catalogue.check_combination(learner, bonus, mode)
    feasibility.check_spaces(learner, task)
    if steps is None:
        steps = outline.steps or defaults.steps(task, learner)
    check_range("steps", steps, 1, MAX_STEPS)

    model = LEARNERS[learner]
    given, bonus_options = _sort_settings(learner, bonus, given)
    from_preset = presets.settings(preset, source, learner, bonus, task.limit)
    suggested = defaults.settings(source, task, learner, bonus, mode) | from_preset
    if encoder is not None:
        suggested["activation"] = "relu"  # tanh would saturate on features of unknown size
    values = {key: value for key, value in suggested.items() if key in model.model_fields} | given
    values |= {"env": source.name, "env_args": plain_arguments(source), "maze": source.maze}
    values |= {"learner": learner, "bonus": bonus, "mode": mode, "env_code": env_code}
    if "horizon" in from_preset | given and "whole_episodes" not in given:
        values["whole_episodes"] = False
    if bonus == "none":
        values["beta"] = 0.0
    if not catalogue.is_tabular(learner):
        values.setdefault("backend", fastest_backend(source, given.get("count_rooms") is True))
        values.setdefault("count_rooms", has_rooms(source) and values["backend"] != "ale")
        values |= _bonus_and_code(
            bonus, task, user_code, bonus_options, values.get("bonus_options", {})
        )
    settings = validated(model, values, "setting")

    stated = given.keys() | (from_preset.keys() & {"eval_every"})
    if getattr(settings, "warmup", 0) >= steps:
        stated -= {"warmup"}
    fitted = {
        k: v for k, v in defaults.schedules(dict(settings), int(steps)).items() if k not in stated
    }
    config = Config(
        settings.model_copy(update=fitted),
        int(steps),
        source,
        task,
        frozenset(fitted),
        Asked(preset, frozenset(named_axes | _given_names(settings, given, bonus_options))),
        user_code,
    )
    if isinstance(config.settings, DeepSettings):
        feasibility.check_deep(config.settings, source, task, config.steps)
    return config


def _given_names(
    settings: Settings, given: Mapping[str, Any], options: Mapping[str, Any]
) -> set[str]:
    """In a combination of bonuses, the option `lr` stands for each member's, such as `rnd.lr`."""
    resolved = getattr(settings, "bonus_options", {})
    names = {f"bonus_{key}" for key in resolved if {key, key.rpartition(".")[2]} & options.keys()}
    # To ask for the precision "auto" is to leave the choice to Outrider.
    return names | {key for key in given if key != "precision" or given[key] != "auto"}


def _name_of(code: Any) -> str:
    code = getattr(code, "func", code)
    if not callable(code):
        raise UsageError(f"Expected a name or a class, not {code!r}.")
    return f"{code.__module__}:{getattr(code, '__name__', type(code).__name__)}"


def _bonus_and_code(
    bonus: str,
    task: Task,
    user_code: dict[str, Any],
    given: Mapping[str, Any],
    suggested: Mapping[str, Any],
) -> dict[str, Any]:
    from outrider.bonuses.factory import resolve_options
    from outrider.networks.layout import ObservationLayout

    own = [*user_code.values()]
    if "bonus" not in user_code:
        own += [import_object(name) for name in catalogue.factors(bonus) if ":" in name]
    options = (
        {}
        if bonus == "none"
        else resolve_options(
            user_code.get("bonus", bonus),
            ObservationLayout(task.observation_space),
            given,
            suggested,
        )
    )
    return {"bonus_options": options, "agent_code": fingerprint(*own) if own else None}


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
        elif key == "max_episode_steps":
            raise UsageError(
                f"{key!r} is an argument of the environment: see --env-arg (env_args)."
            )
        else:
            raise unknown("setting", key, settable(learner))
    return own, options
