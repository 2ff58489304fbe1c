"""The `sweep` learner: a model that notices change, and prioritised sweeping of both tables.

With the recency bonus in a decoupled mode, the explorer has no κ. It plans a route to the nearest
untried pair and, when none is left, to the stalest. With any other bonus or mode its tables learn
λ·r_e + β·r_i, as Dyna's do.

States get rows in the order they are met, so memory follows what has been seen.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from outrider.core.formulas import bonus_terms
from outrider.core.jit import entry, inlined, outlined
from outrider.tabular import behaviour, bonuses, changes, model, sweeper, tables
from outrider.tabular.settings import SweepSettings
from outrider.tabular.sweeper import END, Objective
from outrider.tabular.tables import enlarged

# The appeal of an untried or doubtful pair; a tried one's is minus the step when that was.
UNTRIED = 2.0**40
# Failed journeys to one target before others go first, where luck may have been the cause.
PATIENCE = 16
# No route is longer than the number of states; a journey this many times longer has failed.
DETOUR = 2
FIRST_ROWS = 64

STATUS = np.dtype(
    [
        ("rows", "i8"),  # in use
        ("first_row", "u4"),  # of this episode
        ("arrived", "u4"),  # whether this episode has reached the end of any route
        ("travelled", "i8"),  # steps since a route's end was reached
        ("failures", "i8"),  # journeys since then
        ("refreshed", "i8"),  # the pair whose bonus was last refreshed
    ]
)


class Rules(NamedTuple):
    habits: behaviour.Habits
    formula: int
    decoupled: bool
    exploiter: Objective
    explorer: Objective
    backups: int


def rules_from(settings: SweepSettings) -> Rules:
    routes = settings.decoupled and settings.bonus == "recency" and settings.beta > 0
    explorer = Objective(routes, settings.explorer_extrinsic_weight, settings.beta, settings.gamma)
    return Rules(
        behaviour.habits_from(settings),
        bonuses.encode(bonus_terms(settings.bonus)),
        settings.decoupled,
        Objective(False, 1.0, 0.0, settings.gamma) if settings.decoupled else explorer,
        explorer,
        settings.backups,
    )


class Agent(NamedTuple):
    rules: Rules
    behaviour: behaviour.Behaviour
    status: NDArray  # [1] of STATUS
    row_of: NDArray  # [states]: END for a state not yet met
    known: sweeper.Knowledge
    evidence: NDArray  # [outcomes] of changes.EVIDENCE
    noise: NDArray  # [1] of changes.NOISE
    exploiter: sweeper.Table
    explorer: sweeper.Table  # the same table as `exploiter` when integrated


@entry
def create(rules: Rules, n_states: int, n_actions: int, key: np.uint64) -> Agent:
    rows = min(FIRST_ROWS, n_states + 3)
    world = model.new_model(rows, n_actions)
    known = sweeper.Knowledge(
        world,
        bonuses.new_bonus(rules.formula, 1.0, rules.habits.horizon, rows, n_actions),
        np.zeros(len(world.outcomes), sweeper.LINK),
        np.zeros(rows, np.uint32),
        np.zeros((rows, n_actions)),
    )
    status = np.zeros(1, STATUS)
    status[0]["rows"] = 1
    exploiter = sweeper.new_table(rules.exploiter, rows, n_actions)
    return Agent(
        rules,
        behaviour.new_behaviour(rules.habits, key),
        status,
        np.zeros(n_states, np.uint32),
        known,
        np.zeros(len(world.outcomes), changes.EVIDENCE),
        np.zeros(1, changes.NOISE),
        exploiter,
        sweeper.new_table(rules.explorer, rows, n_actions) if rules.decoupled else exploiter,
    )


@inlined
def _row(agent: Agent, state: int) -> int:
    if agent.row_of[state] == END:
        _meet(agent, state)
    return agent.row_of[state]


@outlined
def _meet(agent: Agent, state: int) -> None:
    agent.row_of[state] = agent.status[0]["rows"]
    agent.status[0]["rows"] += 1
    row, step = agent.row_of[state], agent.behaviour.clock[0]["steps"]
    for action in range(agent.known.appeal.shape[1]):
        agent.known.appeal[row, action] = UNTRIED
    sweeper.add_state(agent.exploiter, agent.known, row, step)
    sweeper.add_state(agent.explorer, agent.known, row, step)


@inlined
def restrict(agent: Agent, state: int, mask: NDArray) -> None:
    """An illegal action has an appeal of -∞. One that becomes legal is worth trying again."""
    row, known, step = _row(agent, state), agent.known, agent.behaviour.clock[0]["steps"]
    for action in range(len(mask)):
        if mask[action] == (known.appeal[row, action] == -np.inf):
            pair = known.model.pairs[row, action]
            appeal = -pair["last_tried"] if pair["tries"] else UNTRIED
            known.appeal[row, action] = appeal if mask[action] else -np.inf
            sweeper.back_up(agent.exploiter, known, row, np.uint32(action), step)  # type: ignore[arg-type]
            sweeper.back_up(agent.explorer, known, row, np.uint32(action), step)  # type: ignore[arg-type]


@inlined
def act(agent: Agent, state: int) -> int:
    row, clock, generator = _row(agent, state), agent.behaviour.clock[0], agent.behaviour.generator
    if behaviour.acts_at_random(agent.behaviour):
        return tables.random_finite(agent.known.appeal, row, generator)
    q = agent.exploiter.q if clock["exploiting"] else agent.explorer.q
    if tables.best_value(q, row) == -np.inf:
        return tables.random_finite(agent.known.appeal, row, generator)
    action = tables.random_best(q, row, generator)
    if clock["exploiting"] and agent.known.model.pairs[row, action]["outcomes"] > 1:
        return _unless_neglected(agent.known, row, action)
    return action


@outlined
def _unless_neglected(known: sweeper.Knowledge, row: int, action: int) -> int:
    """Where outcomes are random, a few unlucky tries can make the best action look bad, and a
    greedy policy would never learn better. So each is tried at least √N times in N visits.
    """
    pairs, visits, least = known.model.pairs, 0, -1
    for other in range(pairs.shape[1]):
        visits += pairs[row, other]["tries"]
        is_fewer = least < 0 or pairs[row, other]["tries"] < pairs[row, least]["tries"]
        if is_fewer and known.appeal[row, other] > -np.inf:
            least = other
    return least if pairs[row, least]["tries"] < np.sqrt(visits) else action


@inlined
def learn(
    agent: Agent, state: int, action: int, reward: float, successor: int, ended: bool, cut: bool
) -> float:
    """Learn from one real step, which `ended` the episode or was `cut` short. Returns its bonus."""
    known, clock, status = agent.known, agent.behaviour.clock[0], agent.status[0]
    behaviour.tick(agent.behaviour)
    row, step = agent.row_of[state], clock["steps"]
    next_row = np.uint32(END if ended else _row(agent, successor))
    earned = bonuses.value(known.bonus, known.model, row, action, step)
    arrived = agent.explorer.q[row, action] == known.appeal[row, action]

    doubtful = _update_model(agent, row, action, reward, next_row)  # type: ignore[arg-type]
    known.appeal[row, action] = UNTRIED if doubtful else -step
    if agent.rules.explorer.routes and not clock["exploiting"]:
        _follow_journey(agent, row, arrived, ended or cut)

    clock["backups"] += _plan(agent, agent.exploiter, row, action)
    if agent.rules.decoupled:
        clock["backups"] += _plan(agent, agent.explorer, row, action)
    if ended or cut:
        # The exploiter's turns wait until nothing within reach is untried.
        unexplored = tables.best_value(agent.explorer.q, status["first_row"]) > 0
        behaviour.end_episode(agent.behaviour, not (agent.rules.explorer.routes and unexplored))
    return earned


@inlined
def _update_model(agent: Agent, row: int, action: int, reward: float, next_row: int) -> bool:
    """Count the transition and forget what it refutes. Returns whether the pair is in doubt."""
    known, clock = agent.known, agent.behaviour.clock[0]
    repeated = known.model.pairs[row, action]["successor"] == next_row
    newest = known.model.last_outcome[0]
    seen = model.record(known.model, row, action, reward, next_row, clock["steps"])
    if seen > newest:
        link = known.links[seen]
        link["state"], link["action"], link["next"] = row, action, known.first_link[next_row]
        known.first_link[next_row] = seen
    bonuses.observe(known.bonus, known.model, row, action, seen, clock["episode_steps"])
    return changes.weigh(
        known.model,
        agent.evidence,
        agent.noise,
        row,
        action,
        seen,
        reward,
        repeated,
        clock["steps"],
    )


@inlined
def _plan(agent: Agent, table: sweeper.Table, row: int, action: int) -> int:
    step, backups = agent.behaviour.clock[0]["steps"], 1
    sweeper.back_up(table, agent.known, row, action, step)
    if table.objective.intrinsic_weight and not table.objective.routes:
        # A bonus can change while its pair is left alone, so every pair is refreshed in turn.
        n_actions, status = agent.known.appeal.shape[1], agent.status[0]
        status["refreshed"] = (status["refreshed"] + 1) % ((status["rows"] - 1) * n_actions)
        other_row, other_action = divmod(status["refreshed"], n_actions)
        sweeper.back_up(table, agent.known, np.uint32(other_row + 1), np.uint32(other_action), step)  # type: ignore[arg-type]
        backups += 1
    return backups + sweeper.sweep(table, agent.known, agent.rules.backups - backups, step)


@inlined
def _follow_journey(agent: Agent, row: int, arrived: bool, episode_over: bool) -> None:
    status = agent.status[0]
    if agent.behaviour.clock[0]["episode_steps"] == 1:
        status["first_row"], status["arrived"], status["travelled"] = row, False, 0
    status["travelled"] += 1
    if arrived:
        status["arrived"], status["travelled"], status["failures"] = True, 0, 0
    elif episode_over and not status["arrived"]:
        _journey_failed(agent, status["first_row"])
    elif status["travelled"] > DETOUR * status["rows"]:
        _journey_failed(agent, row)


@outlined
def _journey_failed(agent: Agent, row: int) -> None:
    """The end of the route from `row` was not reached. It may lie beyond the time limit, or
    behind an outcome that is rare or no longer happens, so in the end it counts as just tried.
    """
    known, status, step = agent.known, agent.status[0], agent.behaviour.clock[0]["steps"]
    status["travelled"], status["failures"], certain = 0, status["failures"] + 1, True
    for _ in range(status["rows"]):
        action = np.uint32(tables.first_best(agent.explorer.q, row))
        via = sweeper.best_route(agent.explorer, known, row, action)[1]  # type: ignore[arg-type]
        if via == END:
            if certain or status["failures"] >= PATIENCE:
                known.appeal[row, action], status["failures"] = -step, 0
                sweeper.back_up(agent.explorer, known, row, action, step)  # type: ignore[arg-type]
            return
        certain &= known.model.pairs[row, action]["outcomes"] == 1
        row = via


@inlined
def greedy(agent: Agent, state: int) -> int:
    return tables.first_best(agent.exploiter.q, agent.row_of[state])


@inlined
def appraise(agent: Agent, state: int, action: int) -> tuple[float, float]:
    """A pair's value to the exploiter, and its bonus."""
    row, known, step = agent.row_of[state], agent.known, agent.behaviour.clock[0]["steps"]
    value, best = agent.exploiter.q[row, action], agent.exploiter.published[row]
    if value == -np.inf:
        value = best - abs(best)  # for display: finite, and never the best
    return value, bonuses.value(known.bonus, known.model, row, action, step)


@inlined
def is_full(agent: Agent) -> bool:
    # One step can meet a successor and the next episode's first state.
    return agent.status[0]["rows"] + 2 > len(agent.known.appeal) or model.is_full(agent.known.model)


@entry
def grown(agent: Agent) -> Agent:
    old, rows = agent.known, len(agent.known.appeal)
    world = model.with_more_outcomes(old.model) if model.is_full(old.model) else old.model
    if agent.status[0]["rows"] + 2 > rows:
        rows = min(2 * rows, len(agent.row_of) + 3)
    known = sweeper.Knowledge(
        model.Model(enlarged(world.pairs, rows), world.outcomes, world.last_outcome),
        bonuses.enlarged_bonus(old.bonus, rows),
        enlarged(old.links, len(world.outcomes)),
        enlarged(old.first_link, rows),
        enlarged(old.appeal, rows),
    )
    exploiter = sweeper.enlarged_table(agent.exploiter, rows)
    return Agent(
        agent.rules,
        agent.behaviour,
        agent.status,
        agent.row_of,
        known,
        enlarged(agent.evidence, len(world.outcomes)),
        agent.noise,
        exploiter,
        sweeper.enlarged_table(agent.explorer, rows) if agent.rules.decoupled else exploiter,
    )


@inlined
def memory(agent: Agent) -> int:
    """Bytes in the agent's tables and model."""
    known, table = agent.known, agent.exploiter
    size = table.q.nbytes + table.published.nbytes + table.backlog.heap.nbytes
    size = (size + table.backlog.position.nbytes) * (1 + agent.rules.decoupled)
    size += known.model.pairs.nbytes + known.model.outcomes.nbytes + agent.evidence.nbytes
    size += known.links.nbytes + known.first_link.nbytes + known.appeal.nbytes
    return size + known.bonus.arrivals.nbytes + known.bonus.accuracy.nbytes + agent.row_of.nbytes
