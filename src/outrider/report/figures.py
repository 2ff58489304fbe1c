"""Figures, drawn without pyplot so that no window or global state is involved."""

import io
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.colors import SymLogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, NullLocator
from numpy.typing import NDArray

from outrider.report.content import MAX_LINES, Panel
from outrider.report.heatmaps import Heatmap
from outrider.report.verdicts import lines
from outrider.study.storage.presentation import CURVES, MEASURES

# Okabe and Ito's palette, which stays distinct under colour blindness. Dashes extend it.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000", "#8C8C8C")
MARK = "#FF5A36"
DASHES = ("solid", "dashed", "dotted", "dashdot")
STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "outrider",
    "pdf.fonttype": 42,
    "text.parse_math": False,
    "text.usetex": False,
}
# An arrow is centred on its cell, and a little over half as long.
ARROWS: Any = {"angles": "xy", "scale_units": "xy", "scale": 1.8, "pivot": "middle"}
# With few seeds, an interval can reach past what a curve can be.
LIMITS = {
    **dict.fromkeys(["coverage", "table_coverage", "state_coverage"], (0, 100)),
    **dict.fromkeys(["episode_length", "rooms", "episode_rooms"], (0, None)),
    **dict.fromkeys(["success_rate", "termination_rate"], (0, 1)),
}
# A tenth of a point is as fine as a screen shows, and halves the file.
PATH_POINT = re.compile(rb"^(L) (-?\d+\.\d)\d* (-?\d+\.\d)\d* $", re.MULTILINE)


class LineStyle(NamedTuple):
    colour: str
    dash: str


class LineStyles(dict[str, LineStyle]):
    """One style for each label, kept throughout a report."""

    def __missing__(self, label: str) -> LineStyle:
        cycle, index = divmod(len(self), len(COLOURS))
        self[label] = LineStyle(COLOURS[index], DASHES[cycle % len(DASHES)])
        return self[label]


@dataclass
class Plot:
    name: str
    x_label: str
    y_label: str
    lines: Mapping[str, tuple[NDArray, ...]]
    """For each label: x, the value, and the ends of its 95% interval."""
    points: bool = False


def plots(panel: Panel) -> Iterator[Plot]:
    """A sweep's sensitivity plot, or else the learning curves in which something happens."""
    if panel.axis:
        drawn = {
            label: (
                np.array([series.settings[panel.axis] for series in line]),
                *_band(*np.array([series.estimate(panel.measure) for series in line]).T),
            )
            for label, line in lines(panel).items()
        }
        y_label = MEASURES.get(panel.measure, panel.measure)
        y_label = y_label[0].upper() + y_label[1:]
        yield Plot("sensitivity", panel.axis.removeprefix("env."), y_label, drawn, points=True)
        return
    for name, y_label in CURVES.items():
        if name == "eval_discounted_return" and not panel.discounts_alike:
            continue
        drawn = {
            series.label: (series.results.curve_steps, *_band(*series.bands[name], name))
            for series in panel.series[:MAX_LINES]
            if name in series.bands
        }
        means = np.concatenate([[], *(mean for _, mean, *_ in drawn.values())])
        levels = np.unique(means[~np.isnan(means)])
        if len(levels) > 1 or (name == "eval_return" and levels.any()):
            yield Plot(name, "Steps", y_label, drawn)


def _band(mean: NDArray, margin: NDArray, curve: str = "") -> tuple[NDArray, NDArray, NDArray]:
    limits = LIMITS.get(curve, (None, None))
    return mean, (mean - margin).clip(*limits), (mean + margin).clip(*limits)


def render(plot: Plot, styles: LineStyles, file_format: str = "svg", legend: bool = False) -> bytes:
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(3.7, 2.6))
        axes = figure.add_axes((0.19, 0.17, 0.76, 0.79))
        for label, line in plot.lines.items():
            x, mean, low, high = (values[~np.isnan(line[1])] for values in line)
            colour, dash = styles[label]
            marker = "o" if plot.points or len(x) == 1 else None
            axes.plot(
                x, mean, color=colour, linestyle=dash, linewidth=1.4, marker=marker, markersize=3.5
            )
            axes.fill_between(x, low, high, color=colour, alpha=0.16, linewidth=0)
        xs = np.unique(np.concatenate([x for x, *_ in plot.lines.values()]))
        if plot.points and len(xs) <= 12:
            if xs[0] > 0 and xs[-1] >= 20 * xs[0]:
                axes.set_xscale("log")
                axes.xaxis.set_minor_locator(NullLocator())
            axes.set_xticks(xs, [f"{x:g}" for x in xs], fontsize=7 if len(xs) > 5 else 9)
        elif plot.x_label == "Steps":
            axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.yaxis.set_major_locator(MaxNLocator(5))
        axes.set(xlabel=plot.x_label, ylabel=plot.y_label)
        if legend:
            axes.legend(
                axes.lines, plot.lines, frameon=False, loc="upper left", bbox_to_anchor=(1, 1)
            )
        return _save(figure, file_format, tight=legend)


def render_maps(maps: list[Heatmap], title: str, file_format: str) -> bytes:
    """The last frame of each heatmap, side by side."""
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(3.2 * len(maps), 3.4), layout="constrained")
        figure.suptitle(title)
        for axes, heatmap in zip(
            figure.subplots(1, len(maps), squeeze=False)[0], maps, strict=True
        ):
            norm = SymLogNorm(1) if heatmap.logarithmic else None
            image = axes.imshow(heatmap.frames[-1], cmap="viridis", norm=norm, interpolation="none")
            figure.colorbar(image, label=heatmap.name, orientation="horizontal", format="%g")
            for letter, row, column in heatmap.marks:
                axes.text(column, row, letter, color=MARK, weight="bold", ha="center", va="center")
            axes.set(xlabel="Column", ylabel="Row")
            axes.locator_params(integer=True)
            if heatmap.arrows is not None:
                down, right = np.moveaxis(heatmap.arrows[-1], -1, 0)
                axes.quiver(right, down, color="white", edgecolor="black", linewidth=0.3, **ARROWS)
        return _save(figure, file_format, tight=True)


def _save(figure: Figure, file_format: str, tight: bool) -> bytes:
    output, undated = io.BytesIO(), {"Date" if file_format == "svg" else "CreationDate": None}
    figure.savefig(
        output, format=file_format, metadata=undated, bbox_inches="tight" if tight else None
    )
    data = output.getvalue()
    return PATH_POINT.sub(rb"\1\2 \3", data) if file_format == "svg" else data
