"""`Results` as a file of named arrays, which holds no pickled objects."""

import functools
import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from outrider.core.archives import check_archive
from outrider.core.errors import UsageError
from outrider.core.files import atomic
from outrider.core.results import Results

GROUPS = ("scores", "curves", "maps", "policy")
PER_SEED = ("scores", "curves", "policy")
# Compressing takes time, and is worth it only for heatmaps of more bytes than this.
LARGE_MAPS = 2**22


def write(path: Path, results: Results, run: str) -> None:
    arrays: dict[str, Any] = {
        "seeds": results.seeds,
        "curve_steps": results.curve_steps,
        "map_steps": results.map_steps,
        "about": json.dumps({"run": run, "notes": results.notes, "versions": results.versions}),
    }
    for group in GROUPS:
        arrays |= {f"{group}/{name}": array for name, array in getattr(results, group).items()}
    with atomic(path) as file:
        is_large = sum(maps.nbytes for maps in results.maps.values()) > LARGE_MAPS
        (np.savez_compressed if is_large else np.savez)(file, **arrays)


@contextmanager
def opened(path: Path, once_deleted: str) -> Iterator[Any]:
    """The arrays of a file that is whole. `once_deleted` says how a damaged one is replaced."""
    try:
        check_archive(path)
        with np.load(path, allow_pickle=False) as arrays:
            yield arrays
    except UsageError:
        raise
    except (ValueError, LookupError, EOFError, TypeError) as error:
        raise UsageError(f"{path} is damaged ({error}). Delete it, and {once_deleted}.") from error


def misplaced(path: Path, owner: str) -> UsageError:
    return UsageError(f"{path} belongs to another run, {owner}. Move it back to that folder.")


def read(path: Path, run: str, groups: Collection[str] = ()) -> Results:
    """A shard's seeds and schedule, and the named groups of arrays."""
    with opened(path, "its seeds will be run again") as arrays:
        curve_steps, about = arrays["curve_steps"], json.loads(str(arrays["about"]))
        if "run" in about and about["run"] != run:
            raise misplaced(path, about["run"])
        results = Results(
            arrays["seeds"], int(curve_steps[-1]), {}, curve_steps, {}, arrays["map_steps"]
        )
        results.notes, results.versions = about["notes"], about["versions"]
        for key in arrays:
            group, _, name = key.partition("/")
            if group in groups:
                getattr(results, group)[name] = arrays[key]
    return results


def without_repeats(parts: Iterable[Results]) -> Iterator[Results]:
    """Longest budget first. Each seed stays only in its longest, and there in the largest part."""
    taken = np.zeros(0, np.int64)
    for part in sorted(parts, key=lambda part: (-part.steps, -len(part.seeds))):
        if (new := ~np.isin(part.seeds, taken)).any():
            yield part if new.all() else _select(part, new)
            taken = np.append(taken, part.seeds[new])


def _select(results: Results, rows: NDArray) -> Results:
    """Some of the seeds. Maps are means, and stay as they are."""
    groups: dict[str, Any] = {
        group: {name: array[rows] for name, array in getattr(results, group).items()}
        for group in PER_SEED
    }
    return replace(results, seeds=results.seeds[rows], **groups)


def merge(parts: list[Results]) -> Results:
    """Results with one budget and different seeds as one, in order of seed."""
    if len(parts) == 1:
        return parts[0]
    parts = sorted(parts, key=lambda part: part.seeds[0])
    seeds = np.concatenate([part.seeds for part in parts])

    def shared(group: str) -> list[str]:
        names = getattr(parts[0], group)
        return [name for name in names if all(name in getattr(part, group) for part in parts)]

    groups: dict[str, Any] = {
        group: {n: np.concatenate([getattr(p, group)[n] for p in parts]) for n in shared(group)}
        for group in PER_SEED
    }
    # A score that only some seeds have, such as one room's, is NaN for the rest.
    for name in dict.fromkeys(
        n for part in parts for n in part.scores if n not in groups["scores"]
    ):
        each = [part.scores.get(name, np.full(len(part.seeds), np.nan)) for part in parts]
        groups["scores"][name] = np.concatenate(each)
    weights = [len(part.seeds) / len(seeds) for part in parts]
    # Stored files need not all have the same frames.
    frames = functools.reduce(np.intersect1d, (part.map_steps for part in parts))
    groups["maps"] = {
        name: sum(
            part.maps[name][np.isin(part.map_steps, frames)] * weight
            for part, weight in zip(parts, weights, strict=True)
        )
        for name in shared("maps")
    }
    merged = replace(
        parts[0],
        seeds=seeds,
        map_steps=frames,
        notes=list(dict.fromkeys(note for part in parts for note in part.notes)),
        versions=sorted({version for part in parts for version in part.versions}),
        **groups,
    )
    return merged if (np.diff(seeds) > 0).all() else _select(merged, seeds.argsort())
