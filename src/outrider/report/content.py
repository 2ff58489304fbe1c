"""Stored runs arranged for reading: chapters, then tasks, then one series for each agent."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from outrider.core.results import Results
from outrider.report.stopped import as_one
from outrider.study.aggregates import steps_to_reach
from outrider.study.statistics import Estimate, mean_band, mean_interval
from outrider.study.storage.presentation import Listing, Section
from outrider.study.storage.store import Store
from outrider.study.storage.stored_run import StoredRun
from outrider.study.storage.summary import distinguishing

TIMINGS = ("train_seconds", "step_microseconds")
# A figure shows at most this many series.
MAX_LINES = 20
SHOWN = ("scores", "curves", "maps")
UNFINISHED = Section(
    title="Unfinished seeds",
    description="These are still training, or were cut off. Their scores are those of their latest "
    "evaluation, which has fewer episodes than a final one.",
    measure="final_return",
    columns=["success_rate", "episodes_played", "final_train_return"],
)


class Series:
    """One configuration at one budget. Its curves are reduced to means and margins.

    It has several `parts`, longest first, if `until` stopped its seeds at different steps.
    """

    def __init__(self, listing: Listing, run: StoredRun, *parts: Results):
        self.listing, self.run, self.settings = listing, run, run.flat
        self.budget = listing.budget if _ran_its_course(listing, parts[0]) else parts[0].steps
        self.agent = listing.agent or _agent_name(run)
        self.detail = ""  # what tells it from another series of the same agent
        self.solved = Counter[str]()  # for each threshold, how many seeds reached it
        for part in parts:
            self._add_scores(part)
        self.results = as_one(parts)
        # Every seed's curves are dropped, since a large study's would not fit in memory.
        curves = self.results.curves
        self.bands = {name: mean_band(curves.pop(name)) for name in list(curves)}

    def _add_scores(self, part: Results) -> None:
        for name, level in self.listing.thresholds.items():
            if level.curve in part.curves:
                part.scores[name], reached = steps_to_reach(
                    part.curves[level.curve], part.curve_steps, level.value, self.budget
                )
                self.solved[name] += int(reached.sum())
        part.scores["steps"] = np.full(len(part.seeds), float(part.steps))
        part.scores["step_microseconds"] = 1e6 * part.scores["train_seconds"] / part.steps

    @property
    def stopped_early(self) -> bool:
        return bool(self.scores("steps").min() < self.budget)

    def curves_by_seed(self) -> Results:
        """Read again from the run folder."""
        groups = _by_budget(self.listing, self.run.results(["scores", "curves"]))
        return next(as_one(parts) for parts in groups if parts[0].steps == self.results.steps)

    @property
    def source(self) -> str:
        """The run folder that it comes from."""
        return str(self.run.folder.parents[1])

    @property
    def label(self) -> str:
        return f"{self.agent} ({self.detail})" if self.detail else self.agent

    def scores(self, measure: str) -> NDArray:
        return self.results.scores.get(measure, np.full(len(self.results.seeds), np.nan))

    def estimate(self, measure: str) -> Estimate:
        estimate = mean_interval(self.scores(measure))
        # Seeds that run as one batch share its time equally, so their spread means nothing.
        return estimate._replace(margin=np.nan) if measure in TIMINGS else estimate


@dataclass
class Panel:
    """The series that share a task."""

    task: str
    series: list[Series]
    measure: str
    columns: list[str]
    axis: str | None
    """The numeric setting that the experiment sweeps, if there is just one."""

    @property
    def sweeps_tasks(self) -> bool:
        return _names_the_task(self.axis or "")

    def position(self, series: Series) -> Any:
        return series.settings.get(self.axis or "")

    def is_baseline(self, series: Series) -> bool:
        """With no bonus, one run stands for every β."""
        return self.axis == "beta" and series.settings["bonus"] == "none"

    @property
    def stopped_early(self) -> bool:
        return any(series.stopped_early for series in self.series)

    @property
    def discounts_alike(self) -> bool:
        """Learners choose their own γ, and discounted scores compare only under one."""
        return _one_gamma(self.series)


@dataclass
class Chapter:
    section: Section
    panels: list[Panel] = field(default_factory=list)
    waiting: int = 0
    """Runs that were planned and have no results yet."""


def _agent_name(run: StoredRun) -> str:
    settings = run.settings
    if settings.bonus == "none":
        return f"{settings.learner}, no bonus"
    return f"{settings.learner} + {settings.bonus}, {settings.mode}"


def gather(stores: list[Store]) -> list[Chapter]:
    """Experiments of one title, in any of the folders, make one chapter."""
    chapters: dict[str, Chapter] = {}
    listed: dict[str, list[Series]] = defaultdict(list)
    for store in stores:
        sections = list(store.manifest.sections)
        placed = {member.run for section in sections for member in section.members}
        sections.append(
            Section(members=[Listing(run=name) for name in store.runs if name not in placed])
        )
        for section in sections:
            chapter = chapters.setdefault(section.title, Chapter(section))
            for member in section.members:
                found = _series(store, member)
                chapter.waiting += max(0, member.seeds - sum(len(s.results.seeds) for s in found))
                listed[section.title] += found
    for store in stores:
        for run in store.runs.values():
            for part in run.unfinished(SHOWN).values():
                listing = Listing(agent=f"{_agent_name(run)}, seed {part.seeds[0]}")
                listed[UNFINISHED.title].append(Series(listing, run, part))
    chapters[UNFINISHED.title] = Chapter(UNFINISHED)
    for title, chapter in chapters.items():
        chapter.panels = _panels(chapter.section, listed[title])
    return [chapter for chapter in chapters.values() if chapter.panels or chapter.waiting]


def _series(store: Store, member: Listing) -> list[Series]:
    if (run := store.runs.get(member.run)) is None:
        return []
    return [Series(member, run, *parts) for parts in _by_budget(member, run.results(SHOWN))]


def _by_budget(listing: Listing, parts: list[Results]) -> list[list[Results]]:
    planned = [part for part in parts if _ran_its_course(listing, part)]
    others = [[part] for part in parts if not _ran_its_course(listing, part)]
    return sorted([planned, *others] if planned else others, key=lambda group: -group[0].steps)


def _ran_its_course(listing: Listing, part: Results) -> bool:
    """Whether these seeds reached the budget, or met `until` before it."""
    if listing.until and part.steps < listing.budget:
        return bool(listing.until.is_met_by(part).all())
    return part.steps == listing.budget


def _panels(section: Section, listed: list[Series]) -> list[Panel]:
    numeric = [
        name
        for name in section.swept
        if all(type(series.settings.get(name)) in (int, float) for series in listed)
    ]
    axis = numeric[0] if len(numeric) == 1 else None

    by_task: dict[tuple, list[Series]] = defaultdict(list)
    for series in listed:
        world = {k: v for k, v in series.settings.items() if _names_the_task(k) and k != axis}
        task = series.listing.task or series.settings["env"]
        by_task[task, tuple(sorted(world.items()))].append(series)
    names = Counter(name for name, _ in by_task)
    panels = []
    for (name, _), group in by_task.items():
        if names[name] > 1:
            namesakes = [g[0].run.settings for (other, _), g in by_task.items() if other == name]
            keys = [k for k in distinguishing([namesakes]) if _names_the_task(k) and k != axis]
            name = f"{name} ({_format_settings(group[0], keys)})"
        _disambiguate(group)
        panels.append(
            Panel(name, group, section.measure or _default_measure(group), section.columns, axis)
        )
    return panels


def _names_the_task(setting: str) -> bool:
    return setting in ("env", "maze", "env_code") or setting.startswith("env.")


def _format_settings(series: Series, keys: list[str]) -> str:
    given = [key for key in keys if series.settings.get(key) is not None]
    return (
        ", ".join(f"{key.removeprefix('env.')}={series.settings[key]}" for key in given)
        or "defaults"
    )


def _disambiguate(group: list[Series]) -> None:
    by_agent = defaultdict(list)
    for series in group:
        by_agent[series.agent].append(series)
    for alike in by_agent.values():
        keys = distinguishing([[series.run.settings for series in alike]])
        budgets = {series.budget for series in alike}
        for series in alike:
            words = [_format_settings(series, keys)] if keys else []
            words += [f"{series.budget:,} steps"] if len(budgets) > 1 else []
            series.detail = ", ".join(words)
        labels = Counter(series.label for series in alike)
        for series in [series for series in alike if labels[series.label] > 1]:
            series.detail = ", ".join(filter(None, [series.detail, series.source]))


def _one_gamma(group: list[Series]) -> bool:
    return len({series.settings["gamma"] for series in group}) == 1


def _default_measure(group: list[Series]) -> str:
    """Agents that stop once they have solved the task are ranked by their steps. Others are ranked
    by AULC or, if none earned anything, by how much they saw.
    """
    if any(series.stopped_early for series in group):
        return "steps" if len(group) > 1 else "final_return"
    discounted = ["aulc"] if _one_gamma(group) else []
    for measure in [*discounted, "final_return", "state_coverage", "table_coverage"]:
        if any(abs(series.estimate(measure).mean) > 0 for series in group):
            return measure
    return "aulc"
