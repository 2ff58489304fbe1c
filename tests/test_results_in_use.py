"""Loading, evaluating and filming stored runs; TensorBoard; runs that go wrong."""

import json
import sys
from pathlib import Path

import gymnasium
import imageio.v3 as imageio
import numpy as np
import pytest
import torch
from gymnasium import spaces
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toy_envs import OBSERVATIONS, Counter, Echo

import outrider
from outrider.study.storage import stored_spaces

pytestmark = pytest.mark.usefixtures("no_report")


def test_a_loaded_table_acts_as_it_was_evaluated(train):
    result = train("outrider/ShortcutMaze-v0", "dyna", preset="thesis", steps=800, seeds=6, seed=3)
    assert result.summary.final_return.nunique() == 2
    for row in result.summary.itertuples():
        played = outrider.evaluate(result.out, 1, seed=row.seed)
        assert played.discounted_return[0] == pytest.approx(row.final_discounted_return)
    with pytest.raises(outrider.UsageError, match="from 3 to 8"):
        outrider.load(result.out, seed=0)


@pytest.mark.parametrize("name", ["best.mp4", "best.gif"])
def test_eval_writes_a_video(train, cli, name):
    Path("maze.txt").write_text("S..\n.#G")
    train("maze.txt", steps=500, out="run")
    Path("maze.txt").unlink()
    done = cli("eval", "run", "--episodes", 2, "--video", name)
    assert done.returncode == 0 and "return: 1 ± 0" in done.stdout, done.stderr
    assert len(list(imageio.imiter(name))) == 4


def test_one_of_several_configurations_must_be_picked(train):
    for bonus in ("recency", "novelty"):
        train("outrider/Maze-v0", "dyna", bonus, steps=100, out="run")
    with pytest.raises(outrider.UsageError, match="bonus=novelty"):
        outrider.load("run")
    assert outrider.load("run", which={"bonus": "novelty"}).settings.bonus == "novelty"


def test_a_stored_run_never_names_code_to_run(train, monkeypatch):
    train("outrider/Maze-v0", steps=100, out="run")
    Path("planted.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(".")
    (path,) = Path("run").glob("runs/*/settings.json")
    record = json.loads(path.read_text())
    for change in ({"env": "planted:Maze-v0"}, {"env_args": {"builder": "mazes:np.load"}}):
        path.write_text(json.dumps(record | {"settings": record["settings"] | change}))
        with pytest.raises(outrider.UsageError):
            outrider.evaluate("run")
    assert "planted" not in sys.modules


@pytest.mark.parametrize("name", OBSERVATIONS)
def test_spaces_survive_json(name):
    space = OBSERVATIONS[name][0]
    assert (
        stored_spaces.rebuild(
            json.loads(json.dumps(stored_spaces.describe(space), allow_nan=False))
        )
        == space
    )


def test_tensorboard_keeps_each_quantity_apart(train):
    env_args = {"rewards": (0, 0, 7)}
    result = train(
        Counter, "ppo", "dance", env_args=env_args, steps=2000, eval_every=1000, rollout=6
    )
    events = EventAccumulator(str(next(result.out.glob("runs/*/seed-0")))).Reload()
    last = {tag: events.Scalars(tag)[-1].value for tag in events.Tags()["scalars"]}
    assert (last["train/return"], last["evaluation/return"], last["train/episode_length"]) == (
        7,
        7,
        3,
    )
    assert last["bonus/intrinsic_return"] == pytest.approx(3 * last["bonus/per_step"], rel=0.3)
    assert all(
        last[tag] > 0
        for tag in ("bonus/scale", "seconds/collect", "seconds/update", "seconds/bonus")
    )
    assert [event.step for event in events.Scalars("evaluation/return")] == [1000, 2000]


@pytest.mark.parametrize("fault", ["obs", "reward"])
def test_a_nan_stops_the_run_and_keeps_the_last_checkpoint(train, fault):
    shared = {
        "env_args": {"fault": fault, "when": 600},
        "num_envs": 1,
        "rollout": 16,
        "eval_every": 10**6,
    }
    result = train(Counter, "ppo", "rnd", steps=500, **shared)
    (checkpoint,) = result.out.rglob("checkpoint.pt")
    good = checkpoint.read_bytes()
    with pytest.raises(outrider.RunError, match=f"{fault}.* NaN or infinit.* at step 1,100"):
        train(Counter, "ppo", "rnd", steps=2000, **shared)
    assert checkpoint.read_bytes() == good


@pytest.mark.parametrize(
    ("outcome", "message"),
    [
        (lambda: ({"x": [0.0]}, np.ones(2), False, False, {}), "one number as the reward"),
        (lambda: ({"x": [0.0]}, 0.0, False, {}), "must return .observation, reward, terminated"),
        (lambda: ({"y": [0.0]}, 0.0, False, False, {}), "lacks the key 'x'"),
        (lambda: 1 / 0, r"division by zero \(in <lambda>, .*test_results_in_use.py, line \d+\)"),
    ],
)
def test_a_fault_in_the_users_step_is_named(train, outcome, message):
    class Faulty(gymnasium.Env):
        observation_space, action_space = spaces.Dict(x=spaces.Box(0, 1)), spaces.Discrete(2)

        def reset(self, **_):
            return {"x": [0.0]}, {}

        def step(self, action):
            return outcome()

    with pytest.raises(outrider.RunError, match=message):
        train(Faulty, bonus="none", steps=64)


def test_evaluation_takes_a_longer_time_limit(train):
    run = train("Taxi-v4", "dyna", steps=10).out
    assert outrider.evaluate(run, 1, env_args={"max_episode_steps": 300}).length[0] == 300


def test_frames_may_be_floats(train, monkeypatch):
    monkeypatch.setattr("outrider.envs.finite.env.FiniteEnv.render", lambda _: np.ones((4, 4, 3)))
    outrider.evaluate(train("outrider/Maze-v0", steps=100).out, 1, "film.gif")
    assert (imageio.imread("film.gif") == 255).all()


def test_a_diverged_loss_stops_the_run(train):
    with pytest.raises(outrider.RunError, match="diverged"):
        train(Counter, "ppo", "none", env_args={"rewards": (1e38, 1e38, 1e38)}, steps=4000)


@pytest.mark.parametrize(
    ("space", "learner", "message"),
    [
        ({"observation_space": spaces.Sequence(spaces.Discrete(2))}, "ppo", "Seq.* not supported"),
        ({"action_space": spaces.Tuple([spaces.Discrete(2)])}, "ppo", "Tuple.* not supported"),
        ({"action_space": spaces.Box(0, 1)}, "dqn", "Use the learner 'ppo'"),
    ],
)
def test_unsupported_spaces_are_refused_before_training(train, space, learner, message):
    with pytest.raises(outrider.UsageError, match=message):
        train(type("Odd", (Counter,), space), learner)
    assert not Path("runs").exists()


def test_minigrid_and_atari_ids_need_no_wrapper(train):
    for agent in ({}, {"bonus": "none"}):
        result = train("MiniGrid-Empty-5x5-v0", steps=30_000, **agent)
        assert outrider.evaluate(result.out, 5)["return"].min() > 0.5

    short = {
        "env_args": {"max_episode_steps": 20},
        "steps": 64,
        "num_envs": 2,
        "backend": "gymnasium",
    }
    result = train("ALE/MontezumaRevenge-v5", preset="dance-paper", **short)
    assert result.summary.rooms[0] == 1 and result.summary.bonus_in_room_1[0] > 0
    assert outrider.evaluate(result.out, 1, "game.mp4").length[0] == 20


def test_training_leaves_global_state_alone(train):
    before, threads = torch.get_rng_state(), torch.get_num_threads()
    train(Echo, "ppo", "rnd", steps=256)
    assert torch.equal(torch.get_rng_state(), before) and torch.get_num_threads() == threads


def test_an_environment_object_is_refused(train):
    with pytest.raises(outrider.UsageError, match="a function that returns"):
        train(gymnasium.make("CartPole-v1"))


def test_an_environment_named_another_way_gets_the_stored_arguments(train):
    train(Counter, "ppo", env_args={"rewards": (0, 0, 5)}, steps=64, out="run")
    played = outrider.evaluate("run", 1, env=lambda **arguments: Counter(**arguments))
    assert played["return"][0] == 5


@pytest.mark.filterwarnings("error:This policy has a memory")
def test_a_recurrent_policy_must_be_told_where_episodes_begin(train):
    given = {"recurrent": True, "steps": 64, "env_args": {"max_episode_steps": 3}}
    folder, seen = train("CartPole-v1", "ppo", "none", **given).out, np.zeros(4, np.float32)
    untold, reset, flagged = (outrider.load(folder) for _ in range(3))
    with pytest.warns(UserWarning, match="has a memory"):
        for _ in range(3):
            untold(seen)
    with pytest.raises(outrider.UsageError, match=r"policy\.reset\(\)"):
        untold(seen)

    reset.reset()
    for step in range(5):
        assert [reset(seen)] == flagged.batch(seen[None], starts=[step == 0]).tolist()
