import subprocess
import sys
from pathlib import Path

import gymnasium
import pandas as pd
import pytest
from typer.testing import CliRunner

from outrider.cli import app

MAZE = "--env outrider/ShortcutMaze-v0"


def invoke(line):
    return CliRunner().invoke(app, line.split())


def test_train_says_what_it_chose_what_was_learned_and_where(cli):
    done = cli(
        "train", *MAZE.split(), "--steps", 2000, "--seeds", 3, "--set", "gamma=0.9", "--out", "run"
    )
    assert done.returncode == 0, done.stderr
    assert "gamma=0.9," in done.stdout and "Solved by 3 of 3 seeds" in done.stdout
    assert str(Path("run/report.html")) in done.stdout
    assert "\x1b" not in done.stdout and done.stderr == ""
    summary = pd.read_csv("run/summary.csv")
    assert list(summary.seed) == [0, 1, 2] and set(summary.steps) == {2000}
    assert list(summary.columns[:11]) == [
        *("env", "learner", "bonus", "mode", "seed", "steps", "aulc", "final_return"),
        *("final_discounted_return", "final_train_return", "coverage"),
    ]


def test_train_leaves_out_settings_that_do_nothing_and_says_so_if_they_were_given():
    shown = invoke(
        f"train {MAZE} --learner ppo --mode integrated --steps 64 --set exploit_share=0.5"
    )
    assert "exploit_share has no effect in the integrated mode." in shown.output
    assert "clip=0.2" in shown.output and "exploiter_kl" not in shown.output


def test_a_dry_run_gives_labels_and_arguments():
    Path("mine.toml").write_text(
        'envs = [{ env = "outrider/DeepSea-v0", label = "Small sea", args = { size = 4 } }]\n'
        'agents = [{ label = "Mine" }, "novelty"]'
    )
    rows = invoke("study mine.toml --dry-run").output.splitlines()[2:4]
    assert "Small sea: Mine" in rows[0] and all("env.size=4" in row for row in rows)


def test_help_list_and_tabular_runs_never_load_pytorch():
    script = (
        "import sys, outrider.cli, outrider.listing;"
        "assert 'numba' not in sys.modules and 'pandas' not in sys.modules;"
        "outrider.train('outrider/Maze-v0', steps=100, quiet=True);"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_list_names_everything():
    assert all(
        name in invoke("list").output for name in ("dyna", "dance", "decoupled", "quickstart")
    )
    assert "planning_steps" in invoke("list settings").output


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"train {MAZE} --learner dinah", "Did you mean 'dyna'?"),
        (f"train {MAZE} --bonus recensy", "Did you mean 'recency'?"),
        (f"train {MAZE} --bonus RND", "Did you mean 'rnd'?"),
        (f"train {MAZE} --bonus recency+", "Combine bonuses as"),
        (f"train {MAZE} --mode decoupeld", "Did you mean 'decoupled'?"),
        (f"train {MAZE} --preset tesis", "Did you mean 'thesis'?"),
        (f"train {MAZE} --set gama=0.9", "Did you mean 'gamma'?"),
        (f"train {MAZE} --set gamma=1.5", "1.5 for setting 'gamma'"),
        (f"train {MAZE} --set beta=nan", "'beta'"),
        (f"train {MAZE} --set gamma", "KEY=VALUE"),
        (f"train {MAZE} --set steps=5", "not a setting"),
        (f"train {MAZE} --set batch_size=8", "is for dqn"),
        (
            f"train {MAZE} --learner dqn --bonus rnd --set bonus_featurs=8",
            "Did you mean 'features'?",
        ),
        (f"train {MAZE} --steps 0", "steps must be a whole number"),
        (f"train {MAZE} --seeds 0", "seeds must be a whole number"),
        (f"train {MAZE} --seed -1", "seed must be a whole number"),
        (f"train {MAZE} --workers 0", "workers must be"),
        (f"train {MAZE} --device tpu", "Unknown device"),
        (f"train {MAZE} --env-arg slipp=0.1", "Did you mean 'slip'?"),
        (f"train {MAZE} --env-arg obs=pixels", "Unknown obs"),
        (f"train {MAZE} --bonus none --mode decoupled", "use the mode 'integrated'"),
        (f"train {MAZE} --learner dyna --bonus rnd", "needs a deep learner"),
        (f"train {MAZE} --learner dqn --bonus recency", "needs a table"),
        ("train --env outrider/ShortcutMase-v0", "Did you mean 'outrider/ShortcutMaze-v0'?"),
        ("train --env outrider/DeepSea-v0 --env-arg size=100000", "size must be"),
        ("train --env CartPole-v1 --learner dyna", "dyna"),
        ("train --env CartPole-v1 --env-arg wind=3", "wind"),
        ("train --env no_such_module:Env-v0", "Cannot import 'no_such_module'"),
        ("train --env mine.py", "as in mine:MyEnv-v0"),
        ("train --env Mine-v7", "write FILE:Mine-v7"),
        ("train --env CartPole-v1 --set max_episode_steps=5", "--env-arg"),
        ("train --env missing.txt", "missing.txt: No such file"),
        ("train --env outrider/Maze-v0 --env-arg layout=5", "one text"),
        ("train --env FrozenLake-v1 --env-arg map_name=null", "new map each time"),
        ("train --env FrozenLake-v1 --env-arg desc=['FF','FG']", "no start"),
        ("study quickstrat", "Did you mean 'quickstart'?"),
        ("study missing.toml", "no study file"),
        ("report nowhere", "not a run folder"),
        ("list bonus", "Did you mean 'bonuses'?"),
    ],
)
def test_mistakes_get_one_message_and_status_2(line, message):
    result = invoke(line)
    assert result.exit_code == 2, result.output
    assert message in result.stderr and len(result.stderr.splitlines()) == 1
    assert not Path("runs").exists()


def test_a_bad_maze_gives_its_line_and_column(cli):
    Path("maze.txt").write_text("S..\n.?G\n")
    done = cli("train", "--env", "maze.txt")
    assert done.returncode == 2
    assert "line 2, column 2" in done.stderr and "Traceback" not in done.stderr


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "minigrid", None)
    monkeypatch.delitem(gymnasium.registry, "MiniGrid-Empty-5x5-v0", raising=False)
    result = invoke("train --env MiniGrid-Empty-5x5-v0")
    assert result.exit_code == 2 and "outrider-rl[minigrid]" in result.stderr


def test_quickstart_runs_both_papers_agents():
    result = invoke("study quickstart --steps 400 --seeds 2 --workers 1")
    assert result.exit_code == 0, result.output
    summary = pd.read_csv("runs/quickstart/summary.csv")
    assert summary.groupby(["learner", "bonus", "mode"]).ngroups == 7
    assert "DQN + DANCE" in Path("runs/quickstart/report.html").read_text(encoding="utf-8")
