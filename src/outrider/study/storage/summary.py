"""summary.csv: a row for each configuration and seed."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from outrider.core.files import atomic
from outrider.run.settings import Settings
from outrider.study.storage.stored_run import StoredRun, flat_settings

NAMES = ("env", "learner", "bonus", "mode")
SCORES = (
    "aulc",
    "final_return",
    "final_discounted_return",
    "final_train_return",
    "coverage",
    "table_coverage",
    "state_coverage",
    "train_seconds",
    "success_rate",
    "best_return",
)


def distinguishing(groups: Iterable[list[Settings]]) -> list[str]:
    """The settings whose values differ within any one group."""
    names: dict[str, None] = {}
    for group in groups:
        flats = [flat_settings(settings) for settings in group]
        for name in dict.fromkeys(name for flat in flats for name in flat):
            if len({repr(flat.get(name)) for flat in flats}) > 1:
                names[name] = None
    return list(names)


def varied_settings(every: list[Settings]) -> list[str]:
    """The settings that tell apart two runs of one environment, learner, bonus and mode."""
    by_name: dict[tuple[str, ...], list[Settings]] = {}
    for settings in every:
        by_name.setdefault(tuple(getattr(settings, name) for name in NAMES), []).append(settings)
    return distinguishing(by_name.values())


def summarise(runs: list[StoredRun], swept: Iterable[str] = ()) -> pd.DataFrame:
    varied = varied_settings([run.settings for run in runs])
    extra = [name for name in dict.fromkeys([*swept, *varied]) if name not in NAMES]
    frames = []
    for run in runs:
        for results in run.results(["scores"]):
            columns = {name: run.flat[name] for name in NAMES}
            columns |= {"seed": results.seeds, "steps": results.steps}
            columns |= dict.fromkeys(SCORES, float("nan")) | results.scores
            columns |= {name: run.flat.get(name) for name in extra} | {"run": run.folder.name}
            frames.append(pd.DataFrame(columns))
    if not frames:
        return pd.DataFrame(columns=[*NAMES, "seed", "steps", *SCORES, *extra, "run"])
    return pd.concat(frames, ignore_index=True)


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def escape(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip()[:1] in tuple("=+-@") else cell

    table = table.copy()
    for name in table.select_dtypes(exclude=["number", "bool"]):
        if any(escape(cell) is not cell for cell in table[name].unique()):
            table[name] = table[name].map(escape)
    with atomic(path) as file:
        table.rename(columns=escape).to_csv(file, index=False, lineterminator="\n")
