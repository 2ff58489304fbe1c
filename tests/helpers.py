from pathlib import Path

import numpy as np
import pytest

from outrider.run.shards import GROUPS
from outrider.study.storage.store import Store


def stored(result_or_folder, bonus=None):
    """The results of a folder's only configuration, or its only one with this bonus."""
    runs = Store(Path(getattr(result_or_folder, "out", result_or_folder))).runs.values()
    (run,) = [run for run in runs if bonus in (None, run.settings.bonus)]
    return run.results(GROUPS)[0]


def assert_same_learning(first, second, apart_from=()):
    """Two folders hold the same scores, curves and policies, to the bit."""
    first, second = stored(first), stored(second)
    for group in ("scores", "curves", "policy"):
        for name in getattr(first, group).keys() - {"train_seconds", *apart_from}:
            np.testing.assert_array_equal(
                getattr(first, group)[name], getattr(second, group)[name], err_msg=name
            )


def slow(*values):
    """One case of a parametrised test, which runs only with `-m slow`."""
    return pytest.param(*values, marks=pytest.mark.slow)
