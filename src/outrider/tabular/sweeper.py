"""Prioritised sweeping of one table, with a bounded number of backups at a time.

Q is kept in step with the *published* value of each successor. A state whose best Q differs from
its published value waits in a queue; publishing it backs up every pair that leads to it. Both
the queue and a half-finished publication carry over to the next step.

There are two kinds of table. One holds expected discounted reward. The other holds routes:
Q(s, a) is the greater of the pair's own appeal and the best appeal it leads to, less the cost of
getting there.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from outrider.core.jit import entry, inlined, outlined
from outrider.tabular import bonuses, queue, tables
from outrider.tabular.model import NO_OUTCOME, Model

# Row 0 stands for the end of an episode.
END = 0
# What one step of travel costs, in steps of staleness.
TRAVEL_COST = 32.0
# What a route loses, in steps, when an unlucky outcome ends the episode.
RESTART_STEPS = 20

# For each outcome: the pair that had it, and the next outcome with the same successor.
LINK = np.dtype([("state", "u4"), ("action", "u4"), ("next", "u4")])


class Knowledge(NamedTuple):
    model: Model
    bonus: bonuses.Bonus
    links: NDArray  # [outcomes] of LINK
    first_link: NDArray  # [states]: the first outcome that leads here
    appeal: NDArray  # [states, actions]: what trying the pair is worth to a route; -∞ if illegal


class Objective(NamedTuple):
    routes: bool
    extrinsic_weight: float
    intrinsic_weight: float
    gamma: float


class Table(NamedTuple):
    objective: Objective
    q: NDArray
    published: NDArray
    backlog: queue.Queue
    unfinished: NDArray  # [1]: the next link of the publication under way


@entry
def new_table(objective: Objective, rows: int, n_actions: int) -> Table:
    q, published = tables.new_table(rows, n_actions), np.zeros(rows)
    published[END] = -np.inf if objective.routes else 0.0
    return Table(objective, q, published, queue.new_queue(rows), np.zeros(1, np.uint32))


@entry
def enlarged_table(table: Table, rows: int) -> Table:
    q, published = tables.enlarged(table.q, rows), tables.enlarged(table.published, rows)
    q[len(table.q) :] = -np.inf
    backlog = queue.enlarged_queue(table.backlog, rows)
    return Table(table.objective, q, published, backlog, table.unfinished)


@inlined
def _expected_reward(table: Table, known: Knowledge, state: int, action: int, step: int) -> float:
    objective, pair = table.objective, known.model.pairs[state, action]
    reward = objective.extrinsic_weight * pair["reward"]
    if objective.intrinsic_weight:
        bonus = bonuses.value(known.bonus, known.model, state, action, step)
        reward += objective.intrinsic_weight * bonus
    if pair["tries"] == 0:
        # With a bonus, an untried pair is a self-loop, as in Dyna-Q+. Without, it is not chosen.
        return reward / (1 - objective.gamma) if objective.intrinsic_weight else -np.inf
    onward, stays, index = 0.0, 0.0, pair["first_outcome"]
    while index != NO_OUTCOME:
        outcome = known.model.outcomes[index]
        if outcome["successor"] == state:
            stays = outcome["count"]
        else:
            onward += outcome["count"] * table.published[outcome["successor"]]
        index = outcome["next"]
    # Solved for the chance of staying put, which would otherwise take 1/(1 − γ) backups.
    return (pair["tries"] * reward + objective.gamma * onward) / (
        pair["tries"] - objective.gamma * stays
    )


@inlined
def best_route(table: Table, known: Knowledge, state: int, action: int) -> tuple[float, int]:
    """A pair's Q, and the successor that its route goes on from; END if it stops here."""
    pair = known.model.pairs[state, action]
    best = known.appeal[state, action]
    via = np.uint32(END)
    index = pair["first_outcome"]
    endings = 0
    while pair["outcomes"] > 1 and index != NO_OUTCOME:
        outcome = known.model.outcomes[index]
        endings += outcome["count"] * (outcome["successor"] == END)
        index = outcome["next"]
    index = pair["first_outcome"]
    while index != NO_OUTCOME:
        outcome = known.model.outcomes[index]
        if outcome["count"] and outcome["successor"] != state:
            steps = 1.0
            if pair["outcomes"] > 1:
                # In whole steps, so that a small change in a probability does not start a sweep.
                steps = np.rint((pair["tries"] + RESTART_STEPS * endings) / outcome["count"])
            value = table.published[outcome["successor"]] - TRAVEL_COST * steps
            if value > best:
                best, via = value, outcome["successor"]
        index = outcome["next"]
    return best, via  # type: ignore[return-value]


@inlined
def _best(table: Table, state: int) -> float:
    best = tables.best_value(table.q, state)
    return best if best > -np.inf else 0.0  # nothing has been tried here


@inlined
def _requeue(table: Table, state: int) -> None:
    best, published = _best(table, state), table.published[state]
    if table.objective.routes:
        priority, settled = max(best, published), best == published
    else:
        # The best action can lead by as little as (1 − γ)·V, and errors add up 1/(1 − γ) times.
        tolerance = max(1e-3 * (1 - table.objective.gamma) ** 2, 1e-14)
        priority = abs(best - published)
        settled = priority <= tolerance * abs(best)
    if settled:
        queue.remove(table.backlog, state)
    else:
        queue.put(table.backlog, state, priority)


@inlined
def _back_up(table: Table, known: Knowledge, state: int, action: int, step: int) -> None:
    if known.appeal[state, action] == -np.inf:
        value = -np.inf
    elif table.objective.routes:
        value = best_route(table, known, state, action)[0]
    else:
        value = _expected_reward(table, known, state, action, step)
    if value != table.q[state, action]:
        table.q[state, action] = value
        _requeue(table, state)


@outlined
def back_up(table: Table, known: Knowledge, state: int, action: int, step: int) -> None:
    _back_up(table, known, state, action, step)


@outlined
def add_state(table: Table, known: Knowledge, state: int, step: int) -> None:
    """Value a state that nothing is yet known to lead to."""
    table.q[state, 0] = -np.inf
    for action in range(known.appeal.shape[1]):
        back_up(table, known, state, np.uint32(action), step)  # type: ignore[arg-type]
    table.published[state] = _best(table, state)
    queue.remove(table.backlog, state)


@outlined
def sweep(table: Table, known: Knowledge, budget: int, step: int) -> int:
    """Work off the backlog with at most `budget` backups, and return how many were made."""
    index, backups = table.unfinished[0], 0
    while backups < budget:
        if index != NO_OUTCOME:
            link = known.links[index]
            _back_up(table, known, link["state"], link["action"], step)
            index, backups = link["next"], backups + 1
        elif queue.size(table.backlog):
            state = queue.top(table.backlog)
            best = _best(table, state)
            # A route that got worse is first withdrawn altogether (as in Lifelong Planning A*).
            # Otherwise neighbours keep quoting it to each other, and count down step by step.
            withdrawn = table.objective.routes and best < table.published[state]
            table.published[state] = -np.inf if withdrawn else best
            _requeue(table, state)
            index = known.first_link[state]
        else:
            break
    table.unfinished[0] = index
    return backups
