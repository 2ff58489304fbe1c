"""Saving by walking attributes, for the learners that do not yet declare what they save."""

from typing import Any

from outrider.bonuses.attributes import freeze_attributes
from outrider.networks.state import Stateful, thaw


class Walked(Stateful):
    unsaved: tuple[str, ...] = ()

    def get_extra_state(self) -> dict[str, Any]:
        state = freeze_attributes(self, set())
        return {
            name: item for name, item in state.items() if not hasattr(vars(self)[name], "_fields")
        }

    def set_extra_state(self, state: dict[str, Any]) -> None:
        for name, frozen in state.items():
            vars(self)[name] = thaw(frozen, vars(self).get(name))
