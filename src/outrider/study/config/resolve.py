"""Combining the user's choices with a preset and the defaults."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from outrider.agents.settings import DeepSettings, observation_layout
from outrider.core.checks import MAX_STEPS, as_steps, check_range, validated
from outrider.core.errors import UsageError, import_object, unknown
from outrider.envs.backends import fastest_backend, has_rooms
from outrider.envs.make import EnvLike, EnvSource
from outrider.envs.probe import probed
from outrider.envs.task import Task, inspect_task
from outrider.envs.texts import with_missions_read
from outrider.run.job import Start
from outrider.run.settings import Settings
from outrider.study.config import catalogue, feasibility, presets
from outrider.study.config.fingerprint import env_fingerprint, fingerprint, plain_arguments

# Each environment's task and fingerprint, which a study finds once.
Inspected = dict[str, tuple[Task, str | None]]
EPISODES = ("eval_episodes", "final_episodes")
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
    start: Start | None = None
    inherits: Path | None = None
    """The folder of a stored run that differs only in how it was evaluated, if there is one."""
    continues: Path | None = None
    """The folder of the stored run that `settings` come from, if they do."""
    todays_settings: Settings | None = None
    """In that case, what a new run would have."""


def resolve(
    env: EnvLike,
    learner: str | type | None = None,
    bonus: str | type | None = None,
    mode: str | None = None,
    preset: str | None = None,
    steps: int | None = None,
    env_args: Mapping[str, Any] | None = None,
    given: Mapping[str, Any] | None = None,
    tasks: Inspected | None = None,
    start_for: Callable[[Task], Start] | None = None,
) -> Config:
    """The user's choices outrank the preset's, which outrank the defaults."""
    given = dict(given or {})
    learner, bonus, user_code = _by_name(learner, bonus, given)
    catalogue.check_names(learner, bonus, mode, preset)
    named_axes = {axis for axis, name in zip(AXES, (learner, bonus, mode), strict=True) if name}

    source = EnvSource.of(env)
    outline = presets.outline(preset, source)
    source = replace(source, args={**outline.env_args, **(env_args or {})})
    steps = outline.steps if steps is None else as_steps(steps)
    if steps is not None:
        check_range("steps", steps, 1, MAX_STEPS)
    # A paper's settings and a table that was asked for leave nothing for a probe to decide.
    is_probed = not (preset or catalogue.is_tabular(str(learner)))
    task, env_code = _inspected(source, is_probed, steps, {} if tasks is None else tasks)

    task, start = _with_start(task, start_for) if start_for else (task, None)
    given |= start.digests if start else {}
    earlier: Any = start and start.trained_with
    if earlier and ":" not in earlier.learner:
        learner = learner or earlier.learner
    learner = learner or outline.learner or catalogue.default_learner(task, bonus, given)
    model = catalogue.LEARNERS.get(learner) or _settings_of(user_code["learner"])
    feasibility.check_task(learner, model, task)
    usual = model.outline(task)
    if catalogue.goes_without_bonus(task, learner, mode, given):
        usual = usual._replace(bonus="none")
    bonus = "".join((bonus or outline.bonus or usual.bonus).split())
    mode = mode or outline.mode or ("integrated" if bonus == "none" else usual.mode)
    catalogue.check_combination(learner, bonus, mode)
    steps = steps or usual.steps

    given, bonus_options = _sort_settings(learner, model, bonus, given)
    from_preset = presets.settings(preset, source, learner, bonus, task.limit)
    suggested = _defaults(model, source, task, bonus, mode) | from_preset
    if "encoder" in user_code:
        suggested["activation"] = "relu"  # tanh would saturate on features of unknown size
    if earlier:
        # A stored name is never imported, so the user must give their own encoder again.
        suggested |= {k: getattr(earlier, k) for k in earlier.architecture if k != "encoder"}
    values = {key: value for key, value in suggested.items() if key in model.model_fields} | given
    values |= {"env": source.name, "env_args": plain_arguments(source), "maze": source.maze}
    values |= {"learner": learner, "bonus": bonus, "mode": mode, "env_code": env_code}
    values |= _implied_by(from_preset, given)
    if bonus == "none":
        values["beta"] = 0.0
    if issubclass(model, DeepSettings):
        _choose_backend(values, source, task)
        values |= _bonus_and_code(
            bonus, task, user_code, bonus_options, values.get("bonus_options", {})
        )
    settings = validated(model, values, "setting")

    if settings.action_masks:
        if not task.has_masks:
            raise UsageError(f"{source.name} has no action masks. See docs/how-to/environments.md.")
        task = replace(task, mdp=None) if catalogue.is_tabular(learner) else task

    stated = given.keys() | (from_preset.keys() & {"eval_every"})
    if getattr(settings, "warmup", 0) >= steps:
        stated -= {"warmup"}
    fitted = {k: v for k, v in settings.schedules(int(steps)).items() if k not in stated}
    config = Config(
        settings.model_copy(update=fitted),
        int(steps),
        source,
        task,
        frozenset(fitted),
        Asked(preset, frozenset(named_axes | _given_names(settings, given, bonus_options))),
        user_code,
        start,
    )
    if earlier:
        feasibility.check_init(config.settings, earlier)
    if isinstance(config.settings, DeepSettings):
        feasibility.check_deep(config.settings, source, task, config.steps)
    return config


def _by_name(learner: Any, bonus: Any, given: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
    """The learner's and the bonus's names, and the user's own code. In `given`, an encoder is
    replaced by its name.
    """
    user_code = {}
    if bonus is not None and not isinstance(bonus, str):
        user_code["bonus"], bonus = bonus, _name_of(bonus)
    if learner is not None and (":" in str(learner) or not isinstance(learner, str)):
        user_code["learner"], learner = _code_and_name(learner)
    if given.get("encoder") is not None:
        user_code["encoder"], given["encoder"] = _code_and_name(given["encoder"])
    return learner, bonus, user_code


def _inspected(
    source: EnvSource, is_probed: bool, steps: int | None, tasks: Inspected
) -> tuple[Task, str | None]:
    key = repr((replace(source, args={}), plain_arguments(source)))
    if key not in tasks:
        tasks[key] = inspect_task(source), env_fingerprint(source)
    task, env_code = tasks[key]
    if is_probed and (key := f"{key} in {steps}") not in tasks:
        tasks[key] = probed(task, source, steps or MAX_STEPS), env_code
    return tasks[key]


def _with_start(task: Task, start_for: Callable[[Task], Start]) -> tuple[Task, Start]:
    start = start_for(task)
    if not any(".instructions." in name for name in start.weights):
        return task, start
    # The policy depends on its mission, even if that never changes here.
    task = replace(task, observation_space=with_missions_read(task.observation_space))
    return task, start_for(task)


def _defaults(
    model: type[Settings], source: EnvSource, task: Task, bonus: str, mode: str
) -> dict[str, Any]:
    chosen = model.defaults(task, bonus, mode) | {"clip_rewards": source.game is not None}
    if task.num_envs and issubclass(model, DeepSettings):
        chosen |= _for_fixed_envs(model, chosen, task.num_envs)
    return chosen


def _implied_by(from_preset: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Whoever says how long or how often to evaluate is taken at their word."""
    implied: dict[str, Any] = {}
    if "horizon" in from_preset | given:
        implied["whole_episodes"] = given.get("whole_episodes", False)
    if {"eval_every", "eval_episodes"} & (from_preset | given).keys():
        implied["eval_share"] = given.get("eval_share", 0.0)
    return implied


def _choose_backend(values: dict[str, Any], source: EnvSource, task: Task) -> None:
    values.setdefault("backend", fastest_backend(source, task, values.get("count_rooms") is True))
    values.setdefault("count_rooms", has_rooms(source) and values["backend"] != "ale")


def _given_names(
    settings: Settings, given: Mapping[str, Any], options: Mapping[str, Any]
) -> set[str]:
    """In a combination of bonuses, the option `lr` stands for each member's, such as `rnd.lr`."""
    resolved = getattr(settings, "bonus_options", {})
    names = {f"bonus_{key}" for key in resolved if {key, key.rpartition(".")[2]} & options.keys()}
    # To ask for the precision "auto" is to leave the choice to Outrider.
    return names | {key for key in given if key != "precision" or given[key] != "auto"}


def _for_fixed_envs(model: type[Settings], suggested: dict[str, Any], count: int) -> dict[str, int]:
    """Fewer environments still fill each update, and an evaluation plays each equally often."""
    usual = dict(model.model_construct(**suggested))
    rollout = usual.get("rollout", 1) * max(1, usual["num_envs"] // count)
    episodes = {key: count * math.ceil(usual[key] / count) for key in EPISODES}
    return {"num_envs": count, "rollout": rollout, **episodes}


def _settings_of(learner: Any) -> type[Settings]:
    from outrider.agents.base import OffPolicyAgent, OnPolicyAgent

    if not (isinstance(learner, type) and issubclass(learner, OffPolicyAgent | OnPolicyAgent)):
        raise UsageError(f"{learner!r} is no subclass of OffPolicyAgent or OnPolicyAgent.")
    return learner.Settings


def _code_and_name(given: Any) -> tuple[Any, str]:
    return (import_object(given), given) if isinstance(given, str) else (given, _name_of(given))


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

    own = [*user_code.values()]
    if "bonus" not in user_code:
        own += [import_object(name) for name in catalogue.factors(bonus) if ":" in name]
    options = {}
    if bonus != "none":
        layout = observation_layout(task)
        options = resolve_options(user_code.get("bonus", bonus), layout, given, suggested)
    return {"bonus_options": options, "agent_code": fingerprint(*own) if own else None}


def _sort_settings(
    learner: str, model: type[Settings], bonus: str, given: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split the user's settings into the learner's and the bonus's."""
    own, options = {}, {}
    for key, value in given.items():
        if key in model.settable():
            own[key] = value
        elif key.startswith("bonus_") and bonus != "none" and not catalogue.is_tabular(learner):
            options[key.removeprefix("bonus_")] = value
        elif key.startswith("bonus_"):
            raise UsageError(f"The setting {key!r} does not apply: this bonus has no options.")
        elif owners := [
            name for name, other in catalogue.LEARNERS.items() if key in other.settable()
        ]:
            raise UsageError(f"The setting {key!r} is for {' and '.join(owners)}, not {learner}.")
        elif key == "max_episode_steps":
            raise UsageError(
                f"{key!r} is an argument of the environment: see --env-arg (env_args)."
            )
        else:
            raise unknown("setting", key, model.settable())
    return own, options
