"""The answer in words: which agent did best, by how much, and how surely."""

import functools
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from outrider.report.content import Panel, Series
from outrider.study.statistics import mean_interval, rank
from outrider.study.storage.presentation import MEASURES
from outrider.study.storage.summary import distinguishing

# Scores are comparable only under the same values of these.
PROTOCOL = ("gamma", "eval_every", "horizon")
# These grow for as long as a run goes on.
TOTALS = ("aulc", "cumulative_reward", "episodes")
COSTS = (
    "steps",
    "first_reward_step",
    "train_seconds",
    "step_microseconds",
    "backups_per_step",
    "agent_bytes",
)


def samples(panel: Panel, measure: str) -> dict[str, NDArray]:
    """Each agent's scores, one for each seed. Along a sweep, a seed's scores are averaged."""

    def scores(series: Series) -> NDArray:
        # Leaving out the seeds that never found a reward would favour the agent that seldom does.
        fill = series.budget if measure == "first_reward_step" else np.nan
        return np.where(np.isnan(series.scores(measure)), fill, series.scores(measure))

    if panel.axis is None:
        return {series.label: scores(series) for series in panel.series}
    averaged = {}
    for agent, line in lines(panel).items():
        seeds = functools.reduce(np.intersect1d, (series.results.seeds for series in line))
        rows = [scores(series)[np.isin(series.results.seeds, seeds)] for series in line]
        averaged[agent] = np.mean(rows, axis=0)
    return averaged


def signed_samples(panel: Panel) -> dict[str, NDArray]:
    """`samples` of the panel's measure, negated where less is better."""
    sign = -1 if less_is_better(panel) else 1
    return {name: sign * scores for name, scores in samples(panel, panel.measure).items()}


def less_is_better(panel: Panel) -> bool:
    return panel.measure in COSTS or any(panel.measure in series.solved for series in panel.series)


def lines(panel: Panel) -> dict[str, list[Series]]:
    """The series that differ only along the panel's axis, in its order."""
    axis, grouped = panel.axis or "", defaultdict(list)
    side_by_side = defaultdict(list)
    for series in panel.series:
        side_by_side[series.agent, series.settings[axis]].append(series)
    # Settings that merely follow the axis, as a time limit follows a size, split no line.
    keys = distinguishing(
        [series.run.settings for series in group] for group in side_by_side.values()
    )
    for (agent, _), group in sorted(side_by_side.items(), key=lambda item: item[0][1]):
        for series in group:
            detail = ", ".join(
                f"{key}={series.settings[key]}" for key in keys if key in series.settings
            )
            grouped[f"{agent} ({detail or series.source})" if len(group) > 1 else agent].append(
                series
            )
    return dict(grouped)


def mismatches(panel: Panel) -> list[str]:
    """What makes this panel's scores unlike each other."""
    relevant = PROTOCOL if panel.measure in ("aulc", "final_discounted_return") else ("horizon",)
    budgets_differ = len({series.budget for series in panel.series}) > 1
    differing = ["steps"] * (budgets_differ or (panel.stopped_early and panel.measure in TOTALS))
    if panel.axis and len({tuple(map(panel.position, line)) for line in _swept(panel)}) > 1:
        differing.append(f"the values of {panel.axis} that they ran at")
    # Along a sweep of tasks the protocol follows the task, and must agree only at each one.
    by_task = defaultdict(list)
    for series in panel.series:
        by_task[panel.position(series) if panel.sweeps_tasks else None].append(series)
    return differing + [
        name
        for name in relevant
        if any(len({series.settings[name] for series in alike}) > 1 for alike in by_task.values())
    ]


def _swept(panel: Panel) -> list[list[Series]]:
    return [line for line in lines(panel).values() if not panel.is_baseline(line[0])]


def verdict(panel: Panel) -> str:
    """The ranking, and along a sweep of a setting, its best value."""
    swept = _swept(panel) if panel.axis and not panel.sweeps_tasks else []
    if not swept or mismatches(panel):
        return _ranking(panel)
    means = np.mean(
        [[series.estimate(panel.measure).mean for series in line] for line in swept], axis=0
    )
    best = np.flatnonzero(means == (means.min() if less_is_better(panel) else means.max()))
    if len(means) == 1 or len(best) != 1:
        return _ranking(panel)
    value = panel.position(swept[0][best[0]])
    return (
        f"{_ranking(panel)} On these seeds, the mean over agents peaks at {panel.axis} = {value:g}."
    )


def _ranking(panel: Panel) -> str:
    scores = samples(panel, panel.measure)
    names, measure = list(scores), MEASURES.get(panel.measure, panel.measure)
    if panel.measure == "first_reward_step":
        measure += " (the budget, if none)"
    if panel.axis:
        measure += f" averaged over {panel.axis.removeprefix('env.')}"
    ranking = rank(list(signed_samples(panel).values()))
    best = names[ranking.order[0]]
    if all(np.isnan(series.scores(panel.measure)).all() for series in panel.series):
        return f"No ranking: no run has a value for {measure}."
    standing = f"{measure} of {mean_interval(scores[best])}"
    if len(names) == 1:
        seeds = len(scores[best])
        return f"{best} reached {standing} over {seeds} seed{'s' * (seeds > 1)}."
    if differing := mismatches(panel):
        return f"No ranking: these runs differ in {' and '.join(differing)}. Set them alike."
    others = [names[index] for index in ranking.order[1:]]
    if ranking.has_winner:
        return f"{best} did best, with {standing}: {ranking.leads[0]} ahead of {others[0]}."
    close = [name for name, lead in zip(others, ranking.leads, strict=True) if not lead.above_zero]
    if tied := [n for n, lead in zip(others, ranking.leads, strict=True) if lead.mean == 0]:
        equals = " and ".join(tied) if len(tied) <= 3 else f"{len(tied)} others"
        return f"No clear winner. {best} ties with {equals}, at {standing}."
    rivals = " or ".join(close) if len(close) <= 3 else f"{len(close)} others"
    return (
        f"No clear winner. {best} leads with {standing}, "
        f"but these seeds do not separate it from {rivals}."
    )
