"""Checking a tape against a later eager call of its function."""

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from outrider.accel.tape import Tape


def snapshot(tape: Tape) -> list[Tensor]:
    """A copy of the state that the tape uses."""
    return [memory.clone() for memory in _state_bytes(tape)]


def replays_alike(earlier: Tape, later: Tape, state_before: list[Tensor]) -> bool:
    """Whether replaying the `earlier` tape would have given just what the `later` call gave.

    `state_before` is a `snapshot` from before that call. The state ends as the call left it.
    """
    # Equal results alone could be luck. A tensor that Python makes anew in each call, or a number
    # that it changes, shows in the trace even while its value does no harm.
    if earlier.trace != later.trace:
        return False
    state_after = snapshot(earlier)
    expected = state_after + _output_bytes(later)
    _restore(earlier, state_before)
    for kept, argument in zip(earlier.inputs, later.inputs, strict=True):
        kept.copy_(argument)
    try:
        earlier.replay()
        replayed = _state_bytes(earlier) + _output_bytes(earlier)
        return all(map(torch.equal, replayed, expected, strict=True))
    finally:
        _restore(earlier, state_after)


def _restore(tape: Tape, saved: list[Tensor]) -> None:
    for memory, contents in zip(_state_bytes(tape), saved, strict=True):
        if not torch.equal(memory, contents):  # what is only read may be read-only
            memory.copy_(contents)


def _state_bytes(tape: Tape) -> list[Tensor]:
    """Compared as bytes, NaN equals NaN and −0 differs from 0."""
    return [torch.empty(0, dtype=torch.uint8).set_(memory) for memory in tape.state.values()]


def _output_bytes(tape: Tape) -> list[Tensor]:
    outputs = [leaf for leaf in tree_leaves(tape.outputs) if isinstance(leaf, Tensor)]
    copies = [output.new_empty(output.numel()).copy_(output.flatten()) for output in outputs]
    return [copy.view(torch.uint8) for copy in copies]
