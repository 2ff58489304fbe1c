"""The run folder. docs/run-folder.md describes its format.

Every file is written atomically and results are only ever added, so a reader needs no lock and
an interruption at any moment leaves a folder that opens.
"""

import hashlib
import json
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from gymnasium import Space
from numpy.typing import NDArray
from pydantic import ValidationError

from outrider.core.errors import UsageError
from outrider.core.files import PARTIAL, atomic, write_text
from outrider.core.job import CHECKPOINT
from outrider.core.results import Results
from outrider.core.settings import LEARNERS, Settings
from outrider.envs.mdp import Picture
from outrider.study.config.resolve import Config
from outrider.study.storage import shards, stored_spaces
from outrider.study.storage.presentation import FORMAT, Manifest, Section

MANIFEST, SUMMARY, REPORT = "outrider.json", "summary.csv", "report.html"
# Shards with fewer seeds than this are merged once their configuration is done.
SMALL_SHARD = 256
# Every setting that may have been fitted to a budget.
SCHEDULES = {"eval_every", "warmup", "epsilon_steps", "rollout"}
MAX_STRETCH = 10
OUTDATED = "Earlier versions of your code"


@dataclass(frozen=True)
class StoredRun:
    """One configuration's folder."""

    folder: Path
    settings: Settings
    fitted: frozenset[str]
    space_records: list[dict[str, Any]]

    @property
    def spaces(self) -> list[Space]:
        """Of observations and of actions."""
        return [stored_spaces.rebuild(record) for record in self.space_records]

    def results(self, groups: Collection[str] = ()) -> list[Results]:
        """One `Results` for each budget, longest first. Each seed is in its longest only."""
        by_budget: dict[int, list[Results]] = {}
        taken = np.zeros(0, np.int64)
        for shard in sorted(self._shards(groups).values(), key=lambda s: (-s.steps, -len(s.seeds))):
            new = ~np.isin(shard.seeds, taken)
            if new.any():
                by_budget.setdefault(shard.steps, []).append(shards.only(shard, new))
                taken = np.append(taken, shard.seeds[new])
        return [shards.merge(parts) for parts in by_budget.values()]

    def missing(self, seeds: NDArray, steps: int) -> NDArray:
        """Those of `seeds` that have not yet run for `steps` steps."""
        done = [shard.seeds for shard in self._shards(()).values() if shard.steps >= steps]
        return np.setdiff1d(seeds, np.concatenate(done)) if done else seeds

    def checkpointed(self) -> list[int]:
        """The seeds that can go on from where they stopped."""
        names = (path.parent.name for path in self.folder.glob(f"seed-*/{CHECKPOINT}"))
        return [int(name[5:]) for name in names if name[5:].isdecimal()]

    def policy(self, seed: int | None) -> tuple[int, dict[str, NDArray]]:
        """One seed's longest budget and its exploiter there; by default the first seed's."""
        listed = self._shards(())
        seeds = np.unique(np.concatenate([np.zeros(0, int), *(s.seeds for s in listed.values())]))
        if not len(seeds):
            raise UsageError(f"No seed of {self.folder} has finished.")
        seed = seeds[0] if seed is None else seed
        if seed not in seeds:
            raise UsageError(
                f"There is no seed {seed}; the seeds go from {seeds[0]} to {seeds[-1]}."
            )
        path = max((p for p in listed if seed in listed[p].seeds), key=lambda p: listed[p].steps)
        shard = shards.read(path, ["policy"])
        row = shard.seeds.tolist().index(seed)
        return shard.steps, {name: array[row] for name, array in shard.policy.items()}

    def add(self, results: Results) -> Path:
        digest = hashlib.sha256(results.seeds.tobytes()).hexdigest()[:8]
        span = f"{results.seeds[0]}-{results.seeds[-1]}"
        path = self.folder / f"results-{results.steps}-steps-seeds-{span}-{digest}.npz"
        shards.write(path, results)
        return path

    def merge_small_shards(self, steps: int) -> None:
        small = {
            path: shard.seeds
            for path, shard in self._shards(()).items()
            if shard.steps == steps and len(shard.seeds) < SMALL_SHARD
        }
        # Largest first: after a crash in mid-merge, the merged shard already holds the others.
        parts, taken = [], np.zeros(0, np.int64)
        for path in sorted(small, key=lambda path: -len(small[path])) if len(small) > 1 else ():
            if (new := ~np.isin(small[path], taken)).any():
                parts.append(shards.only(shards.read(path, shards.GROUPS), new))
                taken = np.append(taken, small[path])
        if parts:
            for path in small.keys() - {self.add(shards.merge(parts))}:
                path.unlink()

    def picture(self) -> Picture | None:
        if not (self.folder / "picture.npz").exists():
            return None
        with shards.opened(self.folder / "picture.npz") as arrays:
            return Picture(arrays["walls"].shape[1:], **arrays)

    def _shards(self, groups: Collection[str]) -> dict[Path, Results]:
        try:
            return {p: shards.read(p, groups) for p in sorted(self.folder.glob("results-*.npz"))}
        except FileNotFoundError:
            return self._shards(groups)  # a running study has just merged them


class Store:
    def __init__(self, folder: Path):
        """Open an existing run folder."""
        self.folder = folder
        if not (folder / MANIFEST).is_file():
            raise UsageError(f"{folder} is not a run folder: it has no {MANIFEST}.")
        with _reading(folder / MANIFEST) as contents:
            if contents["format"] > FORMAT:
                raise UsageError(
                    f"{folder} has format {contents['format']}, and this Outrider reads up to "
                    f"{FORMAT}. Upgrade Outrider to open it."
                )
            self.manifest = Manifest.model_validate(contents)
        self.runs: dict[str, StoredRun] = {}
        self._alike: dict[str, list[StoredRun]] = {}
        for path in sorted(folder.glob("runs/*/settings.json")):
            with _reading(path) as contents:
                model = LEARNERS[contents["settings"]["learner"]]
                settings = model.model_validate(contents["settings"])
                self._index(
                    StoredRun(
                        path.parent, settings, frozenset(contents["fitted"]), contents["spaces"]
                    )
                )

    @classmethod
    @contextmanager
    def for_writing(cls, folder: Path) -> Iterator[Store]:
        """Open or create a run folder, which no other process may write to meanwhile."""
        if not (folder / MANIFEST).exists():
            for name in (SUMMARY, REPORT):
                if (folder / name).exists():
                    raise UsageError(f"{folder / name} is not Outrider's. Choose another folder.")
        lock = FileLock(folder / ".lock")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=0)
        except Timeout:
            raise UsageError(
                f"Another process is writing to {folder}. Wait for it to end."
            ) from None
        except OSError as error:
            raise UsageError(f"Cannot write to {folder}: {error.strerror}.") from None
        try:
            if not (folder / MANIFEST).exists():
                write_text(folder / MANIFEST, Manifest().model_dump_json())
            store = cls(folder)
            for leftover in folder.glob(f"runs/**/.*{PARTIAL}"):
                leftover.unlink()
            yield store
        finally:
            lock.release()

    def find(self, config: Config) -> StoredRun | None:
        """The stored run with these settings, apart from any that both fitted to their budgets.

        Schedules that were fitted to a far smaller budget would spoil this one, so such a run is
        not extended.
        """
        wanted = config.settings
        for run in sorted(self.alike(wanted), key=lambda run: run.settings != wanted):
            kept = {name: getattr(run.settings, name) for name in config.fitted & run.fitted}
            fits = all(getattr(wanted, name) <= MAX_STRETCH * value for name, value in kept.items())
            if fits and wanted.model_copy(update=kept).model_dump() == run.settings.model_dump():
                return run
        return None

    def alike(self, settings: Settings) -> list[StoredRun]:
        """The runs that differ from these settings in their schedules at most."""
        return self._alike.get(_unscheduled(settings), [])

    def add(self, config: Config) -> StoredRun:
        settings = config.settings.model_dump(mode="json")
        digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:12]
        spaces = list(
            map(stored_spaces.describe, (config.task.observation_space, config.task.action_space))
        )
        folder = self.folder / "runs" / f"{slug(config.settings)}-{digest}"
        run = StoredRun(folder, config.settings, config.fitted, spaces)
        if picture := config.task.picture:
            with atomic(run.folder / "picture.npz") as file:
                np.savez_compressed(
                    file, **{k: v for k, v in vars(picture).items() if k != "shape"}
                )
        record = {"settings": settings, "fitted": sorted(config.fitted), "spaces": spaces}
        write_text(run.folder / "settings.json", json.dumps(record, indent=1))
        self._index(run)
        return run

    def describe(self, title: str, description: str, sections: list[Section]) -> None:
        """Record a study's experiments. One with a known title keeps its earlier members too,
        but runs of the user's code from before an edit are set apart.
        """
        by_title = {section.title: section for section in self.manifest.sections}
        outdated = by_title.pop(OUTDATED, Section()).members
        for section in sections:
            listed = {member.run for member in section.members}
            earlier = [
                m for m in by_title.get(section.title, Section()).members if m.run not in listed
            ]
            current = dict(_own_code(self.runs[name].settings) for name in listed)
            edited = [m for m in earlier if self._is_outdated(m.run, current)]
            outdated = [m for m in outdated if m.run not in listed] + edited
            members = [m for m in earlier if not self._is_outdated(m.run, current)]
            members += section.members
            by_title[section.title] = section.model_copy(update={"members": members})
        if outdated:
            by_title[OUTDATED] = Section(title=OUTDATED, members=outdated)
        self.manifest = Manifest(
            title=title or self.manifest.title,
            description=description or self.manifest.description,
            sections=list(by_title.values()),
        )
        write_text(self.folder / MANIFEST, self.manifest.model_dump_json(indent=1))

    def _is_outdated(self, name: str, current: dict[tuple, str | None]) -> bool:
        """Whether the run's bonus and encoder now have other code under the same names."""
        if name not in self.runs:
            return False
        names, digest = _own_code(self.runs[name].settings)
        return digest is not None and current.get(names, digest) != digest

    def _index(self, run: StoredRun) -> None:
        self.runs[run.folder.name] = run
        self._alike.setdefault(_unscheduled(run.settings), []).append(run)


def slug(settings: Settings) -> str:
    """A readable name for a configuration, safe on every file system."""
    env = settings.env.rpartition("/")[2][:40]
    words = f"{env}-{settings.learner}-{settings.bonus[:30]}-{settings.mode}"
    return re.sub(r"[^a-z0-9]+", "-", words.lower()).strip("-")


def _own_code(settings: Settings) -> tuple[tuple, str | None]:
    return (settings.bonus, getattr(settings, "encoder", None)), settings.agent_code


def _unscheduled(settings: Settings) -> str:
    return json.dumps(settings.model_dump(mode="json", exclude=SCHEDULES), sort_keys=True)


@contextmanager
def _reading(path: Path) -> Iterator[Any]:
    try:
        yield json.loads(path.read_text(encoding="utf-8"))
    except UsageError:
        raise
    except (ValidationError, ValueError, KeyError, TypeError) as error:
        raise UsageError(
            f"{path} is damaged, or was written by a newer Outrider: {str(error)[:300]}"
        ) from error
