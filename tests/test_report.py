import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import slow

import outrider
from outrider.envs.finite.mdp import Picture
from outrider.report.content import gather
from outrider.report.latex import tabular
from outrider.report.tables import Table, results_table
from outrider.report.verdicts import verdict
from outrider.study.storage.store import Store

HOSTILE = "</script><img src=x onerror=\"document.title='run'\"> $\\x$ & 50%_κ"
STUDY = {
    "title": HOSTILE,
    "preset": "thesis",
    "steps": 4000,
    "seeds": 8,
    "thresholds": {"steps to solve": {"value": 0.9}},
    "envs": [
        {"env": "outrider/ShortcutMaze-v0", "label": HOSTILE},
        {"env": "outrider/DeepSea-v0", "args": {"size": 8}},
    ],
    "agents": [{"label": "=Dyna-Q", "bonus": "none"}, {"label": HOSTILE, "learner": "sweep"}],
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return outrider.run_study(STUDY, out=tmp_path_factory.mktemp("study"), quiet=True).out


@pytest.fixture(scope="module")
def browser():
    webdriver = pytest.importorskip("selenium.webdriver")
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver on the path")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    offline = [
        "disable-quic",
        "no-first-run",
        "disable-background-networking",
        "disable-component-update",
        "disable-sync",
    ]
    as_root = ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    for flag in [
        "headless",
        "disable-gpu",
        "host-resolver-rules=MAP * ~NOTFOUND",
        *offline,
        *as_root,
    ]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as started:
        yield started


@pytest.mark.parametrize("width", [1280, 375])
def test_the_page_in_a_browser(folder, browser, width):
    browser.execute_cdp_cmd(
        "Emulation.setDeviceMetricsOverride",
        {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False},
    )
    browser.get((folder / "report.html").as_uri())
    run = browser.execute_script
    assert (
        browser.get_log("browser") == []
        and run("return performance.getEntriesByType('resource')") == []
    )
    assert browser.title == HOSTILE
    assert f"Overall: {HOSTILE} did best" in run(
        "return document.querySelector('.answers').innerText"
    )
    assert run("return document.documentElement.scrollWidth") <= width
    assert run(
        "return document.images.length > 5 && [...document.images].every(i => i.naturalWidth > 0)"
    )

    colours = run(
        "return [...document.querySelectorAll('.legend li')].map("
        "l => [l.innerText, l.firstChild.style.borderTop])"
    )
    assert len(colours) == 6 and len(set(map(tuple, colours))) == 2

    picture = "return [document.querySelector('canvas').toDataURL(),"
    picture += "document.querySelector('output').textContent]"
    last = run(picture)
    run(
        "const slider = document.querySelector('input');"
        "slider.value = 0; slider.dispatchEvent(new Event('input'))"
    )
    first = run(picture)
    assert (last[1], first[1]) == ("at step 4,000", "at step 50") and first[0] != last[0]


@pytest.mark.parametrize(("file_format", "start"), [slow("pdf", b"%PDF"), ("svg", b"<?xml")])
def test_figures_and_tables_export(folder, file_format, start):
    outrider.make_report(folder, out="page.html", export="paper", format=file_format)
    figures = list(Path("paper").glob(f"*.{file_format}"))
    assert all(path.read_bytes().startswith(start) for path in figures)
    assert all(
        any(kind in path.name for path in figures) for kind in ("eval_return", "maps", "profile")
    )

    table, summary = (
        pd.read_csv("paper/1-2-outrider-deepsea-v0-results.csv"),
        pd.read_csv(folder / "summary.csv"),
    )
    assert table.agent[0] == "'=Dyna-Q" and table["seeds within budget (steps to solve)"][1] == 8
    assert table["AULC mean"][1] == pytest.approx(summary.aulc[-8:].mean())
    latex = Path("paper/1-2-outrider-deepsea-v0-results.tex").read_text()
    assert latex.isascii() and r"\& 50\%\_$\kappa$" in latex and r"$\pm$" in latex
    assert "outrider/DeepSea-v0" in latex and r"95\% t intervals" in latex


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex on the path")
def test_exported_tables_compile(folder):
    outrider.make_report(folder, out="page.html", export="paper")
    tables = [rf"\input{{{path.as_posix()}}}\par" for path in Path("paper").glob("*.tex")]
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    Path("main.tex").write_text("\n".join([start, *tables, r"\end{document}"]))
    done = subprocess.run(["pdflatex", "-halt-on-error", "main"], capture_output=True, check=False)
    assert len(tables) == 3 and done.returncode == 0, done.stdout


def test_a_measure_that_no_run_has_names_no_leader():
    study = {"envs": ["outrider/BinaryTree-v0"], "agents": ["recency", "novelty"], "steps": 100}
    result = outrider.run_study(study | {"measure": "first_reward_step"}, quiet=True)
    page = (result.out / "report.html").read_text(encoding="utf-8")
    assert "no run has a value" in page and "leads with" not in page


def test_folders_are_compared_and_unlike_runs_are_not_ranked(train):
    shared = {"env": "outrider/ShortcutMaze-v0", "preset": "thesis", "seeds": 10}
    train(**shared, learner="sweep", out="a")
    train(**shared, learner="dyna", out="b")
    train(**shared, learner="dyna", steps=4000, out="short")
    train(**shared, learner="dyna", gamma=0.99, out="patient")

    def page(*folders):
        return outrider.make_report(*folders).read_text(encoding="utf-8")

    assert re.search(r"No clear winner\. .* ties with .*, at final return of 1 ± 0", page("a", "b"))
    assert "sweep + recency, decoupled" in page("a", "b") and "AULC" in page("a", "b")
    assert "No ranking: these runs differ in steps" in page("a", "short")
    assert "at final return of" in page("a", "patient")  # AULC would depend on γ
    assert "dyna" not in Path("a/report.html").read_text(encoding="utf-8")


def test_an_unfinished_study_has_a_report(folder):
    shutil.copytree(folder, "partial")
    shards = sorted(Path("partial").rglob("results*"))
    shards[0].unlink()
    assert "8 of the planned runs have no results" in outrider.make_report("partial").read_text(
        encoding="utf-8"
    )
    for shard in shards[1:]:
        shard.unlink()
    assert "32 of the planned runs" in outrider.make_report("partial").read_text(encoding="utf-8")


def sweep_of_sizes(agents, sizes, **more):
    study = {"envs": ["outrider/DeepSea-v0"], "agents": agents, "sweep": {"env.size": sizes}}
    result = outrider.run_study(study | more, steps=2000, seeds=5, quiet=True, out="sizes")
    return result.report.read_text(encoding="utf-8")


def test_agents_that_ran_at_other_values_are_compared_only_where_both_did():
    sweep_of_sizes([{"label": "A", "learner": "dyna"}], [30, 4], measure="final_return")
    claim = {"text": "B beats A", "agents": ["B"], "above": ["A"]}
    twin = {"label": "B", "learner": "dyna", "set": {"epsilon": 0.11}}
    agents = [twin, {"label": "A", "learner": "dyna"}]
    page = sweep_of_sizes(agents, [4], measure="final_return", claims=[claim])
    assert "No ranking: these runs differ in the values of env.size" in page
    assert "Not settled" in page


def test_a_sweep_of_tasks_does_not_excuse_unlike_protocols():
    agents = [{"label": str(every), "set": {"eval_every": every}} for every in (50, 100)]
    assert "No ranking: these runs differ in eval_every" in sweep_of_sizes(agents, [4, 6])


def test_a_seed_that_found_no_reward_is_ranked_at_its_budget():
    study = {"envs": ["outrider/Maze-v0"], "agents": ["recency", "novelty"], "seeds": 4}
    result = outrider.run_study(study | {"measure": "first_reward_step"}, steps=500, quiet=True)
    (panel,) = gather([Store(result.out)])[0].panels
    lucky, steady = panel.series
    lucky.results.scores["first_reward_step"] = np.array([1, 2, np.nan, np.nan])
    steady.results.scores["first_reward_step"] = np.array([10.0, 11, 12, 13])
    assert f"{steady.label} leads with" in verdict(panel)


def test_a_sweep_of_sizes_gives_each_agent_one_line():
    agents = [{"label": "A", "bonus": "recency"}, {"label": "B", "bonus": "none"}]
    study = {"envs": ["outrider/DeepSea-v0"], "agents": agents, "sweep": {"env.size": [8, 10, 12]}}
    page = outrider.run_study(study, steps=2000, seeds=5, quiet=True).report.read_text(
        encoding="utf-8"
    )
    assert "A did best, with AULC averaged over size" in page


def test_a_huge_mazes_heatmaps_are_stored_as_they_are_shown(train):
    result = train("outrider/EmptyMaze-v0", env_args={"size": 400}, steps=50_000)
    assert sum(path.stat().st_size for path in result.out.rglob("*.npz")) < 10**6
    assert "Visits" in result.report.read_text(encoding="utf-8")
    cells = np.argwhere(np.ones((256, 256)))
    picture = Picture((256, 256), cells, *[None] * 3)
    blocks = picture.in_blocks(np.arange(256.0**2)[None]).reshape(256, 256)
    assert blocks[:3, :3].tolist() == [[257, 257, 259], [257, 257, 259], [769, 769, 771]]


def test_latex_gets_commands_for_greek_letters_and_guards_other_scripts():
    latex = tabular(Table("results", ["Δ → λ é 中"], []))
    assert r"$\Delta$ $\rightarrow$ $\lambda$ \'{e} \ifdefined\Umathchar 中\else[U+4E2D]" in latex


def test_seeds_that_stop_at_different_steps_are_one_agent():
    agents = [{"label": "Sweep"}, {"label": "Dyna-Q", "learner": "dyna", "bonus": "none"}]
    study = {"envs": [{"env": "outrider/DeepSea-v0", "args": {"size": 14}}], "agents": agents}
    study |= {"steps": 3000, "seeds": 5, "until": "return=0.9", "set": {"eval_every": 20}}
    study["thresholds"] = {"never": {"value": 2}}
    result = outrider.run_study(study, workers=1, quiet=True)
    stops = result.summary.query("learner == 'sweep'").steps
    assert stops.nunique() > 1 and stops.max() < 3000

    (panel,) = gather([Store(result.out)])[0].panels
    sweep, _ = panel.series
    assert verdict(panel).startswith("Sweep did best, with steps taken")
    assert list(sweep.scores("steps")) == list(stops) and set(sweep.scores("never")) == {3000}
    assert [row[:3] for row in results_table(panel).rows] == [
        ["Sweep", 5, 3000],
        ["Dyna-Q", 5, 3000],
    ]
    solved = [(stops <= step).mean() for step in sweep.results.curve_steps]
    assert sweep.bands["success_rate"][0] == pytest.approx(solved)
    panel.measure = "aulc"
    assert verdict(panel).startswith("No ranking")


def test_a_short_run_that_failed_is_not_taken_for_one_that_stopped_early(train):
    train("outrider/DeepSea-v0", steps=100, seeds=2, eval_every=20, out="run")
    train("outrider/DeepSea-v0", steps=5000, until="return=0.9", eval_every=20, out="run")
    (panel,) = gather([Store(Path("run"))])[0].panels
    assert [(list(s.results.seeds), s.budget) for s in panel.series] == [([0], 5000), ([1], 100)]
    assert verdict(panel).startswith("No ranking")
