"""The report: one HTML file that needs no network."""

import base64
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import numpy as np

from outrider.core.files import write_text
from outrider.report import claims, figures, tables, verdicts
from outrider.report.content import Chapter, Panel
from outrider.report.heatmaps import Heatmap, heatmaps
from outrider.report.overall import overall
from outrider.study.storage.presentation import Manifest

# Past this size, further panels get their tables only.
PICTURE_BYTES = 7_000_000
MAX_SETTINGS_COLUMNS = 40
EMPTY = 255

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("outrider.report"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
)


def write_page(manifest: Manifest, chapters: list[Chapter], path: Path) -> None:
    drawer = _Drawer()
    every_series = [s for chapter in chapters for panel in chapter.panels for s in panel.series]
    palette = matplotlib.colormaps["viridis"](np.linspace(0, 1, EMPTY), bytes=True)[:, :3]
    page = TEMPLATES.get_template("page.html").render(
        title=manifest.title or "Outrider report",
        description=manifest.description,
        chapters=[
            (
                chapter,
                [drawer.view(panel) for panel in chapter.panels],
                drawer.view_overall(chapter),
            )
            for chapter in chapters
        ],
        notes=list(dict.fromkeys(note for series in every_series for note in series.results.notes)),
        versions=sorted(
            {version for series in every_series for version in series.results.versions}
        ),
        judge=claims.judge,
        palette=palette.tolist(),
    )
    write_text(path, page)


class _Drawer:
    def __init__(self) -> None:
        self.pens, self.bytes_left = figures.Pens(), PICTURE_BYTES

    def view(self, panel: Panel) -> dict[str, Any]:
        plots = list(figures.plots(panel)) if self.bytes_left > 0 else []
        labels = dict.fromkeys(label for plot in plots for label in plot.lines)
        mapped = panel.series[: figures.MAX_LINES] if self.bytes_left > 0 and not panel.axis else []
        return {
            "task": panel.task,
            "verdict": verdicts.verdict(panel),
            "abridged": self.bytes_left <= 0
            or (not panel.axis and len(panel.series) > figures.MAX_LINES),
            "table": tables.results_table(panel),
            "settings": len(panel.series) <= MAX_SETTINGS_COLUMNS and tables.settings_table(panel),
            "legend": [(label, self.pens[label]) for label in labels],
            "plots": [(plot, self._embed(figures.render(plot, self.pens))) for plot in plots],
            "maps": [
                (series.label, [self._encode(heatmap) for heatmap in found])
                for series in mapped
                if (found := heatmaps(series))
            ],
        }

    def view_overall(self, chapter: Chapter) -> dict[str, Any] | None:
        if (across := overall(chapter)) is None:
            return None
        return {
            "verdict": across.verdict,
            "table": across.table,
            "legend": [(label, self.pens[label]) for label in across.profile.lines],
            "plots": [(across.profile, self._embed(figures.render(across.profile, self.pens)))],
        }

    def _embed(self, data: bytes) -> str:
        self.bytes_left -= len(data) * 4 // 3
        return base64.b64encode(data).decode()

    def _encode(self, heatmap: Heatmap) -> dict[str, Any]:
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
