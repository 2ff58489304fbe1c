"""A study: experiments, each a grid of environments × agents × swept settings × seeds."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from outrider.core.checks import Checked, as_steps, check_range, validated
from outrider.core.errors import UsageError, unknown
from outrider.core.failures import as_run_error
from outrider.core.seeding import MAX_SEED
from outrider.envs.make import EnvSource
from outrider.run.progress import Goal
from outrider.study.config.resolve import AXES, Config, Inspected, resolve
from outrider.study.start import read_start
from outrider.study.storage.presentation import (
    CURVES,
    MEASURES,
    Claim,
    Listing,
    Manifest,
    Presentation,
    Section,
    Threshold,
)
from outrider.study.storage.resume import resume
from outrider.study.storage.stored_run import DIGESTS, StoredRun

# From an environment's name to the runs on it that a plan may continue.
StoredRuns = Callable[[str], Iterable[StoredRun]]
MAX_CONFIGS = 10_000
MAX_RUNS = 1_000_000


class Overrides(Checked):
    """What a study, an experiment, an environment or an agent may each set. Later ones win."""

    preset: str | None = None
    steps: Annotated[int | None, BeforeValidator(as_steps)] = None
    until: Any = None
    set: dict[str, Any] = {}


class EnvEntry(Overrides):
    env: Any
    label: str | None = None
    args: dict[str, Any] = {}
    thresholds: dict[str, Threshold] = {}


class AgentEntry(Overrides):
    label: str | None = None
    learner: Any = None
    bonus: Any = None
    mode: str | None = None


class ExperimentEntry(Overrides, Presentation):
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
    """One cell of an experiment's grid."""

    config: Config
    seeds: range
    listing: Listing
    """Its entry in the manifest, which gets the name of its run once that has a folder."""
    goal: Goal | None


@dataclass(frozen=True)
class Plan:
    manifest: Manifest
    members: list[Member]


def make_plan(
    contents: Mapping[str, Any],
    folder: Path = Path(),
    steps: Any = None,
    seeds: int | None = None,
    stored: StoredRuns = lambda _: (),
) -> Plan:
    """Check a whole study and resolve every configuration. `steps` and `seeds` override its own."""
    study = validated(StudyEntry, contents, "study key")
    inherited = study.model_fields_set - {"experiments", "title", "description"}
    shared = {key: getattr(study, key) for key in inherited}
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
    plan = Plan(Manifest(title=study.title, description=study.description), [])
    for entry in entries:
        members = list(_members(entry, folder, steps, tasks, stored))
        _check_measure(entry.measure, members)
        shown = entry.model_dump(include=set(Presentation.model_fields))
        listings = [member.listing for member in members]
        plan.manifest.sections.append(Section(**shown, swept=list(entry.sweep), members=listings))
        plan.members.extend(members)
    return plan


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
) -> Iterator[Member]:
    envs = [validated(EnvEntry, _table(env, "env"), "environment key") for env in entry.envs]
    agents = [validated(AgentEntry, _table(agent, "bonus"), "agent key") for agent in entry.agents]
    _check_names(entry, envs, agents)
    points = list(enumerate(itertools.product(*entry.sweep.values())))
    for env, agent, (point, values) in itertools.product(envs, agents, points):
        swept = dict(zip(entry.sweep, values, strict=True))
        env_args = {
            k.removeprefix("env."): swept.pop(k) for k in list(swept) if k.startswith("env.")
        }
        choices = {key: swept.pop(key, getattr(agent, key)) for key in AXES}
        budgets = (steps, agent.steps, env.steps, entry.steps)
        untils = (agent.until, env.until, entry.until)
        goal = next((Goal.parse(until) for until in untils if until is not None), None)
        beside_study = isinstance(env.env, str) and (folder / env.env).is_file()
        env_like = folder / env.env if beside_study else env.env
        resolve_axes = functools.partial(
            _resolve,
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
            config = resume(resolve_axes, choices, runs)
        published = entry.published.get(env.label or "", {}).get(agent.label or "")
        if isinstance(published, list):
            published = published[point] if point < len(published) else None
        listing = Listing(
            task=env.label,
            agent=agent.label,
            seeds=entry.seeds,
            published=published,
            thresholds=entry.thresholds | env.thresholds,
            until=goal,
            budget=config.steps,
        )
        yield Member(config, range(entry.seed, entry.seed + entry.seeds), listing, goal)


def _resolve(env: Any, given: Mapping[str, Any], **choices: Any) -> Config:
    """A digest that the user gives stands in for the one of their code."""
    init, demos = given.get("init"), given.get("demos")
    if init is not None or demos is not None:
        choices["start_for"] = functools.partial(read_start, init, demos)
    config = resolve(env, given={k: v for k, v in given.items() if k not in DIGESTS}, **choices)
    stated = {k: str(given[k]) for k in DIGESTS if k in given and getattr(config.settings, k)}
    return replace(config, settings=config.settings.model_copy(update=stated))


def _check_measure(measure: str | None, members: list[Member]) -> None:
    countable = any(member.config.task.countable for member in members)
    if measure in ("coverage", "state_coverage") and not countable:
        raise UsageError(
            f"The measure {measure!r} needs states that can be counted, as in a maze, and "
            f"{members[0].config.settings.env} has none. Choose another, such as 'aulc'."
        )


def _check_names(entry: ExperimentEntry, envs: list[EnvEntry], agents: list[AgentEntry]) -> None:
    """Everything that the report will look up by name."""
    tables = [entry.thresholds, *(env.thresholds for env in envs)]
    thresholds = [pair for table in tables for pair in table.items()]
    rooms = [f"bonus_in_room_{room}" for room in range(256)]
    scores = [*MEASURES, *rooms, *dict(thresholds)]
    tasks, labels = [env.label for env in envs], [agent.label for agent in agents]

    def check(kind: str, names: Iterable[Any], known: Iterable[Any]) -> None:
        for name in names:
            if name is not None and name not in known:
                raise unknown(kind, name, filter(None, known))

    check("measure", [entry.measure, *entry.columns], scores)
    check("curve", [threshold.curve for _, threshold in thresholds], CURVES)
    check("task label", entry.published, tasks)
    check("agent label", itertools.chain(*entry.published.values()), labels)
    for claim in entry.claims:
        check("task label", claim.tasks, tasks)
        check("agent label", claim.agents + claim.above, labels)
        check("measure", [claim.measure], CURVES if claim.steps else scores)


def _table(item: Any, key: str) -> Mapping[str, Any]:
    """A bare name stands for a table with that one key."""
    return item if isinstance(item, Mapping) else {key: item}
