"""A learner from outside the package has all that a built-in one has."""

import runpy
from pathlib import Path

import pytest
from helpers import assert_same_learning

import outrider

EXAMPLE = Path(__file__).parent.parent / "examples" / "custom_learner.py"
MAZE = {"env": "outrider/EmptyMaze-v0", "env_args": {"size": 5, "obs": "xy"}}


@pytest.fixture
def soft_q(monkeypatch):
    Path("mine.py").write_text(EXAMPLE.read_text())
    monkeypatch.syspath_prepend(Path.cwd())
    return "mine:SoftQ"


@pytest.mark.slow
def test_the_example_solves_deep_sea(capsys, no_report):
    runpy.run_path(EXAMPLE, run_name="__main__")
    assert float(capsys.readouterr().out.split("Final return:")[1]) > 0.9


def test_it_continues_with_its_optimiser_as_if_it_had_never_stopped(train, no_report, soft_q):
    given = MAZE | {"learner": soft_q, "bonus": "rnd", "warmup": 64, "eval_every": 320, "tau": 0.1}
    train(**given, steps=320, out="halves")
    assert_same_learning(train(**given, steps=640, out="halves"), train(**given, steps=640))


def test_its_run_opens_without_its_code_and_plays_with_it(train, soft_q):
    result = train(**MAZE, learner=soft_q, steps=128, temperature=0.5)
    assert "temperature" in outrider.make_report(result.out).read_text(encoding="utf-8")
    with pytest.raises(outrider.UsageError, match="name the learner again"):
        outrider.load(result.out)
    played = outrider.evaluate(result.out, 1, learner=soft_q)
    assert played["return"][0] == result.summary.final_return[0]


def test_what_it_cannot_do_is_refused_by_name(train, soft_q):
    with pytest.raises(outrider.UsageError, match="needs Discrete actions"):
        train("Pendulum-v1", soft_q)
    with pytest.raises(outrider.UsageError, match="Did you mean 'temperature'"):
        train("CartPole-v1", soft_q, temprature=1)
    with pytest.raises(outrider.UsageError, match="no subclass"):
        train("CartPole-v1", "mine:Network")
