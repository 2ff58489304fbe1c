"""Showing runs while they train: redrawn in a terminal, and as plain lines anywhere else."""

import importlib.util
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from outrider.run.job import Job
from outrider.run.progress import Progress
from outrider.study.statistics import rounded

# A terminal shows this many seeds at most, and plain output has each seed's evaluations only if
# there are no more.
SHOWN = 8
# Plain output has a line at least this often, and for each seed at most this many times sooner.
QUIET_SECONDS, LINES = 30.0, 20


class Display:
    def __init__(self, console: Console, jobs: list[Job], steps_done: Callable[[], int]):
        self.console, self.steps_done, self.is_few = console, steps_done, len(jobs) <= SHOWN
        self.total = sum(len(job.seeds) * job.steps for job in jobs)
        self.is_one_run = len({job.folder for job in jobs}) == 1
        self.lines: dict[str, str] = {}
        self.printed: dict[str, int] = {}
        self.first: tuple[float, int] | None = None
        # In a notebook, Rich can redraw only through ipywidgets.
        widgets = console.is_jupyter and importlib.util.find_spec("ipywidgets")
        self.redraws = bool(widgets) or (console.is_terminal and not console.is_jupyter)

    @contextmanager
    def showing(self) -> Iterator[None]:
        if self.console.quiet or not self.total:
            yield
        elif self.redraws:
            with Live(console=self.console, get_renderable=self._screen, transient=True):
                yield
        else:
            ended = threading.Event()
            threading.Thread(target=self._print_until, args=(ended,), daemon=True).start()
            try:
                yield
            finally:
                ended.set()

    def update(self, job: Job, progress: Progress) -> None:
        name = f"seed {progress.seed}"
        name = name if self.is_one_run else f"{job.folder.name} {name}"
        self.lines.pop(name, None)  # so that the latest come last
        line = self.lines[name] = f"{name}: {describe(progress)}"
        is_due = progress.steps - self.printed.get(name, 0) >= progress.budget / LINES
        if progress.evaluated_at == progress.steps and is_due and self.is_few and not self.redraws:
            self.printed[name] = progress.steps
            self.console.print(f"{line}, {self._pace()}", soft_wrap=True)

    def _screen(self) -> Group:
        bar = ProgressBar(self.total, self.steps_done(), width=60)
        lines = sorted(list(self.lines.values())[-SHOWN:])
        return Group(bar, Text(f" {self._overall()}"), *map(Text, lines))

    def _print_until(self, ended: threading.Event) -> None:
        while not ended.wait(QUIET_SECONDS):
            latest = list(self.lines.values())[-1:]
            self.console.print("; ".join([self._overall(), *latest]), soft_wrap=True)

    def _overall(self) -> str:
        return f"{self.steps_done() / self.total:.0%} done, {self._pace()}"

    def _pace(self) -> str:
        """From the first steps that were seen, which may have come from a checkpoint."""
        now, done = time.monotonic(), self.steps_done()
        self.first = self.first or ((now, done) if done else None)
        if not self.first or done <= self.first[1]:
            return "starting"
        speed = (done - self.first[1]) / (now - self.first[0])
        left = timedelta(seconds=round((self.total - done) / speed))
        return f"{rounded(speed, 2)} steps a second, {left} left"


def describe(progress: Progress) -> str:
    parts = [f"step {progress.steps:,} of {progress.budget:,}"]
    if progress.eval_return is not None:
        episodes = f"{progress.eval_episodes} episode{'s' * (progress.eval_episodes != 1)}"
        parts.append(f"return {rounded(progress.eval_return)} in {episodes}")
    if progress.success_rate is not None:
        parts.append(f"success {progress.success_rate:.0%}")
    if progress.first_reward_step:
        parts.append(f"first reward at step {progress.first_reward_step:,}")
    elif progress.success_rate is not None or not progress.evaluated_at:
        parts.append("no reward found yet")  # A task of varying costs has none to find.
    if progress.novelty is not None:
        parts.append(f"novelty {progress.novelty:.0%}")
    return ", ".join(parts)
