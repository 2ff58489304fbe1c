"""The fully compiled loop: act, step, learn and evaluate, for many seeds, without the GIL.

`learner` is a module with `create`, `restrict`, `act`, `learn`, `greedy`, `appraise`, `is_full`,
`grown` and `memory`. Numba resolves it while compiling, so the loop is written once and costs no
dispatch.
"""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from outrider.core import tally as tallies
from outrider.core.jit import entry, inlined, outlined
from outrider.core.results import Schedule
from outrider.core.seeding import Stream
from outrider.run.job import STEPS_DONE, STOP
from outrider.tabular import fixed
from outrider.tabular import world as worlds
from outrider.tabular.records import Records, record_end, record_frame, record_policy

ENVIRONMENT, LEARNER, EVALUATION = map(int, (Stream.ENVIRONMENT, Stream.LEARNER, Stream.EVALUATION))

CURSOR = np.dtype(
    [
        ("state", "u4"),
        ("phase", "u4"),
        ("point", "i8"),
        ("frame", "i8"),
        ("next_evaluation", "i8"),
        ("bonus", "f8"),  # summed since the last point
        ("best", "f8"),  # the highest return of an evaluation
        ("has_fallen", "?"),  # whether the latest was lower
    ]
)


class Setup(NamedTuple):
    """What all the seeds of a job share."""

    world: worlds.World
    schedule: Schedule
    records: Records
    signals: NDArray
    gamma: float
    horizon: int
    eval_episodes: int
    final_episodes: int


class Run(NamedTuple):
    row: int
    cursor: NDArray  # [1] of CURSOR
    generator: NDArray
    tally: tallies.Tally
    examiner: worlds.Examiner


@inlined
def _interact(learner: ModuleType, agent: Any, world: worlds.World, run: Run, until: int) -> bool:
    """Train up to step `until`. False if the agent ran out of room first."""
    cursor, tally = run.cursor[0], run.tally
    for step in range(tally.totals[0]["steps"], until):
        if learner.is_full(agent):
            return False
        while step >= world.changes[cursor["phase"]]:
            cursor["phase"] += 1
        state = cursor["state"]
        action: Any = np.uint32(learner.act(agent, state))  # unsigned: no wraparound check
        outcome = worlds.step(world, cursor["phase"], state, action, run.generator)
        reward, successor, ended = outcome["reward"], outcome["successor"], outcome["ends"] != 0
        cut = tally.running[0]["length"] + 1 == world.limit
        cursor["bonus"] += learner.learn(agent, state, action, reward, successor, ended, cut)
        tallies.count_move(tally, 0, state, action, successor)
        tallies.count_reward(tally, 0, reward, ended or cut)
        cursor["state"] = worlds.first_state(world, run.generator) if ended or cut else successor
    return True


@outlined
def _record_best(setup: Setup, run: Run, final_return: float) -> None:
    """The highest of many noisy scores flatters, so the best policy is measured afresh."""
    records, cursor, best = setup.records, run.cursor[0], setup.records.best_actions[run.row]
    if cursor["has_fallen"]:
        records.best_returns[run.row] = worlds.evaluate(
            fixed, best, setup.world, cursor["phase"], run.examiner, setup.final_episodes
        )[0]
    else:
        record_policy(fixed, records.actions[run.row], best)
        records.best_returns[run.row] = final_return


@inlined
def _advance(learner: ModuleType, agent: Any, setup: Setup, run: Run) -> bool:
    """Train and measure up to the next point of the curves. False if the agent needs room."""
    cursor, totals, schedule = run.cursor[0], run.tally.totals[0], setup.schedule
    world, records = setup.world, setup.records
    point, evaluation = cursor["point"], (0.0, 0.0, 0.0)
    while totals["steps"] < schedule.curve_steps[point]:
        until = min(cursor["next_evaluation"], schedule.curve_steps[point])
        if not _interact(learner, agent, world, run, until):
            return False
        if until == cursor["next_evaluation"]:
            evaluation = worlds.evaluate(
                learner, agent, world, cursor["phase"], run.examiner, setup.eval_episodes
            )
            totals["aulc"] += evaluation[1]
            if evaluation[0] > cursor["best"] or until == schedule.eval_every:
                cursor["best"] = evaluation[0]
                record_policy(learner, agent, records.best_actions[run.row])
            cursor["has_fallen"] = evaluation[0] < cursor["best"]
            cursor["next_evaluation"] += schedule.eval_every
    if point + 1 == len(schedule.curve_steps):
        evaluation = worlds.evaluate(
            learner, agent, world, cursor["phase"], run.examiner, setup.final_episodes
        )
        record_end(learner, agent, run.tally, records, run.row)
        _record_best(setup, run, evaluation[0])

    elapsed = totals["steps"] - (schedule.curve_steps[point - 1] if point else 0)
    row = records.snapshots[run.row, point]
    tallies.snapshot(run.tally, evaluation, cursor["bonus"] / elapsed, row)
    if totals["steps"] == schedule.map_steps[cursor["frame"]]:
        record_frame(learner, agent, run.tally, records, cursor["frame"])
        cursor["frame"] += 1
    cursor["point"], cursor["bonus"] = point + 1, 0.0
    setup.signals[STEPS_DONE] += elapsed
    return True


@outlined
def _finish(learner: ModuleType, agent: Any, setup: Setup, run: Run) -> bool:
    """Train to the end, or until told to stop. False if the agent needs room first."""
    while run.cursor[0]["point"] < len(setup.schedule.curve_steps) and not setup.signals[STOP]:
        if not _advance(learner, agent, setup, run):
            return False
    return True


@register_jitable
def _train(learner: ModuleType, rules: Any, setup: Setup, keys: NDArray) -> None:
    world = setup.world
    _, n_states, n_actions, _ = world.outcomes.shape
    for row in range(len(keys)):
        agent = learner.create(rules, n_states, n_actions, keys[row, LEARNER])
        run = Run(
            row,
            np.zeros(1, CURSOR),
            np.zeros(1, np.uint64),
            tallies.new_tally(1, n_states, n_actions),
            worlds.new_examiner(world, setup.gamma, setup.horizon, keys[row, EVALUATION]),
        )
        run.generator[0] = keys[row, ENVIRONMENT]
        run.cursor[0]["state"] = worlds.first_state(world, run.generator)
        run.cursor[0]["next_evaluation"] = setup.schedule.eval_every
        while not _finish(learner, agent, setup, run):
            agent = learner.grown(agent)


class Kernels(NamedTuple):
    """A learner's compiled functions that Python calls. Each compiles on first use."""

    learner: ModuleType
    train: Callable[..., None]
    restrict: Callable[..., None]
    act: Callable[..., int]
    step: Callable[..., tuple[int, float, bool]]
    greedy: Callable[..., int]
    finish: Callable[..., None]


@functools.cache
def kernels_for(learner: ModuleType) -> Kernels:
    def train(rules: Any, setup: Setup, keys: NDArray) -> None:
        _train(learner, rules, setup, keys)

    def restrict(agent: Any, state: int, mask: NDArray) -> None:
        learner.restrict(agent, np.uint32(state), mask)

    def act(agent: Any, state: int) -> int:
        return learner.act(agent, np.uint32(state))

    def step(
        agent: Any,
        tally: tallies.Tally,
        move: tuple[int, int, int],
        counted: tuple[int, int, int],
        rewards: tuple[float, float],
        ended: bool,
        cut: bool,
        flag: int,
        next_state: int,
        next_mask: NDArray,
    ) -> tuple[int, float, bool]:
        """Learn, tally and act in one call. `rewards` are the task's own and the learner's, and a
        `next_state` of −1 abandons the episode. Returns the action, the bonus, and `is_full`.
        """
        state, action, successor = np.uint32(move[0]), np.uint32(move[1]), np.uint32(move[2])
        abandoned = next_state < 0
        bonus = learner.learn(agent, state, action, rewards[1], successor, ended, cut or abandoned)
        if tally.tried.size:
            tallies.count_move(tally, 0, *counted)
        tallies.count_reward(tally, 0, rewards[0], ended or cut)
        tallies.count_success(tally, flag)
        if len(next_mask) and not abandoned:
            learner.restrict(agent, np.uint32(next_state), next_mask)
        next_action = 0 if abandoned else learner.act(agent, np.uint32(next_state))
        return next_action, bonus, learner.is_full(agent)

    def greedy(agent: Any, state: int) -> int:
        return learner.greedy(agent, state)

    def finish(agent: Any, tally: tallies.Tally, records: Records, row: int) -> None:
        record_end(learner, agent, tally, records, row)

    functions: list[Any] = [train, restrict, act, step, greedy, finish]
    return Kernels(learner, *(entry(function, learner.__name__) for function in functions))
