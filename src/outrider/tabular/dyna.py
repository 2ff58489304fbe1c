"""Dyna-Q, Dyna-Q+ and decoupled Dyna-Q+.

One table learns r_e + β·r_i when integrated. When decoupled, the exploiter's learns r_e and the
explorer's λ·r_e + β·r_i, from the same samples. The bonus enters in planning only.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from outrider.core.formulas import bonus_terms
from outrider.core.jit import entry, inlined
from outrider.tabular import behaviour, bonuses, model, rng, tables
from outrider.tabular.settings import DynaSettings


class Rules(NamedTuple):
    habits: behaviour.Habits
    formula: int
    decoupled: bool
    explorer_extrinsic_weight: float
    beta: float
    gamma: float
    lr: float
    explorer_lr: float
    explorer_real_updates: bool
    planning_steps: int
    plans_untried: bool
    untried_novelty: float
    temperature: float
    action_masks: bool


def rules_from(settings: DynaSettings) -> Rules:
    derived = {
        "habits": behaviour.habits_from(settings),
        "formula": bonuses.encode(bonus_terms(settings.bonus)),
        "plans_untried": settings.planning == "all",
    }
    return Rules(*(derived.get(name, getattr(settings, name, None)) for name in Rules._fields))  # type: ignore[arg-type]


class Agent(NamedTuple):
    rules: Rules
    behaviour: behaviour.Behaviour
    bonus: bonuses.Bonus
    # The tables have one row more than there are states: the end of an episode, worth 0.
    exploiter: NDArray
    explorer: NDArray  # the same array as `exploiter` when integrated
    tried: NDArray  # (state, action) of every tried pair; row 0 holds their number
    model: model.Model  # last, since it alone is replaced when it grows


@entry
def create(rules: Rules, n_states: int, n_actions: int, key: np.uint64) -> Agent:
    world = model.new_model(n_states, n_actions)
    for state in range(n_states):
        for action in range(n_actions):
            # Planning takes an untried pair for a self-loop with no reward.
            world.pairs[state, action]["successor"] = state
    exploiter = tables.new_table(n_states + 1, n_actions)
    horizon = rules.habits.horizon
    return Agent(
        rules,
        behaviour.new_behaviour(rules.habits, key),
        bonuses.new_bonus(rules.formula, rules.untried_novelty, horizon, n_states + 1, n_actions),
        exploiter,
        tables.new_table(n_states + 1, n_actions) if rules.decoupled else exploiter,
        np.zeros((world.pairs.size + 1, 2), np.uint32),
        world,
    )


@inlined
def restrict(agent: Agent, state: int, mask: NDArray) -> None:
    """An illegal action is worth -∞, until a later mask allows it."""
    for q in (agent.exploiter, agent.explorer):
        for action in range(len(mask)):
            if mask[action] == (q[state, action] == -np.inf):
                q[state, action] = 0.0 if mask[action] else -np.inf


@inlined
def act(agent: Agent, state: int) -> int:
    generator = agent.behaviour.generator
    if behaviour.acts_at_random(agent.behaviour):
        return tables.random_finite(agent.explorer, state, generator)
    if agent.behaviour.clock[0]["exploiting"]:
        return tables.random_best(agent.exploiter, state, generator)
    if agent.rules.temperature > 0:
        return tables.softmax_action(agent.explorer, state, agent.rules.temperature, generator)
    return tables.random_best(agent.explorer, state, generator)


@inlined
def _q_learning(
    q: NDArray, state: int, action: int, reward: float, successor: int, gamma: float, lr: float
) -> None:
    target = reward + gamma * tables.best_value(q, successor)
    q[state, action] += lr * (target - q[state, action])


@inlined
def learn(
    agent: Agent, state: int, action: int, reward: float, successor: int, ended: bool, cut: bool
) -> float:
    """Learn from one real step, which `ended` the episode or was `cut` short. Returns its bonus."""
    rules, clock = agent.rules, agent.behaviour.clock[0]
    behaviour.tick(agent.behaviour)
    earned = bonuses.value(agent.bonus, agent.model, state, action, clock["steps"])
    successor = np.uint32(len(agent.model.pairs) if ended else successor)  # type: ignore[assignment]

    _q_learning(agent.exploiter, state, action, reward, successor, rules.gamma, rules.lr)
    if rules.decoupled and rules.explorer_real_updates:
        felt = rules.explorer_extrinsic_weight * reward
        _q_learning(agent.explorer, state, action, felt, successor, rules.gamma, rules.explorer_lr)

    if agent.model.pairs[state, action]["tries"] == 0:
        agent.tried[0, 0] += 1
        agent.tried[agent.tried[0, 0], 0], agent.tried[agent.tried[0, 0], 1] = state, action
    outcome = model.record(agent.model, state, action, reward, successor, clock["steps"])
    bonuses.observe(agent.bonus, agent.model, state, action, outcome, clock["episode_steps"])

    _plan(agent, clock["steps"])
    clock["backups"] += (1 + rules.planning_steps) * (1 + rules.decoupled)
    if ended or cut:
        behaviour.end_episode(agent.behaviour, True)
    return earned


@inlined
def _plan(agent: Agent, step: int) -> None:
    rules, generator = agent.rules, agent.behaviour.generator
    n_states, n_actions = agent.model.pairs.shape
    for _ in range(rules.planning_steps):
        if rules.plans_untried:
            state, action = rng.pair_below(generator, n_states, n_actions)
        else:
            row = 1 + rng.below(generator, agent.tried[0, 0])
            state, action = agent.tried[row, 0], agent.tried[row, 1]
        if rules.action_masks and agent.exploiter[state, action] == -np.inf:
            continue
        successor = model.sample_successor(agent.model, state, action, generator)
        reward = agent.model.pairs[state, action]["reward"]
        bonus = rules.beta * bonuses.value(agent.bonus, agent.model, state, action, step)

        if rules.decoupled:
            felt = rules.explorer_extrinsic_weight * reward + bonus
            _q_learning(
                agent.explorer, state, action, felt, successor, rules.gamma, rules.explorer_lr
            )
        else:
            reward += bonus
        _q_learning(agent.exploiter, state, action, reward, successor, rules.gamma, rules.lr)


@inlined
def greedy(agent: Agent, state: int) -> int:
    return tables.first_best(agent.exploiter, state)


@inlined
def appraise(agent: Agent, state: int, action: int) -> tuple[float, float]:
    """A pair's value to the exploiter, and its bonus."""
    step = agent.behaviour.clock[0]["steps"]
    return agent.exploiter[state, action], bonuses.value(
        agent.bonus, agent.model, state, action, step
    )


@inlined
def is_full(agent: Agent) -> bool:
    return model.is_full(agent.model)


@entry
def grown(agent: Agent) -> Agent:
    return Agent(*agent[:-1], model.with_more_outcomes(agent.model))


@inlined
def memory(agent: Agent) -> int:
    """Bytes in the agent's tables and model."""
    size = agent.exploiter.nbytes * (1 + agent.rules.decoupled) + agent.tried.nbytes
    size += agent.model.pairs.nbytes + agent.model.outcomes.nbytes
    return size + agent.bonus.arrivals.nbytes + agent.bonus.accuracy.nbytes
