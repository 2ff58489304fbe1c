"""Comparing a plan with a run folder: what is stored, what is missing, and what to record."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from outrider.core.errors import UsageError
from outrider.run.progress import Goal
from outrider.run.settings import Settings
from outrider.study.config.fingerprint import UNPICKLABLE
from outrider.study.config.resolve import Config
from outrider.study.plan import Member, Plan
from outrider.study.storage import migration
from outrider.study.storage.store import Store
from outrider.study.storage.stored_run import DIGESTS, StoredRun, flat_settings
from outrider.study.storage.summary import NAMES

# From a configuration to what the precision "auto" means where it would run.
Precision = Callable[[Config], str]


@dataclass
class Work:
    """What a plan wants of one configuration."""

    config: Config
    goal: Goal | None
    members: list[Member]
    """The places in the plan that want it."""
    seeds: NDArray
    run: StoredRun | None
    missing: NDArray
    notes: list[str] = field(default_factory=list)
    """What the user should know about how this meets what is stored."""


def survey(plan: Plan, store: Store | None, precision: Precision) -> list[Work]:
    """Each distinct configuration once."""
    wanted: dict[str, Work] = {}
    for member in plan.members:
        config, seeds = member.config, np.arange(member.seeds.start, member.seeds.stop)
        if not config.continues:
            config = replace(config, settings=_with_precision(config.settings, config, precision))
        run = store.find(config) if store else None
        identity = run.folder.name if run else config.settings.model_dump_json()
        item = wanted.setdefault(identity, Work(config, member.goal, [], seeds, run, seeds))
        if item.config.steps != config.steps:
            raise UsageError(
                f"The study runs one configuration on {config.settings.env} for both "
                f"{item.config.steps:,} and {config.steps:,} steps, and only the longer run "
                "would be kept. Use its curves, or give the two a different eval_every."
            )
        if item.goal != member.goal:
            raise UsageError(
                f"The study runs one configuration on {config.settings.env} with two values of "
                "until, and a run can stop only once. Give the two a different eval_every."
            )
        item.members.append(member)
        item.missing = item.seeds = np.union1d(item.seeds, seeds)
    work = list(wanted.values())
    for item in work:
        if item.run:
            item.missing = item.run.missing(item.seeds, item.config.steps, item.goal)
            _continue(item, item.run, precision)
        elif item.config.inherits:
            item.notes.append(
                f"{_name(item.config.settings)} differs from a stored run only in how it is "
                "evaluated, so it starts from that run's checkpoints and keeps its curves so far."
            )
        else:
            item.notes += _why_new(item.config, store, alone=len(work) == 1)
    return work


def _with_precision(settings: Settings, config: Config, precision: Precision) -> Settings:
    """The same settings, with a precision that means one thing on every machine."""
    if getattr(settings, "precision", None) != "auto":
        return settings
    return settings.model_copy(update={"precision": precision(config)})


def _continue(item: Work, run: StoredRun, precision: Precision) -> None:
    """Take the stored run's settings, and say how they differ from a new one's."""
    config = item.config
    settings = stored = run.settings_for(config)
    today = config.todays_settings or config.settings
    if len(item.missing):
        settings, today = (_with_precision(each, config, precision) for each in (settings, today))
    item.config = replace(config, settings=settings)
    item.notes += _differences(settings, today, config.fitted & run.fitted)
    if settings != stored:
        item.notes.append(
            f"{_name(settings)} did not record its precision. From now on it keeps "
            f"precision={flat_settings(settings)['precision']}."
        )
    if (longest := max((results.steps for results in run.results()), default=0)) > config.steps:
        item.notes.append(f"{_name(settings)} already has runs of {longest:,} steps, which stand.")


def _differences(settings: Settings, today: Settings, fitted: frozenset[str]) -> Iterator[str]:
    stored, new = flat_settings(settings), flat_settings(today)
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


def _why_new(config: Config, store: Store | None, alone: bool) -> Iterator[str]:
    """What keeps it from continuing a stored run, in case the user meant it to."""
    name, wanted = _name(config.settings), flat_settings(config.settings)
    runs = store.runs.values() if store else []
    for key, code in DIGESTS.items():
        if not (digest := wanted[key]):
            continue
        if digest.startswith(UNPICKLABLE):
            yield (
                f"Your {code} refers to something that cannot be pickled, so edits cannot be "
                f"detected. This run continues only if you set {key}={digest}."
            )
        namesakes = [run for run in runs if all(run.flat[n] == wanted[n] for n in NAMES)]
        if others := sorted({run.flat[key] for run in namesakes} - {digest, None}):
            yield (
                f"{name} is stored with another digest of your {code}. If the code still does "
                f"the same, set {key}={' or '.join(others)} to continue that run."
            )
    if store and any(run.fitted & config.fitted for run in store.alike(config.settings)):
        yield f"{name} starts afresh: the stored run's schedules do not fit this budget."
    elif alone and (
        differences := [
            [f"{key}={value}" for key, value in run.flat.items() if wanted.get(key) != value]
            for run in runs
            if (run.settings.env, run.settings.learner) == (wanted["env"], wanted["learner"])
        ]
    ):
        nearest = min(differences, key=len)
        yield f"This is a new run. The nearest stored one has {', '.join(nearest)}."


def register(plan: Plan, store: Store, work: list[Work]) -> None:
    """Give every configuration its folder, and record the experiments for the report."""
    for item in work:
        item.run = run = _recorded(item, store)
        if item.config.task.picture and run.picture() is None:
            run.write_picture(item.config.task.picture)
        if item.config.inherits:
            _inherit_checkpoints(item, store.runs[item.config.inherits.name], run)
        for member in item.members:
            member.listing.run = run.folder.name
    store.update_manifest(plan.manifest)


def _inherit_checkpoints(item: Work, source: StoredRun, heir: StoredRun) -> None:
    from outrider.loop.checkpoint import hand_over

    for seed in {*source.checkpointed()} & {*item.missing.tolist()} - {*heir.checkpointed()}:
        hand_over(source.folder / f"seed-{seed}", heir.folder / f"seed-{seed}")


def _recorded(item: Work, store: Store) -> StoredRun:
    """Its run, whose record now says enough for each of these commands to find it again."""
    run = item.run or store.add(item.config)
    asked = list(run.asked or migration.infer_asked(run, item.config))
    for member in item.members:
        if not any(earlier.is_within(member.config.asked) for earlier in asked):
            asked.append(member.config.asked)
    updated = replace(run, settings=item.config.settings, asked=tuple(asked))
    return run if updated == run else store.put(updated)
