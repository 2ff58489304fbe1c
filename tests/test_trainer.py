"""Watching a run, stopping it, and using it at any stage."""

import io
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from helpers import assert_same_learning, stored
from rich.console import Console
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toy_envs import Counter, Toy

import outrider
from outrider.core.checks import as_steps
from outrider.report.page import write_page
from outrider.study.statistics import Estimate

pytestmark = pytest.mark.usefixtures("no_report")
MAZE = {"env": "outrider/EmptyMaze-v0", "env_args": {"size": 5, "obs": "xy"}}


class Lever(Toy):
    """One step, in which action 1 pays."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def observe(self):
        return 0

    def step(self, action):
        return 1, float(action), True, False, {}


# A compiled table, a table that Python steps, and the two deep learners.
ENGINES = {
    "compiled": {"env": "outrider/DeepSea-v0", "env_args": {"size": 6}},
    "stepped": {"env": Lever},
    "ppo": {"env": Lever, "learner": "ppo", "rollout": 16},
    "dqn": {"env": Lever, "learner": "dqn", "warmup": 64, "epsilon_steps": 100},
}
every_engine = pytest.mark.parametrize("task", ENGINES.values(), ids=ENGINES)


@every_engine
def test_a_callback_sees_each_evaluation_and_changes_nothing(train, task):
    seen = []
    watched = train(**task, steps=1100, eval_every=200, seed=3, callback=seen.append, out="watched")
    assert [(p.seed, p.steps) for p in seen] == [
        (3, step) for step in [200, 400, 600, 800, 1000, 1100]
    ]
    results = stored(watched)
    evaluated = np.isin(results.curve_steps, [p.steps for p in seen])
    returns = results.curves["eval_return"][0, evaluated]
    assert [p.eval_return for p in seen] == pytest.approx(returns)
    assert seen[-1].first_reward_step == watched.summary.first_reward_step[0]
    assert_same_learning(watched, train(**task, steps=1100, eval_every=200, seed=3))


@every_engine
def test_a_callback_that_returns_false_leaves_the_run_of_that_length(train, task):
    ended = train(**task, steps=9000, eval_every=200, callback=lambda p: p.steps < 400, out="ended")
    assert ended.summary.steps.tolist() == [400]
    assert_same_learning(ended, train(**task, steps=400, eval_every=200))


def test_a_callback_runs_in_the_callers_process_for_every_worker(train):
    seen = []

    def watch(progress):
        seen.append((progress.seed, progress.steps))
        return progress.steps < 100 * (1 + progress.seed)

    result = train(Lever, steps=1000, eval_every=100, seeds=2, workers=2, callback=watch)
    assert sorted(seen) == [(0, 100), (1, 100), (1, 200)]
    assert sorted(result.summary.steps) == [100, 200]


def test_a_callbacks_error_reaches_the_caller_and_loses_nothing(train):
    given = MAZE | {"steps": 1024, "eval_every": 512}
    with pytest.raises(ZeroDivisionError):
        train(**given, callback=lambda progress: 1 / 0, out="run")
    assert 512 <= outrider.load("run").steps < 1024
    assert_same_learning(train(**given, out="run"), train(**given))


@every_engine
@pytest.mark.parametrize("until", ["return=0.9", " Success = 0.9"])
def test_until_stops_a_solved_run_and_does_not_repeat_it(train, task, until):
    given = task | {"steps": 50_000, "eval_every": 256, "until": until}
    first, again = train(**given).summary, train(**given).summary
    assert first.steps[0] < 5000 and first.final_return[0] >= 0.9
    pd.testing.assert_frame_equal(first, again)


def test_a_study_stops_each_task_at_its_own_goal():
    envs = [{"env": Lever, "until": "return=0.9"}, {"env": Coin}]
    study = {"envs": envs, "agents": [{"learner": "sweep"}], "until": "return=2", "steps": 5000}
    study |= {"set": {"eval_every": 100}, "seeds": 2}
    steps = outrider.run_study(study, workers=1, quiet=True).summary.steps
    assert steps[:2].max() < 1000 and list(steps[2:]) == [5000, 5000]

    with pytest.raises(outrider.UsageError, match="two values of until"):
        outrider.run_study(study | {"experiments": [{}, {"until": "return=3"}]}, quiet=True)


class Coin(Lever):
    def step(self, action):
        return 1, float(self.np_random.random() < 0.5), True, False, {}


@pytest.mark.parametrize("learner", ["sweep", "ppo"])
def test_luck_neither_stops_a_run_nor_flatters_its_best_policy(train, learner):
    episodes = {"eval_every": 32, "eval_episodes": 1, "final_episodes": 200}
    result = train(Coin, learner, steps=320, until="return=0.9", **episodes)
    assert np.nanmax(stored(result).curves["eval_return"]) == 1
    assert result.summary.steps[0] == 320
    assert result.summary.best_return[0] == pytest.approx(0.5, abs=0.12)


@pytest.mark.parametrize("until", ["0.9", "success=90", "reward=3", "return=nan", "return=", 0.9])
def test_an_unreadable_goal_is_refused(train, until):
    with pytest.raises(outrider.UsageError, match="until takes"):
        train(Lever, until=until)


@pytest.mark.parametrize("learner", ["dyna", "dqn"])
def test_the_best_policy_outlives_a_collapse(train, learner):
    class Fickle(Lever):
        """From its 600th step on, the lever costs. An evaluation's copy never gets that far."""

        pulls = 0

        def step(self, action):
            self.pulls += 1
            return 1, float(action) * (1 if self.pulls < 600 else -1), True, False, {}

    settings = {"num_envs": 1, "replay_size": 256, "warmup": 0} if learner == "dqn" else {}
    episodes = {"eval_every": 500, "eval_episodes": 1, "final_episodes": 1}
    result = train(Fickle, learner, "none", steps=2000, epsilon_final=0.5, **episodes, **settings)
    assert (result.summary.best_return[0], result.summary.final_return[0]) == (1, 0)
    assert (outrider.load(result.out, best=True)(0), outrider.load(result.out)(0)) == (1, 0)


def test_a_compiled_runs_best_policy_is_measured_afresh(train):
    given = {"steps": 20_000, "eval_every": 500, "eval_episodes": 2, "final_episodes": 4000}
    result = train("FrozenLake-v1", "dyna", seeds=3, **given)
    for row in result.summary.itertuples():
        played = outrider.evaluate(result.out, 400, seed=row.seed, best=True)["return"]
        assert row.best_return == pytest.approx(played.mean(), abs=0.08)
    assert (result.summary.best_return != result.summary.final_return).any()


@pytest.mark.parametrize("learner", ["sweep", "ppo"])
def test_a_run_is_usable_while_it_goes_and_after_a_crash(train, learner, monkeypatch):
    class Fragile(Lever):
        steps = 0

        def step(self, action):
            self.steps += 1
            assert self.steps < 700, "the simulator fell over"
            return super().step(action)

    loaded = []
    given = {"steps": 5000, "eval_every": 256, "out": "run"}
    given |= {"num_envs": 1} if learner == "ppo" else {}
    with pytest.raises(outrider.RunError, match="fell over"):
        train(
            Fragile, learner, callback=lambda _: loaded.append(outrider.load("run").steps), **given
        )
    assert loaded == [256, 512] and outrider.load("run", best=True).steps >= 512
    assert len(outrider.evaluate("run", 2, env=Lever)) == 2
    assert pd.read_csv("run/summary.csv").empty
    monkeypatch.setattr("outrider.api.write_page", write_page)
    assert "Unfinished seeds" in outrider.make_report(given["out"]).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "change", [{"final_episodes": 5}, {"eval_every": 96, "eval_episodes": 2}, {"eval_greedy": True}]
)
def test_evaluating_in_another_way_does_not_train_again(train, change, monkeypatch):
    first = train(**MAZE, steps=1024, out="run")
    before = stored(first)
    monkeypatch.setattr("outrider.loop.collector.Collector.collect", None)
    second = train(**MAZE, steps=1024, out="run", **change)
    assert second.summary.episodes_played[0] == change.get("final_episodes", 32)
    assert first.summary.run[0] in pd.read_csv("run/summary.csv").run.tolist()
    policy = outrider.load("run")
    assert dict(policy.settings).items() >= change.items()
    for name, weights in policy.weights.items():
        np.testing.assert_array_equal(weights, before.policy[name][0])


def test_a_run_that_is_evaluated_anew_goes_on_learning_the_same(train):
    given = MAZE | {"rollout": 32}
    train(**given, steps=512, eval_every=100, out="run")
    train(**given, steps=1024, eval_every=70, out="run")
    whole = outrider.load(train(**given, steps=1024).out)
    for name, weights in outrider.load("run").weights.items():
        np.testing.assert_array_equal(weights, whole.weights[name])


def test_default_evaluation_gives_a_curve_within_a_tenth_of_the_steps(train):
    class Metered(Counter):
        def step(self, action):
            with open("steps", "a") as file:
                file.write(".")
            return super().step(action)

    seen = []

    def watch(progress):
        seen.append((progress.steps, Path("steps").stat().st_size))

    train(Metered, bonus="none", steps=3000, callback=watch)
    trained, stepped = seen[-1]
    assert len(seen) >= 10 and trained == 3000 < stepped <= 3300


def test_tensorboard_has_the_losses(train):
    result = train(Lever, "ppo", steps=1024, out="run")
    (folder,) = Path(result.out).glob("runs/*/seed-0")
    tags = set(EventAccumulator(str(folder)).Reload().Tags()["scalars"])
    names = "policy_loss", "value_loss", "entropy", "kl", "explained_variance"
    assert {f"{agent}/{name}" for agent in ("explorer", "exploiter") for name in names} <= tags


def test_piped_output_has_plain_lines_and_says_how_it_ended(train, capsys):
    train(Lever, "ppo", steps=4096, eval_every=1024, quiet=False)
    lines = capsys.readouterr().out.splitlines()
    assert sum(line.startswith("seed 0: step") for line in lines) == 4
    assert "Solved after 4,096 steps. The aim was success in 90% of episodes." in lines
    assert not any("\x1b" in line or "AULC" in line for line in lines)


def test_a_terminal_shows_the_run_live(train, monkeypatch):
    screen = io.StringIO()
    console = Console(file=screen, force_terminal=True, force_interactive=True, width=200)
    monkeypatch.setattr("outrider.terminal.make_console", lambda quiet: console)
    train(Lever, "ppo", steps=4096)
    for shown in ("return", "success", "first reward at step", "novelty", "steps a second", "left"):
        assert shown in screen.getvalue()


@pytest.mark.parametrize(("env", "is_barren"), [("MountainCar-v0", True), ("Pendulum-v1", False)])
def test_a_run_that_found_nothing_says_what_to_try(train, capsys, env, is_barren):
    train(env, bonus="none", steps=512, final_episodes=2, quiet=False)
    said = capsys.readouterr().out
    assert ("No reward was ever found" in said) == ("--steps 1536" in said) == is_barren


@pytest.mark.parametrize(
    ("estimate", "text"),
    [
        (Estimate(457.812, 131.7), "460 ± 130"),
        (Estimate(0.98765, 0.00213), "0.9877 ± 0.0021"),
        (Estimate(-0.0001, 0.5), "0.00 ± 0.50"),
        (Estimate(93.7123, np.nan), "93.7"),
        (Estimate(500.0, 0.0), "500 ± 0"),
    ],
)
def test_no_more_digits_than_the_interval_supports(estimate, text):
    assert str(estimate) == text


@pytest.mark.parametrize("given", ["1e6", "1_000_000", "1,000,000", "1M", " 1000k", 1e6, "1.0m"])
def test_a_million_steps_however_written(given):
    assert as_steps(given) == 10**6


@pytest.mark.parametrize("given", ["1,5M", "1.5", "many", "inf", "nan", "1e999999999", 0.5])
def test_other_steps_are_refused(train, given):
    with pytest.raises(outrider.UsageError, match="steps must be a whole number"):
        train(Lever, steps=given)


def test_networks_that_cannot_fit_in_memory_are_refused_at_once(train):
    with pytest.raises(outrider.UsageError, match="over all memory"):
        train("CartPole-v1", hidden=[16384] * 16)


def test_a_policy_that_never_ends_its_episode_does_not_use_up_the_curve(train):
    class Trap(Lever):
        """Action 0 does nothing, and is the best one."""

        def step(self, action):
            return 0, -float(action), bool(action), False, {}

    def make():
        return gymnasium.wrappers.TimeLimit(Trap(), 5000)

    seen = []
    given = {"eval_share": 0.1, "epsilon_final": 0.5, "final_episodes": 1}
    train(make, "dyna", "none", steps=40_000, callback=seen.append, **given)
    assert len(seen) > 30
