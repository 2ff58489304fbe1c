"""A stored table of actions, which compiled evaluation takes in place of a learner."""

from numpy.typing import NDArray

from outrider.core.jit import inlined


@inlined
def greedy(actions: NDArray, state: int) -> int:
    return actions[state]
