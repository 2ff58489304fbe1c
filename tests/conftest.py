import os
import subprocess
import sys

import pytest

import outrider

# Tests run side by side, and threads that wait for a busy core only spin.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def train():
    """`outrider.train`, silent and in this process."""

    def run(*arguments, **keywords):
        return outrider.train(*arguments, **{"quiet": True, "workers": 1, **keywords})

    return run


@pytest.fixture
def cli():
    """The installed command, in a process of its own."""

    def run(*arguments):
        command = [sys.executable, "-m", "outrider", *map(str, arguments)]
        return subprocess.run(
            command, capture_output=True, text=True, encoding="utf-8", check=False
        )

    return run


@pytest.fixture
def no_report(monkeypatch):
    """Skip drawing the page, in tests that train many times and never read it."""
    monkeypatch.setattr("outrider.api.write_page", lambda *_: None)
