"""A report's tables, as text cells that the page, the terminal and exports all show."""

from typing import NamedTuple

from outrider.report.content import MEASURES, Panel


class Table(NamedTuple):
    name: str
    header: list[str]
    rows: list[list[str]]


def results_table(panel: Panel) -> Table:
    """Means over seeds with 95% t intervals."""
    wanted = dict.fromkeys(
        [panel.measure, "aulc", "final_return", "final_train_return", "coverage", "state_coverage"]
    )
    measures = [
        measure
        for measure in wanted
        if measure == panel.measure or any(abs(s.estimate(measure).mean) > 0 for s in panel.series)
    ]
    header = ["agent", "seeds", "steps", *(MEASURES.get(name, name) for name in measures)]
    rows = [
        [
            series.label,
            f"{len(series.results.seeds):,}",
            f"{series.results.steps:,}",
            *(str(series.estimate(measure)) for measure in measures),
        ]
        for series in panel.series
    ]
    return Table("results", header, rows)


def settings_table(panel: Panel) -> Table:
    """A row for each setting, and a column for each series."""
    names = dict.fromkeys(name for series in panel.series for name in series.settings)
    rows = [[name, *(series.settings.get(name) for series in panel.series)] for name in names]
    cells = [
        ["–" if cell is None else str(cell) for cell in row]
        for row in rows
        if any(c is not None for c in row[1:])
    ]
    return Table("settings", ["setting", *(series.label for series in panel.series)], cells)
