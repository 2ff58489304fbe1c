"""The table of modes, which the tabular and the deep learners both read."""

from typing import NamedTuple


class Role(NamedTuple):
    """One policy, which learns from the reward `extrinsic`·r_e + `intrinsic`·r_i."""

    extrinsic: float
    intrinsic: float
    explores: bool = True

    @property
    def weights(self) -> dict[str, float]:
        """The rewards that count. Leaving out the others makes β = 0 the run with no bonus."""
        weights = {"extrinsic": self.extrinsic, "intrinsic": self.intrinsic}
        return {name: weight for name, weight in weights.items() if weight}


class Mode(NamedTuple):
    description: str
    roles: tuple[Role, ...]
    """The first policy explores and the last is evaluated. Intrinsic weights are in units of β."""


EXPLOITER = Role(1.0, 0.0, explores=False)
MODES = {
    "integrated": Mode("One policy learns r_e + β·r_i", (Role(1.0, 1.0),)),
    "decoupled": Mode(
        "An explorer learns r_e + β·r_i and acts; an exploiter learns r_e",
        (Role(1.0, 1.0), EXPLOITER),
    ),
    "decoupled-intrinsic": Mode(
        "The same, but the explorer learns β·r_i alone", (Role(0.0, 1.0), EXPLOITER)
    ),
}


def is_decoupled(mode: str) -> bool:
    return len(MODES[mode].roles) > 1
