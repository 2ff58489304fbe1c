"""One configuration's folder: its record, its results and its picture."""

import hashlib
import itertools
import json
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space
from numpy.typing import NDArray

from outrider.agents.settings import DeepSettings
from outrider.core.errors import UsageError
from outrider.core.files import atomic, write_text
from outrider.core.results import BEST, Results
from outrider.envs.finite.mdp import MAX_ARROW_SIDE, Picture
from outrider.run import shards
from outrider.run.job import CHECKPOINT, LATEST
from outrider.run.progress import Goal
from outrider.run.settings import Settings
from outrider.study.config.catalogue import LEARNERS
from outrider.study.config.resolve import Asked, Config
from outrider.study.storage import stored_spaces

RECORD, PICTURE = "settings.json", "picture.npz"
# Shards with fewer seeds than this are merged once their configuration is done.
SMALL_SHARD = 256
# Every setting that may have been fitted to a budget.
SCHEDULES = {"eval_every", "warmup", "epsilon_steps", "rollout"}
MAX_STRETCH = 10
# The settings that hold digests of the user's own code, and the code that each one covers.
DIGESTS = {"env_code": "environment", "agent_code": "learner, bonus or encoder"}


def flat_settings(settings: Settings) -> dict[str, Any]:
    """Settings as users spell them: `env.size` for an argument, `bonus_lr` for a bonus option."""
    flat = settings.model_dump(mode="json")
    flat |= {f"env.{name}": value for name, value in flat.pop("env_args").items()}
    flat |= {f"bonus_{name}": value for name, value in flat.pop("bonus_options", {}).items()}
    if flat["maze"]:
        flat["maze"] = hashlib.sha256(flat["maze"].encode()).hexdigest()[:8]
    return {k: json.dumps(v) if isinstance(v, list | dict) else v for k, v in flat.items()}


class OwnLearnerSettings(DeepSettings, extra="allow"):
    """Stands in for those of a user's learner, since opening a run never imports its class."""


@dataclass(frozen=True)
class StoredRun:
    """One configuration's folder."""

    folder: Path
    settings: Settings
    fitted: frozenset[str]
    space_records: list[dict[str, Any]]
    asked: tuple[Asked, ...]
    """What each command that this run answers chose. Records up to release 0.3.0 have none."""
    first_steps: int | None
    """The budget that its schedules were fitted to. Those records lack this too."""

    @classmethod
    def from_record(cls, folder: Path, record: dict[str, Any]) -> StoredRun:
        if record.get("run", folder.name) != folder.name:
            raise shards.misplaced(folder / RECORD, record["run"])
        learner = record["settings"]["learner"]
        model = OwnLearnerSettings if ":" in learner else LEARNERS[learner]
        settings = model.model_validate(record["settings"])
        asked = tuple(Asked(a["preset"], frozenset(a["given"])) for a in record.get("asked", ()))
        steps = int(record["steps"]) if record.get("steps") else None
        return cls(folder, settings, frozenset(record["fitted"]), record["spaces"], asked, steps)

    def write_record(self) -> None:
        record = {
            "run": self.folder.name,
            "settings": self.settings.model_dump(mode="json"),
            "asked": [{"preset": a.preset, "given": sorted(a.given)} for a in self.asked],
            "fitted": sorted(self.fitted),
            "steps": self.first_steps,
            "spaces": self.space_records,
        }
        write_text(self.folder / RECORD, json.dumps(record, indent=1))

    @cached_property
    def flat(self) -> dict[str, Any]:
        return flat_settings(self.settings)

    def settings_for(self, config: Config) -> Settings:
        """The stored values, in the class that the configuration's learner declares."""
        return type(config.settings).model_validate(self.settings.model_dump())

    def suits_budget(self, config: Config) -> bool:
        """Schedules that were fitted to a far smaller budget would spoil a run of this one."""
        stretched = any(
            getattr(config.settings, name) > MAX_STRETCH * getattr(self.settings, name)
            for name in config.fitted & self.fitted
        )
        if not stretched:
            return True
        # If the budget has hardly grown, it is the defaults that have.
        first = self.first_steps or min((part.steps for part in self.results()), default=0)
        return config.steps < MAX_STRETCH * first

    @property
    def spaces(self) -> list[Space]:
        """Of observations and of actions."""
        return [stored_spaces.rebuild(record) for record in self.space_records]

    def results(self, groups: Collection[str] = ()) -> list[Results]:
        """One `Results` for each budget, longest first. Each seed is in its longest only."""
        parts = shards.without_repeats(self._shards(groups).values())
        by_budget = itertools.groupby(parts, key=lambda part: part.steps)
        return [shards.merge(list(alike)) for _, alike in by_budget]

    def unfinished(self, groups: Collection[str] = ()) -> dict[Path, Results]:
        """What each seed has done so far, if it has got further than its results."""
        found, finished = {}, self._shards(()).values()
        for path in sorted(self.folder.glob(f"seed-*/{LATEST}")):
            with suppress(FileNotFoundError):  # it has just finished
                latest = shards.read(path, self.folder.name, groups)
                if not any(
                    latest.seeds[0] in s.seeds and s.steps >= latest.steps for s in finished
                ):
                    found[path] = latest
        return found

    def furthest(self) -> int:
        """The most steps that any seed is known to have taken."""
        parts = self._shards(()) | self.unfinished()
        return max((part.steps for part in parts.values()), default=0)

    def missing(self, seeds: NDArray, steps: int, goal: Goal | None = None) -> NDArray:
        """Those of `seeds` that have neither run for `steps` steps nor met the goal."""
        done = [np.zeros(0, int)]
        for part in self.results(["scores"] if goal else ()):
            if part.steps >= steps:
                done.append(part.seeds)
            elif goal:
                done.append(part.seeds[goal.is_met_by(part)])
        return np.setdiff1d(seeds, np.concatenate(done))

    def checkpointed(self) -> list[int]:
        """The seeds that can go on from where they stopped."""
        names = (path.parent.name for path in self.folder.glob(f"seed-*/{CHECKPOINT}"))
        return [int(name[5:]) for name in names if name[5:].isdecimal()]

    def policy(self, seed: int | None, best: bool = False) -> tuple[int, dict[str, NDArray]]:
        """One seed's longest budget and its last or best policy; by default the first seed's."""
        listed = self._shards(()) | self.unfinished()
        seeds = np.unique(np.concatenate([np.zeros(0, int), *(s.seeds for s in listed.values())]))
        if not len(seeds):
            raise UsageError(f"No seed of {self.folder} has stored a policy yet.")
        seed = seeds[0] if seed is None else seed
        if seed not in seeds:
            raise UsageError(
                f"There is no seed {seed}; the seeds go from {seeds[0]} to {seeds[-1]}."
            )
        path = max((p for p in listed if seed in listed[p].seeds), key=lambda p: listed[p].steps)
        try:
            shard = shards.read(path, self.folder.name, ["policy"])
        except FileNotFoundError:
            return self.policy(seed, best)  # the seed has just finished
        row = shard.seeds.tolist().index(seed)
        names = [name for name in shard.policy if not name.startswith(BEST)]
        if best and len(names) == len(shard.policy):
            raise UsageError(
                f"{self.folder} was stored by a release that kept only the last policy."
            )
        prefix = BEST if best else ""
        return shard.steps, {name: shard.policy[prefix + name][row] for name in names}

    def add(self, results: Results) -> Path:
        digest = hashlib.sha256(results.seeds.tobytes()).hexdigest()[:8]
        span = f"{results.seeds[0]}-{results.seeds[-1]}"
        path = self.folder / f"results-{results.steps}-steps-seeds-{span}-{digest}.npz"
        shards.write(path, results, self.folder.name)
        if len(results.seeds) == 1:
            folder = self.folder / f"seed-{results.seeds[0]}"
            (folder / LATEST).unlink(missing_ok=True)
            with suppress(OSError):  # unless it has a checkpoint
                folder.rmdir()
        return path

    def merge_small_shards(self, steps: int) -> None:
        small = {
            path
            for path, shard in self._shards(()).items()
            if shard.steps == steps and len(shard.seeds) < SMALL_SHARD
        }
        if len(small) > 1:
            # After a crash in mid-merge, the merged shard repeats the seeds of the others.
            parts = shards.without_repeats(
                shards.read(path, self.folder.name, shards.GROUPS) for path in sorted(small)
            )
            for path in small - {self.add(shards.merge(list(parts)))}:
                path.unlink()

    def picture(self) -> Picture | None:
        if not (self.folder / PICTURE).exists():
            return None
        with shards.opened(self.folder / PICTURE, "the run's command will draw it again") as arrays:
            return Picture(arrays["walls"].shape[1:], **arrays)

    def write_picture(self, picture: Picture) -> None:
        if max(picture.shape) > MAX_ARROW_SIDE:
            picture = replace(picture, arrows=picture.arrows[:0], moves=picture.moves[:0])
        with atomic(self.folder / PICTURE) as file:
            np.savez_compressed(file, **{k: v for k, v in vars(picture).items() if k != "shape"})

    def _shards(self, groups: Collection[str]) -> dict[Path, Results]:
        try:
            paths = sorted(self.folder.glob("results-*.npz"))
            return {path: shards.read(path, self.folder.name, groups) for path in paths}
        except FileNotFoundError:
            return self._shards(groups)  # a running study has just merged them
