"""The migration of a checkpoint from format 1, which releases 0.1.0 to 0.4.0 wrote.

Format 1 saved every attribute of one object, the learner. This hands each to its present owner.
Loading ignores the names that an owner does not save, and keeps what a new run has for the rest.
"""

import re
from pathlib import Path
from typing import Any

import numpy as np

from outrider.core import tally as tallies
from outrider.core.success import judge
from outrider.networks.state import freeze, thaw
from outrider.strategies.replay import SAVED_BLOCK

STATE = "_extra_state"
MOVES = {
    r"learner\.collector\.rooms\.": "rooms.",
    r"learner\.collector\.": "collector.",
    r"learner\.agents\.(\d)\.imitation\.": r"strategy.imitations.\1.",
    r"learner\.agents\.(\d)\.online\.": r"strategy.agents.\1.network.",
    r"learner\.": "strategy.",
}
BONUSES = {"mean": "mean_bonus", "rollouts": "bonuses_in_mean"}
BONUSES |= {"returns": "intrinsic_returns", "unfinished": "unfinished_returns"}


def from_format_1(checkpoint: dict[str, Any], run: Any, folder: Path) -> dict[str, Any]:
    state = {_moved(key): value for key, value in checkpoint["run"].items()}
    learner, collector = state[f"strategy.{STATE}"], state[f"collector.{STATE}"]
    tally = _whole_tally(collector)
    collector["steps"] = int(tally.totals["steps"][0])
    columns = {run.settings.difficulty_key: "difficulty", "room": "room_numbers"}
    collector["infos"] = freeze({key: thaw(collector[columns[key]]) for key in run.collector.infos})
    state[f"episodes.{STATE}"] = {"tally": freeze(tally)}
    state[f"bonuses.{STATE}"] = {
        new: learner[old] for new, old in BONUSES.items() if old in learner
    }
    state[f"strategy.schedule.{STATE}"] = learner
    for index, memory in enumerate(("memory", "exploiter_memory")):
        agent = state.setdefault(f"strategy.agents.{index}.{STATE}", {})
        agent |= {"steps": collector["steps"], "last_copy": learner.get("last_copy")}
        if memory in learner:
            agent["acting_memory"] = learner[memory]
        if imitation := state.get(f"strategy.imitations.{index}.{STATE}"):
            _upgrade_imitation(imitation)
    if replay := state.get(f"strategy.replay.{STATE}"):
        rings = [[freeze(block.numpy()) for block in r.split(SAVED_BLOCK)] for r in replay["rings"]]
        replay |= replay["rest"] | {"rings": rings}

    points = thaw(state[STATE]["points"])
    evaluated = [step for step, point in points.items() if not np.isnan(point["eval_return"])]
    state[STATE]["evaluated_at"] = max(evaluated, default=0)

    fresh = run.state_dict()
    # An episode's patience was not saved.
    state = {key: fresh[key] if ".patience." in key else state[key] for key in fresh}
    # Up to release 0.3.0, a checkpoint recorded its seed but not its run.
    owner = checkpoint.get("owner") or f"{folder.parent.name}/seed-{state[STATE]['seed']}"
    return checkpoint | {"run": state, "owner": owner}


def _moved(key: str) -> str:
    old = next((old for old in MOVES if re.match(old, key)), None)
    return re.sub(old, MOVES[old], key, count=1) if old else key


def _whole_tally(collector: dict[str, Any]) -> tallies.Tally:
    """The last few steps were only counted when the tally was next read."""
    tally, end = tallies.Tally(*thaw(collector["counts"])), collector["t"]
    last = slice(end - collector.get("uncounted", 0), end)
    if last.start == end:
        return tally
    reward, terminated, done, moves = (
        thaw(collector[name])[last] for name in ("reward", "terminated", "done", "moves")
    )
    tallies.count_steps(tally, reward, done, np.zeros(done.shape, np.int8), moves)
    if "outcomes" in collector:
        episodes, outcomes = thaw(collector["episode_rewards"]), thaw(collector["outcomes"])
        flags = thaw(collector["flags"])[last].clip(0 if collector["flags_success"] else None)
        outcomes[last] = judge(episodes, reward, terminated, done, flags)
        collector |= {"episode_rewards": freeze(episodes), "outcomes": freeze(outcomes)}
    return tally


def _upgrade_imitation(state: dict[str, Any]) -> None:
    names = "frames", "actions", "memories", "returns", "ages"
    ring = dict(zip(names, thaw(state["columns"]), strict=False))
    state["ring"] = freeze(ring | {"priorities": thaw(state["priorities"])})
    episodes = thaw(state["unfinished"])
    state["unfinished"] = freeze([[tuple(map(np.asarray, p)) for p in e] for e in episodes])
