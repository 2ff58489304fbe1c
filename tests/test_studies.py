import math
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
from helpers import slow
from toy_envs import Counter
from typer.testing import CliRunner

import outrider
from outrider.cli import app
from outrider.run.job import Job
from outrider.study.builtin import builtin_studies, read_study
from outrider.study.plan import make_plan
from outrider.study.pools.local import LocalPool

pytestmark = pytest.mark.usefixtures("no_report")
STUDY = """
title = "Mine"
steps = 500
seeds = 2
set = { gamma = 0.9 }
envs = ["room.txt", { env = "outrider/DeepSea-v0", args = { size = 4 }, steps = 300 }]
agents = [{ learner = "dyna", bonus = "recency" }]

[sweep]
beta = [0.001, 0.1]
"""


@pytest.fixture
def study():
    Path("study").mkdir()
    Path("study/room.txt").write_text("S..\n..G")

    def write(text=STUDY, options=""):
        Path("study/mine.toml").write_bytes(text.encode())
        return CliRunner().invoke(app, f"study study/mine.toml {options}".split())

    return write


def test_a_file_gives_the_whole_grid(study):
    assert study("\ufeff" + STUDY.replace("\n", "\r\n")).exit_code == 0
    summary = pd.read_csv("runs/mine/summary.csv")
    assert summary[["env", "steps", "beta", "seed"]].values.tolist() == [
        [env, steps, beta, seed]
        for env, steps in (("room.txt", 500), ("outrider/DeepSea-v0", 300))
        for beta in (0.001, 0.1)
        for seed in (0, 1)
    ]


def test_adding_seeds_and_a_method_runs_only_what_is_new(study):
    study()
    before = pd.read_csv("runs/mine/summary.csv")
    larger = STUDY.replace("agents = [", 'agents = [{ learner = "sweep" }, ')
    dry = study(larger, "--seeds 3 --dry-run")
    assert "Runs: 24, of which 8 are stored" in dry.output and "beta=0.1" in dry.output
    assert len(list(Path("runs/mine/runs").iterdir())) == 4

    assert "Runs: 24, of which 8 are stored" in study(larger, "--seeds 3").output
    after = pd.read_csv("runs/mine/summary.csv")
    assert (
        len(after) == 24
        and len(after.merge(before, on=["run", "seed", "train_seconds", "aulc"])) == 8
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds", "seed_s", "'seed_s'. Did you mean 'seeds'?"),
        ("gamma", "gamme", "'gamme'. Did you mean 'gamma'?"),
        ("learner", "lerner", "'lerner'. Did you mean 'learner'?"),
        ("args", "arg", "'arg'. Did you mean 'args'?"),
        ("beta", "betta", "'betta'. Did you mean 'beta'?"),
        ("0.1]", "-1]", "-1 for setting 'beta'"),
        ("[0.001, 0.1]", "[]", "'sweep.beta'"),
        ("[0.001, 0.1]", "0.1", "'sweep.beta'"),
        ('title = "Mine"', 'measure = "final_retrun"', "Did you mean 'final_return'?"),
        ("seeds = 2", "seeds = 300000", "1,200,000 runs"),
        ("[0.001, 0.1]", f"{list(range(100))}\nlr = {list(range(100))}", "20,000 configurations"),
        ("500", "500 500", "line 3"),
        ("room.txt", "hall.txt", "hall.txt"),
    ],
)
def test_a_mistake_is_caught_before_anything_runs(study, old, new, message):
    result = study(STUDY.replace(old, new))
    assert result.exit_code == 2 and message in result.stderr, result.output
    assert not Path("runs").exists()


def test_a_measure_that_no_task_has_is_refused(study):
    result = study('measure = "state_coverage"\nenvs = ["CartPole-v1"]')
    assert result.exit_code == 2 and "states that can be counted" in result.stderr


@pytest.mark.parametrize(
    "name", [slow(name) if name == "tasks" else name for name in builtin_studies()]
)
def test_built_in_studies_can_be_copied_out_and_resolve(name):
    Path("copy.toml").write_bytes(CliRunner().invoke(app, ["study", name, "--show"]).stdout_bytes)
    assert read_study("copy.toml")[0] == read_study(name)[0]
    contents, folder = read_study("copy.toml")
    plan = make_plan(contents, folder)
    experiments = [contents | own for own in contents.get("experiments", [{}])]
    for experiment, section in zip(experiments, plan.manifest.sections, strict=True):
        factors = [experiment["envs"], experiment["agents"], *experiment.get("sweep", {}).values()]
        assert len(section.members) == math.prod(map(len, factors))
        assert {member.seeds for member in section.members} == {experiment.get("seeds", 1)}
    # Two agents of one experiment that came to the same settings would be compared with themselves.
    configs = {id(member.listing): member.config for member in plan.members}
    for section in plan.manifest.sections:
        labels = {}
        for listing in section.members:
            settings = configs[id(listing)].settings.model_dump_json()
            assert labels.setdefault(settings, listing.agent) == listing.agent


def test_a_failed_run_is_reported_and_the_others_go_on():
    envs = [{"env": Counter, "args": {"fault": "reward"}}, Counter]
    with pytest.raises(outrider.RunError, match=r"2 of 4 jobs failed:\n.*seed \d: .*reward is NaN"):
        outrider.run_study(
            {"envs": envs, "steps": 128, "seeds": 2}, workers=2, out="run", quiet=True
        )
    assert len(pd.read_csv("run/summary.csv")) == 2


def test_a_run_that_kills_its_process_fails_alone():
    class Fatal(Counter):
        def step(self, action):
            import os

            os._exit(3)

    with pytest.raises(outrider.RunError, match="1 of 3 jobs failed"):
        envs = [Fatal, Counter, {"env": Counter, "args": {"truncates": True}}]
        outrider.run_study({"envs": envs, "steps": 128}, workers=2, out="run", quiet=True)
    assert len(pd.read_csv("run/summary.csv")) == 2


def pool_with_gpus(*gigabytes, workers=8, device="auto"):
    pool = LocalPool(workers, "auto")
    pool.cores, pool.device = 8, device
    pool.gpus = {f"cuda:{index}": size * 2**30 for index, size in enumerate(gigabytes)}
    return pool


def test_threads_and_gpus_go_to_large_images_only():
    plan = make_plan({"envs": ["ALE/Pong-v5", "CartPole-v1", "outrider/Maze-v0"], "steps": 1000})

    def needs(pool):
        return [pool.allocate(member.config) for member in plan.members]

    assert needs(pool_with_gpus()) == [(8, "cpu"), (1, "cpu"), (1, "cpu")]
    assert needs(pool_with_gpus(16, 16)) == [(4, "cuda"), (1, "cpu"), (1, "cpu")]


@pytest.mark.parametrize(
    ("gigabytes", "processes"), [((1,), [1]), ((5,), [2]), ((5, 7), [2, 2]), ((80,), [8])]
)
def test_a_gpu_gets_as_many_processes_as_its_memory_holds(monkeypatch, gigabytes, processes):
    """Threads stand in for the processes. A small run is estimated at just over 2 GiB."""
    devices = {}

    class Process(ThreadPoolExecutor):
        def submit(self, _, job, *arguments):
            assert devices.setdefault(self, job.device) == job.device
            return super().submit(time.sleep, 0.2)

        def shutdown(self, kill_workers):
            super().shutdown()

    monkeypatch.setattr("loky.ProcessPoolExecutor", lambda *_, **__: Process(1))
    config = make_plan({"envs": ["CartPole-v1"], "steps": 1000}).members[0].config
    job = Job(config.settings, config.source, config.task, [0], 1000, Path(), "cuda")
    assert len(list(pool_with_gpus(*gigabytes, device="cuda").run([job] * 12))) == 12
    assert [[*devices.values()].count(f"cuda:{n}") for n in range(len(gigabytes))] == processes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seeds = 2\nenvs = [“CartPole-v1”]", "line 2.*curly quotes"),
        (
            'envs = ["Taxi-v4"]\r\n[set]\r\ngamma = 0.9\r\nseeds = 3',
            "seeds on line 4 .* heading set",
        ),
        ('envs = ["Taxi-v4"]\n[[agents]]\n seeds=3', "seeds on line 3 .* heading agents"),
        ("seeds = 2\nenvs = " + "[" * 5000, "nested too deeply, at line 2"),
    ],
    ids=["curly", "set", "agents", "nested"],
)
def test_a_slip_in_a_study_file_is_named_with_its_line(text, message):
    Path("study.toml").write_text(text, encoding="utf-8", newline="")
    with pytest.raises(outrider.UsageError, match=message):
        outrider.run_study("study.toml", dry_run=True)
