"""summary.csv: a row for each configuration and seed."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from outrider.core.files import atomic
from outrider.core.settings import Settings
from outrider.study.storage.store import StoredRun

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
)


def flat_settings(settings: Settings) -> dict[str, Any]:
    """Settings as users spell them: `env.size` for an argument, `bonus_lr` for a bonus option."""
    flat = settings.model_dump(mode="json")
    flat |= {f"env.{name}": value for name, value in flat.pop("env_args").items()}
    flat |= {f"bonus_{name}": value for name, value in flat.pop("bonus_options", {}).items()}
    if flat["maze"]:
        flat["maze"] = hashlib.sha256(flat["maze"].encode()).hexdigest()[:8]
    return {k: json.dumps(v) if isinstance(v, list | dict) else v for k, v in flat.items()}


def distinguishing(groups: Iterable[list[Settings]]) -> list[str]:
    """The settings whose values differ within any one group."""
    names: dict[str, None] = {}
    for group in groups:
        flats = [flat_settings(settings) for settings in group]
        for name in dict.fromkeys(name for flat in flats for name in flat):
            if len({repr(flat.get(name)) for flat in flats}) > 1:
                names[name] = None
    return list(names)


def telling_settings(every: list[Settings]) -> list[str]:
    """The settings that tell apart two runs of one environment, learner, bonus and mode."""
    by_name: dict[tuple[str, ...], list[Settings]] = {}
    for settings in every:
        by_name.setdefault(tuple(getattr(settings, name) for name in NAMES), []).append(settings)
    return distinguishing(by_name.values())


def summarise(runs: list[StoredRun], swept: Iterable[str] = ()) -> pd.DataFrame:
    telling = telling_settings([run.settings for run in runs])
    extra = [name for name in dict.fromkeys([*swept, *telling]) if name not in NAMES]
    frames = []
    for run in runs:
        flat = flat_settings(run.settings)
        for results in run.results(["scores"]):
            columns = {name: flat[name] for name in NAMES}
            columns |= {"seed": results.seeds, "steps": results.steps}
            columns |= dict.fromkeys(SCORES, float("nan")) | results.scores
            columns |= {name: flat.get(name) for name in extra} | {"run": run.folder.name}
            frames.append(pd.DataFrame(columns))
    if not frames:
        return pd.DataFrame(columns=[*NAMES, "seed", "steps", *SCORES, *extra, "run"])
    return pd.concat(frames, ignore_index=True)


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip()[:1] in tuple("=+-@") else cell

    table = table.copy()
    for name in table.select_dtypes(exclude=["number", "bool"]):
        if any(inert(cell) is not cell for cell in table[name].unique()):
            table[name] = table[name].map(inert)
    with atomic(path) as file:
        table.rename(columns=inert).to_csv(file, index=False, lineterminator="\n")
