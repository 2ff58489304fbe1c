import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


def first_number(script, label, *arguments):
    done = subprocess.run(
        [sys.executable, EXAMPLES / script, *arguments],
        capture_output=True,
        text=True,
        encoding="utf-8",
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return float(re.search(f"{label}: (-?[0-9.]+)", done.stdout).group(1))


def test_a_plain_pytorch_loop_solves_deep_sea():
    assert first_number("pytorch_loop.py", "the goal") > 500


@pytest.mark.slow
def test_a_custom_bonus_explores():
    assert first_number("custom_bonus.py", "States seen") > 30


@pytest.mark.slow
def test_stable_baselines_solves_with_a_bonus_what_it_fails_without():
    pytest.importorskip("stable_baselines3")
    assert first_number("stable_baselines.py", "Mean return") > 80
    assert first_number("stable_baselines.py", "Mean return", "--no-bonus") < 5


def test_a_custom_bonus_is_named_on_the_command_line(cli):
    Path("mine.py").write_text((EXAMPLES / "custom_bonus.py").read_text())
    done = cli(
        "train",
        "--env",
        "CartPole-v1",
        "--bonus",
        "mine:Farthest*rnd",
        "--steps",
        256,
        "--seeds",
        2,
        "--out",
        "run",
    )
    assert done.returncode == 0, done.stderr
    Path("mine.py").unlink()
    assert cli("eval", "run", "--episodes", 1).returncode == 0


@pytest.mark.slow
def test_weights_and_biases_gets_the_whole_run_offline(monkeypatch):
    pytest.importorskip("wandb")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for kind in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{kind}_DIR", str(Path.cwd()))
    assert first_number("weights_and_biases.py", "Last logged step") == 20_000
    (log,) = Path("wandb").glob("offline-run-*/*.wandb")
    assert b"exploiter/value_loss" in log.read_bytes()
