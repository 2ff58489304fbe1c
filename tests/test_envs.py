import itertools

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import outrider
from outrider.envs import TASKS
from outrider.envs.finite import solver
from outrider.envs.finite.maze_file import read_maze
from outrider.envs.make import EnvSource
from outrider.envs.task import inspect_task


def mdp_of(name, **arguments):
    return gymnasium.make(f"outrider/{name}-v0", **arguments).unwrapped.mdp


@pytest.mark.parametrize(
    ("env_id", "obs"), list(itertools.product(TASKS, ["index", "onehot", "xy"]))
)
def test_passes_gymnasiums_checker_and_renders(env_id, obs):
    env = gymnasium.make(env_id, obs=obs, render_mode="rgb_array")
    check_env(env.unwrapped)
    env.reset(seed=0)
    before = env.render()
    frames = [env.step(action) and env.render() for action in range(env.action_space.n)]
    assert any((frame != before).any() for frame in frames)


def test_text_rendering_shows_the_agent():
    env = gymnasium.make("outrider/Maze-v0", layout="S#\n.G", render_mode="ansi")
    env.reset()
    env.step(1)
    assert env.render() == ".#\nAG\n"


@pytest.mark.parametrize(
    ("name", "phase", "length"),
    [
        ("Maze", 0, 53),
        ("BlockingMaze", 0, 10),
        ("BlockingMaze", 1, 16),
        ("ShortcutMaze", 0, 16),
        ("ShortcutMaze", 1, 10),
    ],
)
def test_shortest_paths(name, phase, length):
    mdp = mdp_of(name)
    assert solver.optimal_return(mdp, 0.95, 100, phase) == pytest.approx(0.95 ** (length - 1))
    q = solver.optimal_q(mdp, 0.95, phase)
    assert mdp.start @ q.max(axis=1) == pytest.approx(0.95 ** (length - 1))
    assert solver.policy_return(mdp, q.argmax(axis=1), 1.0, length, phase) == 1
    assert solver.policy_return(mdp, q.argmax(axis=1), 1.0, length - 1, phase) == 0


def test_known_optima():
    assert solver.optimal_return(mdp_of("DeepSea", size=20), 1.0, 100) == pytest.approx(0.99)
    assert solver.optimal_return(mdp_of("Hallway"), 0.95, 100) == pytest.approx(4.797, abs=5e-4)


def test_the_world_changes_after_its_step_count_across_episodes():
    env = gymnasium.make("outrider/ShortcutMaze-v0", change_at=8)
    right, up = 3, 0
    for expected_row in (4, 3):
        env.reset()
        state = [env.step(action)[0] for action in [right] * 5 + [up] * 2][-1]
        assert divmod(state, 9) == (expected_row, 8)


def test_deep_sea_action_map_is_fixed_by_its_seed():
    def right_actions(**arguments):
        return mdp_of("DeepSea", **arguments).rewards[0, :, :, 0] != 0

    assert (right_actions(mapping_seed=1) == right_actions(mapping_seed=1)).all()
    assert (right_actions(mapping_seed=1) != right_actions(mapping_seed=2)).any()
    assert 0.3 < right_actions()[:, 1].mean() < 0.7
    assert right_actions(randomize_actions=False)[:, 1].all()

    env = gymnasium.make("outrider/DeepSea-v0")
    best = solver.optimal_q(env.unwrapped.mdp, 0.99).argmax(axis=1)
    for seed in range(3):
        state, total = env.reset(seed=seed)[0], 0
        for _ in range(10):
            state, reward, terminated, _, _ = env.step(best[state])
            total += reward
        assert terminated and total == pytest.approx(0.99)


def test_hallway_truncates_and_remembers_the_previous_cell():
    env = gymnasium.make("outrider/Hallway-v0", left=2, right=1)
    env.reset()
    steps = [env.step(action)[:4] for action in (2, 2, 1, 0)]
    assert steps == [
        (1, -0.005, False, False),
        (6, -0.005, False, False),
        (10, 1, False, False),
        (9, 0, False, True),
    ]


def test_sampled_slips_match_the_arrays():
    env = gymnasium.make("outrider/Maze-v0", layout="...\n.S.\n...", slip=0.3)
    env.reset(seed=0)
    arrivals = [env.reset() and env.step(0)[0] for _ in range(4000)]
    np.testing.assert_allclose(
        np.bincount(arrivals)[[1, 3, 5]] / 4000, [0.7, 0.15, 0.15], atol=0.025
    )


def test_coverage_counts_only_what_the_time_limit_allows():
    task = inspect_task(EnvSource("outrider/EmptyMaze-v0", {"size": 5, "max_episode_steps": 2}))
    assert task.census == (100, 3 * 4, 6)


CLEAN = "S.#\n#.G"


@pytest.mark.parametrize(
    "text",
    ["\ufeffS.#\r\n#.G\r\n", "s.#\n#.g", "\n\nS.#  \n\n#.G\t\n\n", "  S.#\n  #.G", "S.#\r#.G\r"],
)
def test_maze_files_as_people_save_them(tmp_path, text):
    (tmp_path / "m.txt").write_bytes(text.encode())
    assert read_maze(tmp_path / "m.txt") == CLEAN


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"..\n.G", "no start"),
        (b"\nS.\n.x", "'x' at line 3, column 2"),
        (b"S .\n..G", "' ' at line 1, column 2"),
        (b"S..\n.G", "Line 2 has 2 cells, but line 1 has 3"),
        (b"S.\nSG", "another at line 2, column 1"),
        (b"S#G", "No path"),
        (b"\n", "empty"),
        ("S.G".encode("utf-16"), "not UTF-8"),
        (b"S" + b"." * 1_100_000, "limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_mazes_are_explained(tmp_path, data, message):
    (tmp_path / "m.txt").write_bytes(data)
    with pytest.raises(outrider.UsageError, match=message):
        EnvSource.of(tmp_path / "m.txt").make()
