"""A report's figures and tables as files for a paper."""

import re
from pathlib import Path

import pandas as pd

from outrider.core.files import atomic, write_text
from outrider.report import figures, tables
from outrider.report.content import Chapter
from outrider.report.heatmaps import heatmaps
from outrider.report.latex import tabular
from outrider.report.overall import overall
from outrider.study.storage.summary import write_csv


def export(chapters: list[Chapter], folder: Path, file_format: str) -> None:
    styles = figures.LineStyles()

    def save(stem: str, data: bytes) -> None:
        with atomic(folder / f"{stem}.{file_format}") as file:
            file.write(data)

    # In the page's order, so that each agent has the same colour in both.
    for number, chapter in enumerate(chapters, 1):
        for index, panel in enumerate(chapter.panels, 1):
            stem = f"{number}-{index}-{_slug(panel.task)}"
            _write_table(tables.results_table(panel), folder, stem)
            for plot in figures.plots(panel):
                save(f"{stem}-{plot.name}", figures.render(plot, styles, file_format, legend=True))
            for row, (label, maps) in enumerate(heatmaps(panel), 1):
                drawn = figures.render_maps(maps, label, file_format)
                save(f"{stem}-maps-{row}-{_slug(label)}", drawn)
        if across := overall(chapter):
            _write_table(across.table, folder, str(number))
            save(
                f"{number}-profile",
                figures.render(across.profile, styles, file_format, legend=True),
            )


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:50].strip("-")


def _write_table(table: tables.Table, folder: Path, stem: str) -> None:
    """The CSV holds whole numbers, each part of an estimate in a column; LaTeX holds the text."""
    records: list[dict] = []
    for row in table.rows:
        records.append({})
        for name, cell in zip(table.header, row, strict=True):
            parts = cell._asdict() if hasattr(cell, "_asdict") else {"": cell}
            records[-1] |= {f"{name} {part}".strip(): value for part, value in parts.items()}
    write_csv(pd.DataFrame(records), folder / f"{stem}-{table.name}.csv")
    write_text(folder / f"{stem}-{table.name}.tex", tabular(table))
