"""However an environment fails, warns or hangs, the user hears of it and nothing lives on."""

import os
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import psutil
import pytest
from helpers import slow
from processes import is_gone, start, wait_for
from toy_envs import Counter
from typer.testing import CliRunner

import outrider
from outrider.cli import app

pytestmark = pytest.mark.usefixtures("no_report")
QUICK = {"learner": "ppo", "bonus": "none", "steps": 64, "final_episodes": 1, "out": "run"}


@pytest.mark.parametrize(
    ("kind", "arguments", "text"),
    [
        (SystemExit, (0,), r"SystemExit: exit\(0\) was called"),
        (GeneratorExit, (), "GeneratorExit"),
        (KeyboardInterrupt, (), "KeyboardInterrupt"),
        (AssertionError, (), "AssertionError"),
    ],
)
def test_any_exception_fails_the_run_with_its_kind_and_line(train, kind, arguments, text):
    class Raising(Counter):
        def step(self, action):
            raise kind(*arguments)

    line = Raising.step.__code__.co_firstlineno + 1
    with pytest.raises(outrider.RunError, match=rf"{text} \(in step, .*failures.py, line {line}\)"):
        train(Raising, **QUICK)


def test_workers_send_back_each_way_of_failing_and_each_warning_once():
    class Awkward(Exception):
        def __init__(self, first, second):  # which pickle cannot call again
            super().__init__(f"{first} and {second}")

    class Ending(Counter):
        def __init__(self, how):
            super().__init__()
            self.how = how

        def step(self, action):
            warnings.warn("The floor is wet.", RuntimeWarning, stacklevel=1)
            if self.how == "awkward":
                raise Awkward("this", "that")
            (sys.exit if self.how == "exit" else os._exit)(0)

    study = {"envs": [Ending], "sweep": {"env.how": ["exit", "awkward", "die"]}, "steps": 64}
    study["agents"] = [{"learner": "ppo", "bonus": "none"}]
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("always")
        with pytest.raises(outrider.RunError, match="3 of 3 jobs failed") as failure:
            outrider.run_study(study, workers=2, quiet=True)
    for cause in (f"exit(0) was called (in step, {__file__}", "Awkward: this and that", "EXIT(0)"):
        assert cause in str(failure.value)
    assert [(w.category, w.filename) for w in shown if "floor" in str(w.message)] == [
        (RuntimeWarning, __file__)
    ]


MODULE = """
import ctypes, os, pathlib, sys
import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

class Env(CartPoleEnv):
    def step(self, action):
        if os.environ.get("FAULT") == "exit":
            sys.exit(0)
        if os.environ.get("FAULT") == "hang":
            pathlib.Path(f"hung-{os.getpid()}").touch()
            # This waits for a lock that it holds, keeps the GIL, and outlasts any signal.
            lock = ctypes.create_string_buffer(64)
            for _ in range(2):
                ctypes.PyDLL(None).pthread_mutex_lock(lock)
        return super().step(action)

gymnasium.register("Faulty-v0", Env, max_episode_steps=5)
"""
FAULTY = ["--env", "faulty:Faulty-v0", "--bonus", "none", "--steps", "64", "--out", "run"]


def test_exiting_on_import_or_in_eval_gives_status_1(monkeypatch):
    Path("faulty.py").write_text(MODULE)
    Path("leaving.py").write_text("import sys\nsys.exit(0)")
    monkeypatch.syspath_prepend(Path.cwd())
    imported = CliRunner().invoke(app, ["train", "--env", "leaving:Env-v0"])
    assert imported.exit_code == 1 and "leaving.py, line 2" in imported.stderr

    assert CliRunner().invoke(app, ["train", *FAULTY]).exit_code == 0
    monkeypatch.setenv("FAULT", "exit")
    played = CliRunner().invoke(app, ["eval", "run", *FAULTY[:2]])
    assert played.exit_code == 1 and "faulty.py, line 9" in played.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ends a worker that holds the GIL")
@pytest.mark.parametrize(
    ("workers", "name", "status"), [(2, "SIGKILL", -9), slow(2, "SIGINT", 130), (1, "SIGINT", -9)]
)
def test_a_run_that_hangs_in_c_can_be_ended_and_leaves_nothing(monkeypatch, workers, name, status):
    Path("faulty.py").write_text(MODULE)
    monkeypatch.setenv("FAULT", "hang")
    running = start(*FAULTY, "--seeds", 2, "--workers", workers)
    family = [psutil.Process(running.pid)]
    try:
        wait_for(lambda: len(list(Path().glob("hung-*"))) == workers)
        family += family[0].children(recursive=True)
        running.send_signal(getattr(signal, name))
        if name == "SIGINT":
            with pytest.raises(subprocess.TimeoutExpired):
                running.wait(1)  # The first waits for a checkpoint.
            running.send_signal(signal.SIGINT)
        assert running.wait(30) == status
        wait_for(lambda: all(map(is_gone, family)), seconds=10)
    finally:
        for process in family:
            if not is_gone(process):
                process.kill()


def test_ctrl_c_saves_a_run_whose_environments_have_processes():
    settings = ["backend=processes", "num_envs=2", "eval_every=500", "eval_episodes=1"]
    command = ["--env", "CartPole-v1", "--bonus", "none", "--out", "run"]
    running = start(*command, *(word for setting in settings for word in ("--set", setting)))
    wait_for(lambda: any(path.stat().st_size > 500 for path in Path().glob("run/runs/*/*/events*")))
    children = psutil.Process(running.pid).children(recursive=True)
    os.killpg(running.pid, signal.SIGINT)
    assert running.communicate()[1] == "Stopped. The same command continues from here.\n"
    assert list(Path().glob("run/runs/*/*/checkpoint.pt"))
    wait_for(lambda: all(map(is_gone, children)), seconds=10)


@pytest.mark.parametrize(("leave", "text"), [(sys.exit, r"exit\(0\)"), (os._exit, "status 0")])
def test_an_environment_that_leaves_its_own_process_fails_the_run(train, leave, text):
    class Leaving(Counter):
        def step(self, action):
            leave(0)

    with pytest.raises(outrider.RunError, match=text):
        train(Leaving, backend="processes", num_envs=1, **QUICK)
