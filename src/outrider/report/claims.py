"""Checking a study's claims against its results."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from outrider.report.content import Chapter, Panel, Series
from outrider.study.statistics import ALPHA, Estimate, mean_band, mean_interval, welch
from outrider.study.storage.presentation import Claim

# A score "does not vary" if its means along a sweep lie within this share of the largest.
FLAT = 0.05


class Judgement(NamedTuple):
    text: str
    verdict: str
    evidence: str


def judge(chapter: Chapter) -> list[Judgement]:
    return [_judge(claim, chapter) for claim in chapter.section.claims]


def _judge(claim: Claim, chapter: Chapter) -> Judgement:
    cases: dict[str, list[str]] = {"Holds in": [], "Contradicted in": [], "Not settled in": []}
    for panel in chapter.panels:
        if panel.task in claim.tasks or not claim.tasks:
            signs = set(_signs(claim, panel))
            if -1 in signs:
                cases["Contradicted in"].append(panel.task)
            else:
                cases["Holds in" if signs == {1} else "Not settled in"].append(panel.task)
    holds, contradicted, unsettled = map(bool, cases.values())
    if holds:
        verdict = "Holds in part" if contradicted or unsettled else "Holds"
    else:
        verdict = "Does not hold" if contradicted else "Not settled"
    evidence = " ".join(
        f"{heading} {', '.join(tasks)}." for heading, tasks in cases.items() if tasks
    )
    return Judgement(claim.text, verdict, evidence)


def _signs(claim: Claim, panel: Panel) -> Iterator[int]:
    """1 for each comparison whose interval supports the claim, -1 for one against, else 0."""

    def sample(series: Series) -> NDArray:
        return _sample(series, claim.measure or panel.measure, claim.steps)

    def line(agent: str) -> list[Series]:
        return [
            series
            for series in panel.series
            if series.agent == agent
            and (not claim.at or panel.position(series) in claim.at or panel.is_baseline(series))
        ]

    for agent in claim.agents:
        if not (own := [*map(sample, line(agent))]):
            yield 0
        for rival in claim.above:
            pairs = _pairs(panel, line(agent), line(rival))
            yield from [_sign(welch(sample(one), sample(other))) for one, other in pairs] or [0]
        for mean, margin in map(mean_interval, own):
            if claim.at_least is not None:
                yield _sign(Estimate(mean - claim.at_least, margin))
            if claim.at_most is not None:
                yield _sign(Estimate(claim.at_most - mean, margin))
        if claim.varies is not None and len(own) > 1:
            yield _variation(own) * (1 if claim.varies else -1)


def _pairs(panel: Panel, first: list[Series], second: list[Series]) -> list[tuple[Series, Series]]:
    """Two agents' series that ran under the same swept value."""
    if panel.axis is None:
        return list(zip(first, second, strict=False))
    return [
        pair
        for pair in itertools.product(first, second)
        if panel.position(pair[0]) == panel.position(pair[1]) or any(map(panel.is_baseline, pair))
    ]


def _sign(estimate: Estimate) -> int:
    return int(np.sign(estimate.mean)) if abs(estimate.mean) > estimate.margin else 0


def _variation(samples: list[NDArray]) -> int:
    means = np.array([sample.mean() for sample in samples])
    if min(map(len, samples)) > 1 and np.ptp(means) <= FLAT * np.abs(means).max():
        return -1
    alpha = ALPHA / math.comb(len(samples), 2)
    return int(any(_sign(welch(*pair, alpha)) for pair in itertools.combinations(samples, 2)))


def _sample(series: Series, measure: str, steps: tuple[int, int] | None) -> NDArray:
    if steps is None:
        return series.scores(measure)
    results = series.curves_by_seed()
    window = (results.curve_steps > steps[0]) & (results.curve_steps <= steps[1])
    if measure not in results.curves or not window.any():
        return np.full(len(results.seeds), np.nan)
    return mean_band(results.curves[measure][:, window].T)[0]
