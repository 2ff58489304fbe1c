"""The report: one HTML file that needs no network."""

import base64
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import numpy as np

from outrider.core.files import write_text
from outrider.report import claims, figures, tables, verdicts
from outrider.report.content import MAX_LINES, Chapter
from outrider.report.heatmaps import Heatmap, heatmaps
from outrider.report.overall import overall
from outrider.study.storage.presentation import Manifest

# Past this size, further panels get their tables only.
PICTURE_BYTES = 7_000_000
EMPTY = 255

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("outrider.report"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
)
TEMPLATES.globals.update(
    judge=claims.judge,
    verdict=verdicts.verdict,
    results_table=tables.results_table,
    settings_table=tables.settings_table,
    plots=figures.plots,
    heatmaps=heatmaps,
    MAX_LINES=MAX_LINES,
)


def write_page(manifest: Manifest, chapters: list[Chapter], path: Path) -> None:
    results = [s.results for chapter in chapters for panel in chapter.panels for s in panel.series]
    palette = matplotlib.colormaps["viridis"](np.linspace(0, 1, EMPTY), bytes=True)[:, :3]
    page = TEMPLATES.get_template("page.html").render(
        title=manifest.title or "Outrider report",
        description=manifest.description,
        chapters=[(chapter, overall(chapter)) for chapter in chapters],
        notes=list(dict.fromkeys(note for each in results for note in each.notes)),
        versions=sorted({version for each in results for version in each.versions}),
        pictures=Pictures(),
        palette=palette.tolist(),
    )
    write_text(path, page)


class Pictures:
    """Encodes figures for the template, and counts the bytes that they take."""

    def __init__(self) -> None:
        self.styles, self.bytes_left = figures.LineStyles(), PICTURE_BYTES

    def legend(self, plots: list[figures.Plot]) -> dict[str, figures.LineStyle]:
        return {label: self.styles[label] for plot in plots for label in plot.lines}

    def svg(self, plot: figures.Plot) -> str:
        return self._embed(figures.render(plot, self.styles))

    def _embed(self, data: bytes) -> str:
        self.bytes_left -= len(data) * 4 // 3
        return base64.b64encode(data).decode()

    def heatmap(self, heatmap: Heatmap) -> dict[str, Any]:
        """A byte for each cell. Each frame has its own scale, since values grow and fade."""
        frames = heatmap.frames
        low, high = (
            np.nan_to_num(f.reduce(frames, axis=(1, 2), keepdims=True)) for f in (np.fmin, np.fmax)
        )
        warp = np.log1p if heatmap.logarithmic else np.positive
        levels = (warp(frames) - warp(low)) / (warp(high) - warp(low)).clip(1e-300) * (EMPTY - 1)
        arrows = None
        if heatmap.arrows is not None:
            arrows = self._embed(_as_bytes((heatmap.arrows + 1) @ [3, 1]))
        return {
            "name": heatmap.name,
            "shape": frames.shape[1:],
            "steps": heatmap.steps.tolist(),
            "low": [_short(value) for value in low.flat],
            "high": [_short(value) for value in high.flat],
            "logarithmic": heatmap.logarithmic,
            "levels": self._embed(_as_bytes(levels)),
            "arrows": arrows,
            "marks": heatmap.marks,
        }


def _short(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def _as_bytes(values: np.ndarray) -> bytes:
    return np.nan_to_num(values.round(), nan=EMPTY).astype(np.uint8).tobytes()
