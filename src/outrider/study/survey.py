"""Comparing a plan with a run folder: what is stored, what is missing, and what to record."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from outrider.core.errors import UsageError
from outrider.core.settings import Settings
from outrider.study.config.resolve import Config
from outrider.study.plan import Member, Plan
from outrider.study.storage import migration
from outrider.study.storage.presentation import Listing, Presentation, Section
from outrider.study.storage.store import Store
from outrider.study.storage.stored_run import StoredRun, by_name
from outrider.study.storage.summary import flat_settings

EDITED = {
    "env_code": "other code or variables in its environment",
    "agent_code": "other code or variables in its bonus or encoder",
}


@dataclass
class Work:
    """What a plan wants of one configuration."""

    config: Config
    members: list[Member]
    """The places in the plan that want it."""
    seeds: NDArray
    run: StoredRun | None
    missing: NDArray
    notes: list[str] = field(default_factory=list)
    """What the user should know about how this meets what is stored."""


def survey(
    plan: Plan, store: Store | None, precision: Callable[[Config], str] = lambda _: "auto"
) -> list[Work]:
    """Each distinct configuration once. `precision` says what "auto" means where it would run."""
    wanted: dict[str, Work] = {}
    for member in (member for experiment in plan.experiments for member in experiment.members):
        config, seeds = member.config, np.arange(member.seeds.start, member.seeds.stop)
        if not config.continues:
            config = replace(config, settings=_settled(config.settings, config, precision))
        run = store.find(config) if store else None
        identity = run.folder.name if run else config.settings.model_dump_json()
        item = wanted.setdefault(identity, Work(config, [], seeds, run, seeds))
        if item.config.steps != config.steps:
            raise UsageError(
                f"The study runs one configuration on {config.settings.env} for both "
                f"{item.config.steps:,} and {config.steps:,} steps, and only the longer run "
                "would be kept. Use its curves, or give the two a different eval_every."
            )
        item.members.append(member)
        item.missing = item.seeds = np.union1d(item.seeds, seeds)
    work = list(wanted.values())
    for item in work:
        if item.run:
            _continue(item, item.run, precision)
        elif store and any(
            r.fitted & item.config.fitted for r in store.alike(item.config.settings)
        ):
            item.notes.append(
                f"{_name(item.config.settings)} starts afresh: the stored run's schedules do not "
                "fit this budget."
            )
    if store and len(work) == 1 and not (work[0].run or work[0].notes):
        work[0].notes += _departures(work[0].config, store)
    return work


def _settled(settings: Settings, config: Config, precision: Callable[[Config], str]) -> Settings:
    """The same settings, with a precision that means one thing on every machine."""
    if getattr(settings, "precision", None) != "auto":
        return settings
    return settings.model_copy(update={"precision": precision(config)})


def _continue(item: Work, run: StoredRun, precision: Callable[[Config], str]) -> None:
    """Find what the stored run lacks, and say how it differs from a new one."""
    config, settings = item.config, run.settings
    today = config.todays_settings or config.settings
    item.missing = run.missing(item.seeds, config.steps)
    if len(item.missing):
        settings, today = (_settled(each, config, precision) for each in (settings, today))
    item.config = replace(config, settings=settings)
    item.notes += _differences(settings, today, config.fitted & run.fitted)
    if settings != run.settings:
        item.notes.append(
            f"{_name(settings)} did not record its precision. From now on it keeps "
            f"precision={by_name(settings)['precision']}."
        )
    if (longest := max((results.steps for results in run.results()), default=0)) > config.steps:
        item.notes.append(f"{_name(settings)} already has runs of {longest:,} steps, which stand.")


def _differences(settings: Settings, today: Settings, fitted: frozenset[str]) -> Iterator[str]:
    stored, new = by_name(settings), by_name(today)
    differing = [name for name in stored if new.get(name, stored[name]) != stored[name]]
    if changed := [
        f"{name}={stored[name]} (now {new[name]})"
        for name in differing
        if name not in fitted and (name, new[name]) != ("precision", "auto")
    ]:
        yield (
            f"{_name(settings)} continues under its stored settings, which differ from today's "
            f"defaults: {', '.join(changed)}."
        )
    if kept := ", ".join(f"{name}={stored[name]}" for name in differing if name in fitted):
        yield f"{_name(settings)} keeps the schedules fitted to its first budget: {kept}."


def _name(settings: Settings) -> str:
    return f"{settings.learner} + {settings.bonus} on {settings.env}"


def _departures(config: Config, store: Store) -> list[str]:
    """How the nearest stored run differs, in case the user meant to continue it."""
    wanted = flat_settings(config.settings)
    differences = [
        [
            EDITED.get(key, f"{key}={value}")
            for key, value in flat_settings(run.settings).items()
            if wanted.get(key) != value
        ]
        for run in store.runs.values()
        if (run.settings.env, run.settings.learner) == (wanted["env"], wanted["learner"])
    ]
    nearest = sorted(differences, key=len)[:1]
    return [f"This is a new run. The nearest stored one has {', '.join(d)}." for d in nearest]


def register(plan: Plan, store: Store, work: list[Work]) -> None:
    """Give every configuration its folder, and record the experiments for the report."""
    names: dict[int, str] = {}
    for item in work:
        item.run = run = _recorded(item, store)
        if item.config.task.picture and run.picture() is None:
            run.write_picture(item.config.task.picture)
        names |= {id(member): run.folder.name for member in item.members}
    sections = []
    for experiment in plan.experiments:
        listings = {}
        for member in experiment.members:
            name = names[id(member)]
            listings[name, member.task_label, member.agent_label] = Listing(
                run=name,
                task=member.task_label,
                agent=member.agent_label,
                seeds=len(member.seeds),
                published=member.published,
                thresholds=member.thresholds,
            )
        presented = experiment.entry.model_dump(include=set(Presentation.model_fields))
        sections.append(
            Section(
                **presented, swept=list(experiment.entry.sweep), members=list(listings.values())
            )
        )
    store.describe(plan.title, plan.description, sections)


def _recorded(item: Work, store: Store) -> StoredRun:
    """Its run, whose record now says enough for each of these commands to find it again."""
    run = item.run or store.add(item.config)
    asked = list(run.asked or migration.infer_asked(run, item.config))
    for member in item.members:
        if not any(earlier.is_within(member.config.asked) for earlier in asked):
            asked.append(member.config.asked)
    updated = replace(run, settings=item.config.settings, asked=tuple(asked))
    return run if updated == run else store.put(updated)
