"""A command finds its stored run whatever today's defaults are, and never finds another's."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import outrider
from outrider.study.config import catalogue
from outrider.study.plan import make_plan
from outrider.study.storage.store import Store
from outrider.tabular.settings import TabularSettings

pytestmark = pytest.mark.usefixtures("no_report")
FIXTURES = Path(__file__).parent / "fixtures"
MAZE = "outrider/Maze-v0"
TINY_PPO = {"env": "CartPole-v1", "learner": "ppo", "final_episodes": 1, "eval_episodes": 1}


def runs(folder="run"):
    return list(Store(Path(folder)).runs.values())


@pytest.fixture
def change_defaults(monkeypatch):
    def change(**values):
        if learner := values.pop("learner", None):
            monkeypatch.setattr(catalogue, "default_learner", lambda *_: learner)
        axes = {axis: values.pop(axis) for axis in ("bonus", "mode") if axis in values}
        for model in catalogue.LEARNERS.values():
            outline, defaults = model.outline, model.defaults
            monkeypatch.setattr(model, "outline", lambda task, f=outline: f(task)._replace(**axes))
            monkeypatch.setattr(model, "defaults", lambda *given, f=defaults: f(*given) | values)

    return change


@pytest.mark.parametrize("out", ["run", None])
def test_a_run_continues_after_its_defaults_change(train, change_defaults, capsys, out):
    first = train(MAZE, steps=1000, gamma=0.9, out=out)
    (stored,) = runs(first.out)
    change_defaults(learner="dyna", bonus="novelty", mode="integrated", final_episodes=3)
    second = train(MAZE, steps=2000, gamma=0.9, out=out, quiet=False)
    assert second.out == first.out and list(second.summary.steps) == [2000]
    assert [run.settings for run in runs(first.out)] == [stored.settings]
    (line,) = [line for line in capsys.readouterr().out.splitlines() if "today's" in line]
    for difference in ("learner=sweep (now dyna)", "bonus=recency (now novelty)", "(now 3)"):
        assert difference in line


def test_a_setting_that_todays_default_learner_lacks_still_finds_its_run(train, change_defaults):
    train(MAZE, steps=100, backups=8, out="run")
    change_defaults(learner="dyna")
    assert list(train(MAZE, steps=200, backups=8, out="run").summary.learner) == ["sweep"]
    with pytest.raises(outrider.UsageError, match="is for sweep"):
        train(MAZE, steps=200, backups=9, out="run")


@pytest.mark.parametrize("choice", [{"gamma": 0.5}, {"bonus": "novelty"}, {"preset": "thesis"}])
def test_what_the_user_chose_never_passes_for_a_default(train, choice):
    chosen = train(MAZE, steps=100, out="run", **choice).summary.run[0]
    assert train(MAZE, steps=100, out="run").summary.run[0] != chosen
    assert train(MAZE, steps=100, out="run", **choice).summary.run[0] == chosen


def test_giving_the_stored_value_continues_and_giving_another_does_not(train, change_defaults):
    change_defaults(gamma=0.5)
    first = train(MAZE, steps=100, out="run").summary.run[0]
    change_defaults(gamma=0.6, final_episodes=3)
    assert train(MAZE, steps=100, gamma=0.5, out="run").summary.run[0] == first
    # This new run has exactly today's defaults, and is still not the first command's.
    assert train(MAZE, steps=100, gamma=0.6, out="run").summary.run[0] != first
    assert train(MAZE, steps=100, out="run").summary.run[0] == first


def test_two_commands_that_once_meant_one_run_both_keep_it(train, change_defaults):
    change_defaults(gamma=0.5)
    train(MAZE, steps=100, gamma=0.5, out="run")
    train(MAZE, steps=100, out="run")
    change_defaults(gamma=0.6)
    train(MAZE, steps=100, out="run")
    assert len(runs()) == 1


def test_a_study_continues_even_if_a_schedule_has_a_new_default(change_defaults, monkeypatch):
    study = {"envs": [MAZE], "agents": [{}, "recency", "none"], "sweep": {"gamma": [0.5, 0.9]}}
    first = outrider.run_study(study, steps=1000, workers=1, out="run", quiet=True).summary
    change_defaults(bonus="novelty", final_episodes=3)
    monkeypatch.setattr(TabularSettings, "schedules", lambda *_: {"eval_every": 500})
    second = outrider.run_study(study, steps=2000, workers=1, out="run", quiet=True).summary
    assert len(first) == 4 and sorted(second.run) == sorted(first.run)


def test_a_bonus_that_only_a_record_names_is_not_imported(train, monkeypatch):
    train(**TINY_PPO, steps=64, out="run")
    Path("planted.py").write_text("open('imported', 'w')")
    monkeypatch.syspath_prepend(Path.cwd())
    (path,) = Path("run").rglob("settings.json")
    record = json.loads(path.read_text())
    record["settings"]["bonus"] = "planted:Bonus"
    path.write_text(json.dumps(record))
    with pytest.raises(outrider.UsageError, match=r"settings\.json no longer has the settings"):
        train(**TINY_PPO, steps=64, out="run")
    assert not Path("imported").exists()


def test_the_precision_is_chosen_once(train, monkeypatch, capsys):
    for steps, hardware_has_it in ((64, False), (128, True)):
        monkeypatch.setattr(
            "outrider.networks.device.has_bfloat16", lambda _, has=hardware_has_it: has
        )
        train(**TINY_PPO, steps=steps, precision="auto", out="run", quiet=False)
    assert [run.settings.precision for run in runs()] == ["float32"]
    assert "precision=float32 (now bfloat16)" in capsys.readouterr().out


def test_an_old_record_keeps_the_precision_that_it_first_continues_in(monkeypatch):
    shutil.copytree(FIXTURES / "format-1", "run")
    for steps, hardware_has_it in ((288, False), (320, True)):
        monkeypatch.setattr(
            "outrider.networks.device.has_bfloat16", lambda _, has=hardware_has_it: has
        )
        outrider.run_study(
            FIXTURES / "format-1.toml", steps=steps, workers=1, out="run", quiet=True
        )
    assert [run.flat.get("precision") for run in runs()] == ["float32", None, "float32", None]
    assert set(pd.read_csv("run/summary.csv").steps) == {320}


# Each release resolved these commands, and its records were kept. Never write them again.
OLD_RECORDS = json.loads((FIXTURES / "old-records.json").read_text())


@pytest.mark.parametrize("release", OLD_RECORDS["records"])
def test_each_old_record_is_found_by_its_own_command_alone(release, change_defaults):
    commands, records = OLD_RECORDS["commands"], OLD_RECORDS["records"][release]
    for name, record in zip(commands, records, strict=True):
        Path("run/runs", name).mkdir(parents=True)
        Path("run/runs", name, "settings.json").write_text(json.dumps(record))
    Path("run/outrider.json").write_text('{"format": 1}')
    change_defaults(gamma=0.123, horizon=7, beta=0.321, final_episodes=5, mode="integrated")

    def found(command, stored):
        plan = make_plan(command, stored=lambda env: [r for r in stored if r.settings.env == env])
        continues = plan.members[0].config.continues
        return continues and continues.name

    stored = runs()
    for name, command in commands.items():
        assert found(command, stored) == name
        assert found(command, [run for run in stored if run.folder.name != name]) is None
