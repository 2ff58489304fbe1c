"""The manual's examples run, and its links lead somewhere."""

import re
import tomllib
from pathlib import Path

import pytest

import outrider

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    return [
        pytest.param(code, id=page.name)
        for page in PAGES
        for code in re.findall(
            f"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL
        )
    ]


@pytest.mark.parametrize("code", blocks("python"))
def test_python_examples_run(code):
    exec(code, {"__name__": "example"})


@pytest.mark.parametrize("text", blocks("toml"))
def test_study_examples_run(text):
    assert len(outrider.run_study(tomllib.loads(text), quiet=True).summary)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
