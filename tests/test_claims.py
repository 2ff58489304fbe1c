import outrider
from outrider.report.claims import judge
from outrider.report.content import gather
from outrider.study.storage.store import Store


def test_claims_are_judged_by_the_results_and_published_figures_are_shown():
    study = {
        "preset": "thesis",
        "seeds": 20,
        "envs": [{"env": "outrider/ShortcutMaze-v0", "label": "Shortcut"}],
        "agents": [
            {"label": "one", "mode": "integrated"},
            {"label": "two", "mode": "decoupled-intrinsic"},
        ],
        "sweep": {"beta": [0.001, 0.01]},
        "published": {"Shortcut": {"two": ["157.3 first", "157.3 second"]}},
        "claims": [
            {"text": "", "agents": ["two"], "above": ["one"]},
            {"text": "", "agents": ["one"], "above": ["two"]},
            {"text": "", "agents": ["two"], "above": ["two"]},
            {"text": "", "agents": ["one"], "varies": True},
            {"text": "", "agents": ["two"], "varies": True},
            {"text": "", "agents": ["one"], "at": [0.01], "at_most": 50},
            {
                "text": "",
                "agents": ["two"],
                "measure": "eval_return",
                "steps": (0, 200),
                "at_least": 0.5,
            },
        ],
    }
    result = outrider.run_study(study, quiet=True)
    (chapter,) = gather([Store(result.out)])
    verdicts = [judgement.verdict for judgement in judge(chapter)]
    assert verdicts == [
        "Holds",
        "Does not hold",
        "Not settled",
        "Holds",
        "Does not hold",
        "Holds",
        "Does not hold",
    ]
    assert "157.3 second" in result.report.read_text(encoding="utf-8")
