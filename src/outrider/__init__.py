"""Exploration for reinforcement learning: any learner, any bonus, integrated or decoupled."""

import pkgutil
from typing import TYPE_CHECKING, Any

from outrider.core.errors import RunError, UsageError
from outrider.envs import register_envs

if TYPE_CHECKING:
    from outrider.api import Result, make_report, run_study, train
    from outrider.bonuses.base import Bonus
    from outrider.bonuses.factory import make_bonus
    from outrider.playback import evaluate
    from outrider.policy import load

# Imported on first use, so that `--help` and tabular runs never load PyTorch.
_HOMES = {
    "Bonus": "bonuses.base",
    "Result": "api",
    "evaluate": "playback",
    "load": "policy",
    "make_bonus": "bonuses.factory",
    "make_report": "api",
    "run_study": "api",
    "train": "api",
}

__all__ = [
    "Bonus",
    "Result",
    "RunError",
    "UsageError",
    "evaluate",
    "load",
    "make_bonus",
    "make_report",
    "run_study",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'outrider' has no attribute {name!r}")
    return pkgutil.resolve_name(f"outrider.{_HOMES[name]}:{name}")


register_envs()
