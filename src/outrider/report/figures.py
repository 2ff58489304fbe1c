"""Line figures, drawn without pyplot so that no window or global state is involved."""

import io
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, NullLocator
from numpy.typing import NDArray

from outrider.report.content import MEASURES, Panel
from outrider.report.verdicts import lines

# Okabe and Ito's palette, which stays distinct under colour blindness. Dashes extend it.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000", "#8C8C8C")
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
CURVES = {
    "eval_return": "Evaluation return",
    "eval_discounted_return": "Discounted evaluation return",
    "train_return": "Training return (last 100 episodes)",
    "cumulative_reward": "Cumulative training reward",
    "coverage": "Reachable pairs tried (%)",
    "table_coverage": "Pairs of the table tried (%)",
    "state_coverage": "Reachable states visited (%)",
    "rooms": "Rooms found",
    "episode_rooms": "Rooms in an episode",
    "episode_length": "Training episode length",
    "bonus": "Bonus per step, before β",
}
MAX_LINES = 16
# A tenth of a point is as fine as a screen shows, and halves the file.
PATH_POINT = re.compile(rb"^(L) (-?\d+\.\d)\d* (-?\d+\.\d)\d* $", re.MULTILINE)


class Pen(NamedTuple):
    colour: str
    dash: str


class Pens(dict[str, Pen]):
    """One pen for each label, kept throughout a report."""

    def __missing__(self, label: str) -> Pen:
        cycle, index = divmod(len(self), len(COLOURS))
        self[label] = Pen(COLOURS[index], DASHES[cycle % len(DASHES)])
        return self[label]


@dataclass
class Plot:
    name: str
    x_label: str
    y_label: str
    lines: Mapping[str, tuple[NDArray, ...]]
    """For each label: x, the mean, and its 95% margin."""
    points: bool = False


def plots(panel: Panel) -> Iterator[Plot]:
    """A sweep's sensitivity plot, or else the learning curves in which something happens."""
    if panel.axis:
        drawn = {
            label: (
                np.array([series.settings[panel.axis] for series in line]),
                *np.array([series.estimate(panel.measure) for series in line]).T,
            )
            for label, line in lines(panel).items()
        }
        y_label = MEASURES.get(panel.measure, panel.measure)
        y_label = y_label[0].upper() + y_label[1:]
        yield Plot("sensitivity", panel.axis.removeprefix("env."), y_label, drawn, points=True)
        return
    for name, y_label in CURVES.items():
        drawn = {
            series.label: (series.results.curve_steps, *series.bands[name])
            for series in panel.series[:MAX_LINES]
            if name in series.bands
        }
        means = np.concatenate([[], *(mean for _, mean, _ in drawn.values())])
        levels = np.unique(means[~np.isnan(means)])
        if len(levels) > 1 or (name == "eval_return" and levels.any()):
            yield Plot(name, "Steps", y_label, drawn)


def render(plot: Plot, pens: Pens, file_format: str = "svg", legend: bool = False) -> bytes:
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(3.7, 2.6))
        axes = figure.add_axes((0.19, 0.17, 0.76, 0.79))
        for label, line in plot.lines.items():
            x, mean, margin = (values[~np.isnan(line[1])] for values in line)
            colour, dash = pens[label]
            marker = "o" if plot.points or len(x) == 1 else None
            axes.plot(
                x, mean, color=colour, linestyle=dash, linewidth=1.4, marker=marker, markersize=3.5
            )
            axes.fill_between(
                x, mean - margin, mean + margin, color=colour, alpha=0.16, linewidth=0
            )
        xs = np.unique(np.concatenate([x for x, _, _ in plot.lines.values()]))
        if plot.points and len(xs) <= 12:
            if xs[0] > 0 and xs[-1] >= 20 * xs[0]:
                axes.set_xscale("log")
                axes.xaxis.set_minor_locator(NullLocator())
            axes.set_xticks(xs, [f"{x:g}" for x in xs], fontsize=7 if len(xs) > 5 else 9)
        elif not plot.points:
            axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.yaxis.set_major_locator(MaxNLocator(5))
        axes.set(xlabel=plot.x_label, ylabel=plot.y_label)
        if legend:
            axes.legend(
                axes.lines, plot.lines, frameon=False, loc="upper left", bbox_to_anchor=(1, 1)
            )
        output = io.BytesIO()
        undated = {"Date" if file_format == "svg" else "CreationDate": None}
        figure.savefig(
            output, format=file_format, metadata=undated, bbox_inches="tight" if legend else None
        )
    if file_format != "svg":
        return output.getvalue()
    return PATH_POINT.sub(rb"\1\2 \3", output.getvalue())
