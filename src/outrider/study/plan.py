"""A study: experiments, each a grid of environments × agents × swept settings × seeds."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from outrider.core.checks import Checked, check_range, validated
from outrider.core.errors import UsageError, unknown
from outrider.core.failures import as_run_error
from outrider.core.seeding import MAX_SEED
from outrider.envs.make import EnvSource
from outrider.study.config.resolve import AXES, Config, Inspected, resolve
from outrider.study.storage.presentation import CURVES, MEASURES, Claim, Presentation, Threshold
from outrider.study.storage.recall import recall
from outrider.study.storage.stored_run import StoredRun

# From an environment's name to the runs on it that a plan may continue.
StoredRuns = Callable[[str], Iterable[StoredRun]]
MAX_CONFIGS = 10_000
MAX_RUNS = 1_000_000


class Layer(Checked):
    """What a study, an experiment, an environment or an agent may each set. Later ones win."""

    preset: str | None = None
    steps: int | None = None
    set: dict[str, Any] = {}


class EnvEntry(Layer):
    env: Any
    label: str | None = None
    args: dict[str, Any] = {}
    thresholds: dict[str, Threshold] = {}


class AgentEntry(Layer):
    label: str | None = None
    learner: str | None = None
    bonus: Any = None
    mode: str | None = None


class ExperimentEntry(Layer, Presentation):
    seeds: int = 1
    seed: int = 0
    thresholds: dict[str, Threshold] = {}
    published: dict[str, dict[str, str | list[str]]] = {}
    """Task label → agent label → the published score, or one for each swept value."""
    envs: list[Any] = []
    agents: list[Any] = [{}]
    sweep: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}


class StudyEntry(ExperimentEntry):
    experiments: list[dict[str, Any]] = []


@dataclass(frozen=True)
class Member:
    config: Config
    seeds: range
    task_label: str | None
    agent_label: str | None
    published: str | None
    thresholds: dict[str, Threshold]


@dataclass(frozen=True)
class Experiment:
    entry: ExperimentEntry
    members: list[Member]


@dataclass(frozen=True)
class Plan:
    title: str
    description: str
    experiments: list[Experiment]


def make_plan(
    contents: Mapping[str, Any],
    folder: Path = Path(),
    steps: int | None = None,
    seeds: int | None = None,
    stored: StoredRuns = lambda _: (),
) -> Plan:
    """Check a whole study and resolve every configuration. `steps` and `seeds` override its own."""
    study = validated(StudyEntry, contents, "study key")
    shared = {key: getattr(study, key) for key in study.model_fields_set}
    shared = {k: v for k, v in shared.items() if k not in ("experiments", "title", "description")}
    entries: list[ExperimentEntry] = []
    for own in study.experiments or [{}]:
        for claim in own["claims"] if isinstance(own.get("claims"), list) else []:
            validated(Claim, _table(claim, "text"), "claim key")
        entry = validated(ExperimentEntry, {**shared, **own}, "study key")
        changes: dict[str, Any] = {
            "set": study.set | entry.set,
            "seeds": entry.seeds if seeds is None else seeds,
        }
        if any(entry.title == earlier.title for earlier in entries):  # the report goes by titles
            changes["title"] = f"{entry.title or 'Experiment'} {len(entries) + 1}"
        entries.append(entry.model_copy(update=changes))
    _check_size(entries)
    tasks: Inspected = {}
    experiments = [
        Experiment(entry, _members(entry, folder, steps, tasks, stored)) for entry in entries
    ]
    return Plan(study.title, study.description, experiments)


def _check_size(entries: list[ExperimentEntry]) -> None:
    configs = runs = 0
    for entry in entries:
        if not (entry.envs and entry.agents):
            raise UsageError('A study needs environments and agents, as in envs = ["CartPole-v1"].')
        check_range("seeds", entry.seeds, 1, MAX_RUNS)
        check_range("seed", entry.seed, 0, MAX_SEED - entry.seeds + 1)
        size = len(entry.envs) * len(entry.agents) * math.prod(map(len, entry.sweep.values()))
        configs, runs = configs + size, runs + size * entry.seeds
    if configs > MAX_CONFIGS or runs > MAX_RUNS:
        raise UsageError(
            f"The study has {configs:,} configurations and {runs:,} runs; the limits are "
            f"{MAX_CONFIGS:,} and {MAX_RUNS:,}."
        )


def _members(
    entry: ExperimentEntry, folder: Path, steps: int | None, tasks: Inspected, stored: StoredRuns
) -> list[Member]:
    envs = [validated(EnvEntry, _table(env, "env"), "environment key") for env in entry.envs]
    agents = [validated(AgentEntry, _table(agent, "bonus"), "agent key") for agent in entry.agents]
    members = []
    _check_names(entry, envs, agents)
    points = list(enumerate(itertools.product(*entry.sweep.values())))
    for env, agent, (point, values) in itertools.product(envs, agents, points):
        swept = dict(zip(entry.sweep, values, strict=True))
        env_args = {
            k.removeprefix("env."): swept.pop(k) for k in list(swept) if k.startswith("env.")
        }
        choices = {key: swept.pop(key, getattr(agent, key)) for key in AXES}
        budgets = (steps, agent.steps, env.steps, entry.steps)
        beside_study = isinstance(env.env, str) and (folder / env.env).is_file()
        env_like = folder / env.env if beside_study else env.env
        resolve_axes = functools.partial(
            resolve,
            env_like,
            preset=agent.preset or env.preset or entry.preset,
            steps=next((budget for budget in budgets if budget is not None), None),
            env_args=env.args | env_args,
            given=entry.set | env.set | agent.set | swept,
            tasks=tasks,
        )
        name = EnvSource.of(env_like).name
        runs = stored(name)
        # This imports the user's modules and makes their environment.
        with as_run_error(f"Cannot prepare a run on {name}"):
            config = recall(resolve_axes, choices, runs)
        seeds = range(entry.seed, entry.seed + entry.seeds)
        published = entry.published.get(env.label or "", {}).get(agent.label or "")
        if isinstance(published, list):
            published = published[point] if point < len(published) else None
        members.append(
            Member(
                config, seeds, env.label, agent.label, published, entry.thresholds | env.thresholds
            )
        )
    countable = any(member.config.task.countable for member in members)
    if entry.measure in ("coverage", "state_coverage") and not countable:
        raise UsageError(
            f"The measure {entry.measure!r} needs states that can be counted, as in a maze, and "
            f"{members[0].config.settings.env} has none. Choose another, such as 'aulc'."
        )
    return members


def _check_names(entry: ExperimentEntry, envs: list[EnvEntry], agents: list[AgentEntry]) -> None:
    """Everything that the report will look up by name."""
    thresholds = [
        *entry.thresholds.items(),
        *(item for env in envs for item in env.thresholds.items()),
    ]
    scores = [
        *MEASURES,
        *(f"bonus_in_room_{room}" for room in range(256)),
        *(name for name, _ in thresholds),
    ]
    tasks, labels = [env.label for env in envs], [agent.label for agent in agents]
    wanted: list[tuple[str, Any, Any]] = [
        ("measure", [entry.measure, *entry.columns], scores),
        ("curve", [threshold.curve for _, threshold in thresholds], CURVES),
        ("task label", entry.published, tasks),
        (
            "agent label",
            [name for by_agent in entry.published.values() for name in by_agent],
            labels,
        ),
    ]
    for claim in entry.claims:
        wanted += [
            ("task label", claim.tasks, tasks),
            ("agent label", claim.agents + claim.above, labels),
        ]
        wanted.append(("measure", [claim.measure], CURVES if claim.steps else scores))
    for kind, names, known in wanted:
        for name in names:
            if name is not None and name not in known:
                raise unknown(kind, name, filter(None, known))


def _table(item: Any, key: str) -> Mapping[str, Any]:
    """A bare name stands for a table with that one key."""
    return item if isinstance(item, Mapping) else {key: item}
