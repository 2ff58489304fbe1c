"""What Outrider prints while and after it runs."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table as RichTable

from outrider.envs.backends import has_rooms
from outrider.report import claims, tables, verdicts
from outrider.report.content import Chapter
from outrider.study.config.relevance import idle_settings
from outrider.study.storage.store import REPORT, SUMMARY
from outrider.study.storage.stored_run import flat_settings
from outrider.study.storage.summary import NAMES, varied_settings
from outrider.study.survey import Work

# A study with more series than this prints its verdicts, and leaves tables to the report.
MAX_TABLE_ROWS = 40


def make_console(quiet: bool = False) -> Console:
    """Users' text is never read as markup, and piped output is never wrapped."""
    plain: dict[str, Any] = {"markup": False, "emoji": False, "highlight": False}
    console = Console(quiet=quiet, **plain)
    if not (console.is_terminal or console.is_jupyter):
        console.width = 200
    return console


def show_table(console: Console, table: tables.Table, numeric: bool = True) -> None:
    shown = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for index, name in enumerate(table.header):
        shown.add_column(name, justify="right" if index and numeric else "left", overflow="fold")
    for row in table.text:
        shown.add_row(*row)
    console.print(shown)


def show_dry_run(console: Console, work: list[Work]) -> None:
    keys, rows = varied_settings([item.config.settings for item in work]), []
    for item in work:
        flat, listing = flat_settings(item.config.settings), item.members[0].listing
        shown = dict.fromkeys([*(key for key in flat if key.startswith("env.")), *keys])
        label = ": ".join(filter(None, (listing.task, listing.agent)))
        varied = ", ".join(f"{key}={flat[key]}" for key in shown if flat.get(key) is not None)
        counts = item.config.steps, len(item.seeds), len(item.seeds) - len(item.missing)
        rows.append([label, *(flat[name] for name in NAMES), varied, *counts])
    header = ["label", *NAMES, "settings", "steps", "seeds", "done"]
    first = 0 if any(label for label, *_ in rows) else 1
    table = tables.Table("plan", header[first:], [row[first:] for row in rows])
    show_table(console, table, numeric=False)
    show_plan(console, work)


def _show_settings(console: Console, work: Work) -> None:
    """Those that have an effect. Options that are off, as they usually are, go unsaid too."""
    settings = work.config.settings
    flat, idle = flat_settings(settings), idle_settings(settings, work.config.task)
    optional = {
        name for name, field in type(settings).model_fields.items() if field.default is False
    }
    console.print("  ".join(f"{name}={flat.pop(name)}" for name in NAMES), style="bold")
    in_effect = [
        f"{name}={value}"
        for name, value in flat.items()
        if value is not None and name not in idle and (value or name not in optional)
    ]
    console.print(", ".join(in_effect), style="dim")
    for name in sorted(idle.keys() & work.config.asked.given):
        console.print(f"{name} has no effect {idle[name]}.")


def show_plan(console: Console, work: list[Work]) -> None:
    if len(work) == 1:
        _show_settings(console, work[0])
    runs, missing = sum(len(item.seeds) for item in work), sum(len(item.missing) for item in work)
    steps = sum(len(item.missing) * item.config.steps for item in work)
    console.print(
        f"Runs: {runs:,}, of which {runs - missing:,} are stored. Steps to take: {steps:,}."
    )
    if begun := sum(len({*i.run.checkpointed()} & {*i.missing}) for i in work if i.run):
        console.print(f"Runs that go on from a checkpoint, and so take fewer: {begun:,}.")
    if any(
        has_rooms(i.config.source) and not getattr(i.config.settings, "count_rooms", 1)
        for i in work
    ):
        console.print("Rooms are not counted. Set count_rooms=true to count them, which is slower.")
    for note in dict.fromkeys(note for item in work for note in item.notes):
        console.print(note, soft_wrap=True)


def show_results(
    console: Console, chapters: list[Chapter], folder: Path, ending: Iterable[str]
) -> None:
    rows = sum(len(panel.series) for chapter in chapters for panel in chapter.panels)
    for chapter in chapters:
        if chapter.section.title:
            console.print(f"\n{chapter.section.title}", style="bold underline")
        for claim in claims.judge(chapter):
            console.print(f"{claim.verdict}: {claim.text}")
        for panel in chapter.panels:
            if rows <= MAX_TABLE_ROWS:
                console.print(f"\n{panel.task}", style="bold")
                show_table(console, tables.results_table(panel))
                if rows > 1:
                    console.print(verdicts.verdict(panel))
            else:
                console.print(f"{panel.task}: {verdicts.verdict(panel)}")
    if lines := list(ending):
        console.print("", *lines, sep="\n", soft_wrap=True)
    console.print(f"\nReport:  {folder / REPORT}\nSummary: {folder / SUMMARY}", soft_wrap=True)
