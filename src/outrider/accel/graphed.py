"""Recording a function once and replaying it: as a graph on CUDA, and from a tape on a CPU."""

import gc
import inspect
import weakref
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from outrider.accel.tape import Tape

WARMUP_CALLS = 3
# Each recording keeps its memory, so further shapes run eagerly.
MAX_RECORDINGS = 4


class _Recording(NamedTuple):
    replay: Callable[[], None]
    inputs: list[Tensor]
    outputs: Any


class Graphed:
    """`function` maps tensors to tensors, changes state only in place, draws no random numbers
    and never reads a tensor's value. It is recorded once for each set of shapes, and from then on
    the Python numbers that it reads are fixed, and the tensors must not move in memory. What it
    returns is overwritten by the next call.
    """

    def __init__(self, function: Callable[..., Any], enabled: bool = True):
        # A method's owner usually owns this too, and a cycle would keep a finished run in memory.
        self._function = (
            weakref.WeakMethod(function) if inspect.ismethod(function) else lambda: function
        )
        self.enabled = enabled
        self._calls: Counter[Any] = Counter()
        self._recordings: dict[Any, _Recording | None] = {}
        """None where it was too large to keep."""

    @property
    def function(self) -> Any:
        return self._function()

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy's recordings would not refer to the copy's weights.
        return Graphed, (self.function, self.enabled)

    def __call__(self, *arguments: Tensor) -> Any:
        shapes = tuple([argument.shape for argument in arguments])
        if recording := self._recordings.get(shapes):
            for kept, argument in zip(recording.inputs, arguments, strict=True):
                kept.copy_(argument)
            recording.replay()
            return recording.outputs
        if not self._may_record(shapes, arguments[0].device):
            return self.function(*arguments)
        if not arguments[0].is_cuda:
            return self._tape(shapes, arguments)
        self._calls[shapes] += 1
        with torch.cuda.device(arguments[0].device):
            if self._calls[shapes] <= WARMUP_CALLS:
                return self._warm_up(arguments)
            self._recordings[shapes] = self._capture(_copies(arguments))
        return self(*arguments)

    def _may_record(self, shapes: Any, device: torch.device) -> bool:
        if (
            not self.enabled
            or shapes in self._recordings
            or len(self._recordings) >= MAX_RECORDINGS
        ):
            return False
        # A caller's autocast would hand it stale copies of weights, and anomaly mode reads values.
        return not (torch.is_autocast_enabled(device.type) or torch.is_anomaly_enabled())

    def _tape(self, shapes: Any, arguments: tuple[Tensor, ...]) -> Any:
        """Do the work, and record it."""
        with_gradients, inputs = torch.is_grad_enabled(), _copies(arguments)
        with torch.inference_mode(False), torch.set_grad_enabled(with_gradients), Tape() as tape:
            outputs = self.function(*inputs)
        self._recordings[shapes] = (
            _Recording(tape.replay, inputs, outputs) if tape.is_whole else None
        )
        return outputs

    def _capture(self, inputs: list[Tensor]) -> _Recording:
        """Record the work without doing it."""
        # Freeing an earlier run's graph in mid-capture is an error, so the collector must wait.
        graph, collecting = torch.cuda.CUDAGraph(), gc.isenabled()
        gc.disable()
        try:
            with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
                outputs = self.function(*inputs)
        finally:
            if collecting:
                gc.enable()
        return _Recording(graph.replay, inputs, outputs)

    def _warm_up(self, arguments: tuple[Tensor, ...]) -> Any:
        """A real call, on a side stream as capture requires, that lets libraries set up."""
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            outputs = self.function(*arguments)
        torch.cuda.synchronize()
        return outputs


@torch.inference_mode(False)  # or only callers in that mode could write to them
def _copies(arguments: tuple[Tensor, ...]) -> list[Tensor]:
    return [argument.detach().clone() for argument in arguments]
