"""An experiment's agents compared across all of its tasks."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from outrider.report.content import MAX_LINES, Chapter
from outrider.report.figures import Plot
from outrider.report.tables import Table
from outrider.report.verdicts import mismatches, signed_samples
from outrider.study import aggregates
from outrider.study.aggregates import Interval

LEVELS = np.linspace(0, 1, 41)[:-1]


class Overall(NamedTuple):
    verdict: str
    table: Table
    profile: Plot


def overall(chapter: Chapter) -> Overall | None:
    """None unless two or more agents ran on every one of two or more tasks, on equal terms."""
    panels = chapter.panels
    if len(panels) < 2 or any(map(mismatches, panels)):
        return None
    tasks = [signed_samples(panel) for panel in panels]
    complete = [{n for n, s in task.items() if len(s) and not np.isnan(s).any()} for task in tasks]
    agents = [name for name in tasks[0] if all(name in names for names in complete)]
    if not 2 <= len(agents) <= MAX_LINES:
        return None
    scores: dict[str, list] = {agent: [] for agent in agents}
    for task in tasks:
        every_run = np.concatenate([task[agent] for agent in agents])
        for agent in agents:
            scores[agent].append((task[agent] - every_run.min()) / (np.ptp(every_run) or 1))

    def estimate(statistic: Callable, *names: str) -> Interval:
        ends = aggregates.bootstrap(statistic, *(scores[name] for name in names))
        return Interval(*map(float, ends))

    means = {agent: estimate(aggregates.interquartile_mean, agent) for agent in agents}
    best, *others = sorted(agents, key=lambda agent: -means[agent].value)
    chances = {
        other: estimate(aggregates.probability_of_improvement, best, other) for other in others
    }
    rows: list[list] = [[agent, means[agent], chances.get(agent, "–")] for agent in (best, *others)]
    header = ["agent", "interquartile mean", f"chance that {best} beats it"]
    notes = (f"Across {len(panels)} tasks, each scaled from 0 to 1", "95% bootstrap intervals")
    table = Table("overall", header, rows, notes)

    curves = {}
    for agent in agents:
        share, low, high = aggregates.bootstrap(
            functools.partial(aggregates.profile, levels=LEVELS), scores[agent]
        )
        curves[agent] = LEVELS, share, low, high
    # Intervals that do not even overlap are a stricter test than one on the difference.
    clear = all(means[best].low > means[other].high for other in others)
    verdict = f"{best} did best" if clear else f"No clear winner. {best} leads"
    return Overall(
        f"{verdict} across the {len(panels)} tasks, with an interquartile mean of {means[best]}.",
        table,
        Plot("profile", "Normalised score", "Share of runs above it", curves),
    )
