import math

import gymnasium
import numpy as np
import pytest
import reference_dyna
from helpers import assert_same_learning, slow, stored

from outrider.study.storage.store import Store

AGENTS = [
    ("none", "integrated", {}),
    ("recency", "integrated", {}),
    ("recency", "integrated", {"planning": "visited", "epsilon": 1.0, "epsilon_final": 0.05}),
    ("recency", "decoupled", {}),
    ("recency", "decoupled", {"explorer_real_updates": False, "explorer_lr": 0.2}),
    ("recency", "decoupled-intrinsic", {}),
    ("novelty", "integrated", {}),
    ("novelty", "decoupled", {}),
    ("recency+novelty", "decoupled", {}),
    ("recency*novelty", "integrated", {}),
]
TASKS = [
    ("outrider/BlockingMaze-v0", {"change_at": 500}),
    ("outrider/DeepSea-v0", {"size": 4, "randomize_actions": True}),
    ("outrider/Hallway-v0", {"left": 3, "right": 2}),
    ("outrider/Maze-v0", {"layout": "S..\n.#.\n..G", "slip": 0.4}),
]


@pytest.mark.parametrize(("env", "env_args"), TASKS)
@pytest.mark.parametrize(("bonus", "mode", "settings"), AGENTS)
def test_kernel_agrees_with_plain_python(train, no_report, env, env_args, bonus, mode, settings):
    result = train(
        env, "dyna", bonus, mode, preset="thesis", steps=1200, seed=7, env_args=env_args, **settings
    )
    (run,) = Store(result.out).runs.values()
    aulc, earned, pairs, q = reference_dyna.run(
        lambda: gymnasium.make(env, **env_args), run.settings, steps=1200, seed=7
    )
    row = result.summary.iloc[0]
    np.testing.assert_array_equal(stored(result).maps["q"][-1], np.float32(q))
    assert row.cumulative_reward == earned
    assert row.table_coverage == pytest.approx(100 * pairs / np.size(q))
    if "slip" not in env_args:
        assert row.aulc == pytest.approx(aulc, rel=1e-12)


@pytest.mark.parametrize(
    ("mode", "published"),
    [("decoupled", 159.98), ("decoupled-intrinsic", 157.3), ("integrated", 104.04)],
)
def test_shortcut_maze_matches_the_thesis(train, mode, published):
    result = train("outrider/ShortcutMaze-v0", "dyna", "recency", mode, preset="thesis", seeds=100)
    assert result.summary.aulc.mean() == pytest.approx(published, rel=0.03)


@pytest.mark.parametrize(
    "agent",
    [
        {"learner": "dyna", "preset": "thesis"},
        slow({"learner": "dqn", "bonus": "dance", "mode": "decoupled", "steps": 600}),
    ],
    ids=["dyna", "dqn"],
)
def test_results_depend_on_the_seed_and_not_on_workers(train, agent):
    one = train("outrider/ShortcutMaze-v0", **agent, seeds=4, workers=1, out="one")
    two = train("outrider/ShortcutMaze-v0", **agent, seeds=4, workers=2, out="two")
    assert_same_learning(one, two)
    assert len(np.unique(stored(one).curves["coverage"], axis=0)) == 4


def test_recency_clock_runs_across_episodes(train):
    # Both actions end the episode at once, so each step is an episode.
    result = train("outrider/BinaryTree-v0", "dyna", "recency", steps=110, env_args={"depth": 1})
    root, untried_leaf, _ = stored(result).maps["bonus"][-1]
    assert untried_leaf == pytest.approx(math.sqrt(110))
    assert 0 < root < untried_leaf / 2


def test_aulc_sums_every_evaluation_though_curves_are_thinned(train):
    maze = {"layout": "S.G"}
    result = train(
        "outrider/Maze-v0", "dyna", steps=10_050, eval_every=10, gamma=0.5, env_args=maze
    )
    assert len(stored(result).curve_steps) <= 200
    assert 0.5 * 995 <= result.summary.aulc[0] <= 0.5 * 1005


def bonus_map(train, bonus, env, **keywords):
    return stored(train(env, "dyna", bonus, out=bonus, **keywords)).maps["bonus"][-1]


def test_tabular_dance_settles_at_the_arrival_step(train):
    tree = {"env": "outrider/BinaryTree-v0", "env_args": {"depth": 4}, "horizon": 4, "epsilon": 1.0}
    bonuses = bonus_map(train, "dance", **tree, epsilon_final=1.0, steps=40_000)
    # Nodes 0, 1, 3 and 7 lie at depths 0 to 3, and the leaf 15 is never acted in.
    assert list(bonuses[[0, 1, 3, 7, 15]]) == pytest.approx([0.25, 0.5, 0.75, 1, 1], abs=1e-3)


@pytest.mark.parametrize(("slip", "error"), [(0.0, 0.0), (0.5, 1 - (0.5**2 + 2 * 0.25**2))])
def test_prediction_bonus_is_the_models_chance_of_being_wrong(train, slip, error):
    room = {"env": "outrider/Maze-v0", "env_args": {"layout": "...\n.S.\n...", "slip": slip}}
    bonuses = bonus_map(
        train,
        "prediction",
        **room,
        epsilon_final=1.0,
        steps=5000,
        seeds=100,
        eval_every=5000,
        final_episodes=1,
    )
    assert bonuses[4] == pytest.approx(error, abs=0.02)


def test_softmax_acts_in_proportion_to_exp_q(train):
    # Right reaches the goal, worth 1; with γ = 0 the three other actions are worth 0.
    result = train(
        "outrider/Maze-v0",
        "dyna",
        "recency",
        "integrated",
        env_args={"layout": "SG"},
        gamma=0,
        beta=0,
        temperature=0.5,
        epsilon=0,
        epsilon_final=0,
        steps=50_000,
    )
    share = result.summary.cumulative_reward[0] / 50_000
    assert share == pytest.approx(math.e**2 / (math.e**2 + 3), abs=0.01)


def test_alternating_episodes_give_the_exploiter_every_other_one(train):
    def successes(share):
        sea = {"env_args": {"size": 8}, "mode": "decoupled-intrinsic", "steps": 80_000}
        summary = train("outrider/DeepSea-v0", "dyna", **sea, exploit_share=share).summary
        return summary.cumulative_reward[0] / summary.episodes[0]

    assert successes(0.5) == pytest.approx(0.5 + successes(0.0) / 2, abs=0.03)


def test_the_literal_preset_loses_the_thesis_result(train):
    result = train("outrider/ShortcutMaze-v0", mode="decoupled", preset="thesis-literal", seeds=50)
    assert result.summary.aulc.mean() < 104
