"""A report's tables, which the page, the terminal and exports all show."""

from typing import Any, NamedTuple

import numpy as np

from outrider.core.tally import RECENT_EPISODES
from outrider.report.content import Panel
from outrider.study.storage.presentation import MEASURES

USUAL_COLUMNS = [
    "aulc",
    "final_return",
    "success_rate",
    "final_train_return",
    "coverage",
    "state_coverage",
    "rooms",
]


class Table(NamedTuple):
    name: str
    header: list[str]
    rows: list[list[Any]]
    notes: tuple[str, ...] = ()
    """What a reader needs to know where the table stands alone."""

    @property
    def text(self) -> list[list[str]]:
        return [
            [f"{cell:,}" if type(cell) is int else str(cell) for cell in row] for row in self.rows
        ]


def results_table(panel: Panel) -> Table:
    """Means over seeds with 95% t intervals, and published figures beside them."""
    columns: dict[str, list[Any]] = {
        "agent": [series.label for series in panel.series],
        "seeds": [len(series.results.seeds) for series in panel.series],
        "budget" if panel.stopped_early else "steps": [series.budget for series in panel.series],
    }
    thresholds = [name for series in panel.series for name in series.solved]
    published = [series.listing.published for series in panel.series]
    measures = dict.fromkeys([panel.measure, *thresholds, *(panel.columns or USUAL_COLUMNS)])
    # A mean over the seeds that happen to have a success rate would be biased. AULC means little
    # until it is compared with another's.
    has_success = all(np.isfinite(series.scores("success_rate")).all() for series in panel.series)
    is_shown = {
        "success_rate": has_success,
        "aulc": panel.discounts_alike and len(panel.series) > 1 and not panel.stopped_early,
    }
    for measure in (name for name in measures if name == panel.measure or is_shown.get(name, True)):
        estimates = [series.estimate(measure) for series in panel.series]
        is_zero_telling = measure == "success_rate" and measure in panel.columns
        if measure == panel.measure or is_zero_telling or any(abs(e.mean) > 0 for e in estimates):
            columns[MEASURES.get(measure, measure)] = estimates
            # The training return is a mean of the last hundred episodes, if there were so many.
            if measure == "final_train_return":
                counts = [series.estimate("episodes") for series in panel.series]
                if min(count.mean for count in counts) < RECENT_EPISODES:
                    columns[MEASURES["episodes"]] = counts
        if measure == "first_reward_step":
            found = [int(np.isfinite(series.scores(measure)).sum()) for series in panel.series]
            columns["seeds that found a reward"] = found
        if measure in thresholds:
            columns[f"seeds within budget ({measure})"] = [
                s.solved.get(measure, 0) for s in panel.series
            ]
        if measure == panel.measure and any(published):
            columns["published"] = [figure or "–" for figure in published]
        if measure == panel.measure and panel.axis:
            columns["variance"] = [f"{series.scores(measure).var():.3g}" for series in panel.series]
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    return Table("results", list(columns), rows, (panel.task, "Means over seeds ± 95% t intervals"))


def settings_table(panel: Panel) -> Table:
    """A row for each setting, and a column for each series."""
    names = dict.fromkeys(name for series in panel.series for name in series.settings)
    cells = []
    for name in names:
        values = [series.settings.get(name) for series in panel.series]
        if any(value is not None for value in values):
            cells.append([name, *("–" if value is None else str(value) for value in values)])
    return Table("settings", ["setting", *(series.label for series in panel.series)], cells)
