"""Nothing is lost, whatever stops a run."""

import functools
import os
import pickle
import shutil
import signal
import time
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from helpers import assert_same_learning, slow, stored
from processes import is_gone, start, wait_for

import outrider
from outrider.run.shards import GROUPS
from outrider.study.storage.store import Store

FIXTURES = Path(__file__).parent / "fixtures"
posix = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
SLIPPERY = {
    "env": "outrider/BlockingMaze-v0",
    "env_args": {"slip": 0.2, "change_at": 900, "max_episode_steps": 37},
}


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize(
    "agent",
    [
        {
            "learner": "dqn",
            "bonus": "dance+e3b",
            "warmup": 200,
            "epsilon_steps": 1000,
            "replay_size": 600,
        },
        {
            "learner": "ppo",
            "bonus": "ngu*ex2",
            "rollout": 16,
            "num_envs": 4,
            "recurrent": True,
            "sil": True,
        },
    ],
    ids=["dqn", "ppo"],
)
def test_an_extended_run_equals_an_unbroken_one_to_the_bit(train, agent):
    shared = {**SLIPPERY, **agent, "mode": "decoupled", "eval_every": 250, "final_episodes": 3}
    for steps in (701, 1250, 2000):
        train(**shared, steps=steps, out="broken")
    assert_same_learning("broken", train(**shared, steps=2000, out="whole"))
    assert not stored("broken").notes


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize("learner", ["dqn", "ppo"])
def test_where_an_environment_cannot_be_saved_episodes_restart_and_the_run_says_so(
    train, learner, capsys
):
    for steps in (1000, 2000):
        result = train("CartPole-v1", learner, "e3b", steps=steps, quiet=False)
    assert capsys.readouterr().out.count("go on from a checkpoint, and so take fewer: 1.") == 1
    assert list(result.summary.steps) == [2000]
    assert "resumed at step" in stored(result).notes[0]


DEEP = {"env": "outrider/DeepSea-v0", "learner": "dqn", "bonus": "rnd", "mode": "integrated"}
DEEP |= {"steps": 8000, "seeds": 2}
COMMAND = [word for name, value in DEEP.items() for word in (f"--{name}", value)]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    outrider.train(**DEEP, out=folder, workers=1, quiet=True)
    return folder


@posix
@pytest.mark.parametrize(
    ("name", "whole_group", "workers"),
    [("SIGINT", True, 2), slow("SIGTERM", False, 1), slow("SIGKILL", False, 2)],
)
def test_the_same_command_continues_after_a_signal(unbroken, name, whole_group, workers):
    running = start(*COMMAND, "--workers", workers, "--out", "run")
    wait_for(
        lambda: any(path.stat().st_size > 1500 for path in Path().glob("run/runs/*/*/events*"))
    )
    children = psutil.Process(running.pid).children(recursive=True)
    (os.killpg if whole_group else os.kill)(running.pid, getattr(signal, name))
    message = running.communicate()[1]
    wait_for(lambda: all(map(is_gone, children)), seconds=10)
    if name != "SIGKILL":
        assert (
            running.returncode == 130
            and message == "Stopped. The same command continues from here.\n"
        )
        assert list(Path().glob("run/runs/*/*/checkpoint.pt"))

    assert start(*COMMAND, "--out", "run").wait() == 0
    assert_same_learning("run", unbroken)


def shards():
    return set(Path().glob("run/runs/*/results*"))


def has_stored_more(process, known):
    return process.poll() is not None or shards() - known


@posix
def test_no_row_is_lost_or_repeated_by_kills_at_random_moments(train):
    arguments = [
        "--env",
        "outrider/Maze-v0",
        "--learner",
        "dyna",
        "--steps",
        1_000_000,
        "--seeds",
        160,
        "--out",
        "run",
    ]
    rng = np.random.default_rng(0)
    for _ in range(3):
        running = start(*arguments)
        wait_for(functools.partial(has_stored_more, running, shards()))
        time.sleep(rng.uniform(0, 0.3))
        running.kill()
        running.wait()
        outrider.make_report("run")
    assert start(*arguments).wait() == 0
    summary = pd.read_csv("run/summary.csv")
    assert list(summary.seed) == list(range(160))
    alone = train(
        "outrider/Maze-v0", "dyna", steps=1_000_000, seed=150, seeds=2, out="alone"
    ).summary
    assert list(alone.aulc) == pytest.approx(summary.aulc[150:152], rel=1e-12)


@posix
def test_a_full_disk_loses_nothing(unbroken):
    import resource

    def small_files_only():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    full = start(*COMMAND, "--out", "run", preexec_fn=small_files_only)
    message = full.communicate()[1]
    assert full.returncode == 1 and "File too large" in message and "Traceback" not in message
    assert not list(Path("run").rglob("*.partial"))
    assert start(*COMMAND, "--out", "run").wait() == 0
    assert_same_learning("run", unbroken)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.mark.usefixtures("no_report")
def test_stored_files_never_run_pickled_code(train):
    result = train("CartPole-v1", "ppo", steps=64, rollout=4, eval_every=64)
    (checkpoint,), (shard,) = result.out.rglob("checkpoint.pt"), result.out.rglob("results*")
    for write in (
        lambda: torch.save({"run": Trap()}, checkpoint),
        lambda: checkpoint.write_bytes(pickle.dumps(Trap())),
    ):
        write()
        with pytest.raises(outrider.RunError, match=r"checkpoint\.pt is damaged"):
            train("CartPole-v1", "ppo", steps=128, rollout=4, eval_every=64)
    np.savez(shard, **{**np.load(shard), "seeds": np.array([Trap()])})
    with pytest.raises(outrider.UsageError, match="damaged"):
        outrider.load(result.out)
    assert not Path("sprung").exists()


@pytest.mark.parametrize("name", ["format-1", "format-1-late", "format-2"])
def test_a_stored_folder_opens_whole_and_continues(name):
    shutil.copytree(FIXTURES / name, "run")
    written = pd.read_csv("run/summary.csv")
    assert "Format 1" in outrider.make_report("run").read_text(encoding="utf-8")
    for row in written.itertuples():
        played = outrider.evaluate("run", 1, seed=row.seed, which={"run": row.run})
        assert played.discounted_return[0] == pytest.approx(row.final_discounted_return)

    outrider.run_study(FIXTURES / "format-1.toml", steps=512, workers=1, out="run", quiet=True)
    extended = pd.read_csv("run/summary.csv")
    assert sorted(extended.run) == sorted(written.run) and set(extended.steps) == {512}


@pytest.mark.parametrize("name", ["format-1", "format-1-late", "format-2"])
def test_a_stored_checkpoint_holds_the_stored_policy_and_curves(name, no_report):
    shutil.copytree(FIXTURES / name, "run")
    before = {run.settings.learner: run for run in Store(Path("run")).runs.values()}
    study = tomllib.loads((FIXTURES / "format-1.toml").read_text())
    study["set"]["final_episodes"], study["agents"] = 3, study["agents"][2:]
    steps = before["ppo"].furthest()
    for row in outrider.run_study(
        study, steps=steps, workers=1, out="run", quiet=True
    ).summary.itertuples():
        (old,), (new,) = (
            run.results(GROUPS) for run in (before[row.learner], Store(Path("run")).runs[row.run])
        )
        assert row.episodes_played == 3
        for key in (key for key in old.policy if not key.startswith("best:")):
            np.testing.assert_array_equal(new.policy[key], old.policy[key])
        for key in ("cumulative_reward", "train_return", "coverage"):
            np.testing.assert_array_equal(new.curves[key], old.curves[key])
