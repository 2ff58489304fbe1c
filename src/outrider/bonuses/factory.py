"""From a bonus's name to the bonus."""

import pkgutil
from collections.abc import Mapping
from typing import Any

import torch
from gymnasium import Space

from outrider.bonuses import BONUSES
from outrider.bonuses.base import Bonus, Context
from outrider.core.errors import unknown
from outrider.core.settings import validated
from outrider.networks.actions import ActionLayout
from outrider.networks.device import choose_device
from outrider.networks.layout import ObservationLayout
from outrider.networks.state import seeded


def bonus_class(name: Any) -> type[Bonus]:
    if name not in BONUSES:
        raise unknown("bonus", name, BONUSES)
    return pkgutil.resolve_name(f"outrider.bonuses.{BONUSES[name][0]}")


def resolve_options(
    name: str, given: Mapping[str, Any], suggested: Mapping[str, Any]
) -> dict[str, Any]:
    kind = bonus_class(name)
    suggested = {key: value for key, value in suggested.items() if key in kind.Options.model_fields}
    return validated(kind.Options, {**suggested, **given}, "bonus option").model_dump(mode="json")


def build_bonus(name: str, context: Context, options: Mapping[str, Any]) -> Bonus:
    kind = bonus_class(name)
    with seeded(context.seed):
        return kind(context, validated(kind.Options, options, "bonus option"))


def make_bonus(
    bonus: str,
    observation_space: Space,
    action_space: Space,
    num_envs: int = 1,
    seed: int = 0,
    *,
    normalize: bool | str = True,
    horizon: int = 1000,
    device: str | torch.device = "cpu",
    **options: Any,
) -> Bonus:
    """A bonus for your own training loop; see `Bonus.process`."""
    scaling = normalize if isinstance(normalize, str) else "rms" if normalize else "none"
    layouts = ObservationLayout(observation_space), ActionLayout(action_space)
    context = Context(*layouts, num_envs, seed, horizon, scaling, choose_device(device))
    return build_bonus(bonus, context, options)
