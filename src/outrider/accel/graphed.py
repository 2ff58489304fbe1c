"""Recording a function once and replaying it: as a graph on CUDA, and from a tape on a CPU."""

import functools
import gc
import inspect
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils._python_dispatch import _get_current_dispatch_mode
from torch.utils._pytree import tree_any_only

from outrider.accel.tape import Tape
from outrider.accel.verify import replays_alike, snapshot

# The first call may set things up, so on a CPU the second and third have another chance to agree.
WARMUP_CALLS = 3
# Each recording keeps its memory, so further shapes run eagerly.
MAX_RECORDINGS = 4


class _Recording(NamedTuple):
    replay: Callable[[], None]
    inputs: list[Any]
    outputs: Any


class Graphed:
    """Calls `function`, and after the first few calls with each set of shapes, replays it.

    The function takes tensors, returns tensors or containers of them, and changes state only in
    place. Drawing random numbers or reading a tensor's value is an error. On a CPU, it is replayed
    only if two calls in a row did the same thing and a replay matched one of them to the bit;
    otherwise it stays eager.

    No check can see the future: once replay begins, the Python numbers that the function reads are
    fixed, and its tensors must not move in memory. What it returns is overwritten by the next call.
    """

    def __init__(self, function: Callable[..., Any], enabled: bool = True):
        # A method's owner usually owns this too, and a cycle would keep a finished run in memory.
        self._function = (
            weakref.WeakMethod(function) if inspect.ismethod(function) else lambda: function
        )
        self.enabled = enabled
        self._calls: Counter[Any] = Counter()
        self._unverified: dict[Any, Tape] = {}
        self._recordings: dict[Any, _Recording | None] = {}
        """None where the function stays eager."""
        self._in_numpy: dict[Any, _Recording] = {}

    @property
    def function(self) -> Any:
        return self._function()

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy's recordings would not refer to the copy's weights.
        return Graphed, (self.function, self.enabled)

    def __call__(self, *arguments: Tensor) -> Any:
        if not self.enabled or _needs_eager(arguments):
            return self.function(*arguments)
        key = _key(arguments)
        if recording := self._recordings.get(key):
            for kept, argument in zip(recording.inputs, arguments, strict=True):
                kept.copy_(argument)
            recording.replay()
            return _repacked(recording.outputs)
        is_one_too_many = key not in self._calls and len(self._calls) >= MAX_RECORDINGS
        if key in self._recordings or is_one_too_many:
            return self.function(*arguments)
        self._calls[key] += 1
        if not arguments[0].is_cuda:
            return self._tape(key, arguments)
        with torch.cuda.device(arguments[0].device):
            if self._calls[key] <= WARMUP_CALLS:
                return self._warm_up(key, arguments)
            self._recordings[key] = self._capture(_copies(arguments))
        return self(*arguments)

    def on_arrays(self, device: torch.device, *arrays: NDArray | Tensor) -> Sequence[NDArray]:
        """The same call with NumPy's arrays as its results, for a function that returns a tuple. A
        replay on a CPU then makes no tensors, which would take as long as a small network does.
        """
        shapes = tuple([array.shape for array in arrays])
        if views := self._in_numpy.get(shapes):
            for kept, array in zip(views.inputs, arrays, strict=True):
                kept[...] = array.numpy() if isinstance(array, Tensor) else array
            views.replay()
            return views.outputs
        with torch.no_grad():
            arguments = tuple(torch.as_tensor(array, device=device) for array in arrays)
            outputs = [output.cpu().numpy() for output in self(*arguments)]
            recording = self._recordings.get(_key(arguments))
        if recording and device.type == "cpu":
            inputs = [kept.numpy() for kept in recording.inputs]
            kept_outputs = [kept.numpy() for kept in recording.outputs]
            self._in_numpy[shapes] = _Recording(recording.replay, inputs, kept_outputs)
        return outputs

    def _tape(self, key: Any, arguments: tuple[Tensor, ...]) -> Any:
        """Do the work eagerly, record it, and check the previous call's recording against it."""
        earlier = self._unverified.pop(key, None)
        state_before = snapshot(earlier) if earlier else []
        with_gradients, inputs = torch.is_grad_enabled(), _copies(arguments)
        with torch.inference_mode(False), torch.set_grad_enabled(with_gradients):
            tape = Tape(self.function, inputs)
        if _has_other_effects(arguments, inputs, tape.outputs) or tape.is_too_large:
            self._recordings[key] = None
        elif earlier and replays_alike(earlier, tape, state_before):
            self._recordings[key] = _Recording(tape.replay, inputs, tape.outputs)
        elif self._calls[key] >= WARMUP_CALLS:
            self._recordings[key] = None
        else:
            self._unverified[key] = tape
        return _repacked(tape.outputs)

    def _warm_up(self, key: Any, arguments: tuple[Tensor, ...]) -> Any:
        """A real call, on the stream that will capture it, so that libraries set up beforehand."""
        inputs, stream = _copies(arguments), _capture_stream(arguments[0].device)
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            outputs = self.function(*inputs)
        torch.cuda.synchronize()
        if _has_other_effects(arguments, inputs, outputs):
            self._recordings[key] = None
        return outputs

    def _capture(self, inputs: list[Tensor]) -> _Recording:
        """Record the work without doing it."""
        # Freeing an earlier run's graph in mid-capture is an error, so the collector must wait.
        graph, collecting = torch.cuda.CUDAGraph(), gc.isenabled()
        gc.disable()
        try:
            with torch.cuda.graph(graph, stream=_capture_stream(inputs[0].device)):
                outputs = self.function(*inputs)
        finally:
            if collecting:
                gc.enable()
        return _Recording(graph.replay, inputs, outputs)


def _key(arguments: tuple[Tensor, ...]) -> tuple[Any, ...]:
    return torch.is_grad_enabled(), *[(each.shape, each.dtype) for each in arguments]


@functools.cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """All captures on a GPU share one, because cuBLAS keeps a workspace for each stream it has met,
    and autograd ties a weight to the stream that first used it.
    """
    return torch.cuda.Stream(device)


def _has_other_effects(arguments: tuple[Tensor, ...], copies: list[Tensor], outputs: Any) -> bool:
    """Whether a call wrote to its `copies` of the arguments or built an autograd graph, neither of
    which a replay would give the caller. The arguments get what was written.
    """
    written = [index for index, copy in enumerate(copies) if copy._version]
    for index in written:
        arguments[index].copy_(copies[index])
    return bool(written) or tree_any_only(Tensor, lambda output: output.requires_grad, outputs)


def _needs_eager(arguments: tuple[Tensor, ...]) -> bool:
    """Whether the caller expects something of this call that a replay would skip."""
    return (
        torch.is_autocast_enabled("cuda" if arguments[0].is_cuda else "cpu")
        or torch.is_anomaly_enabled()
        or _get_current_dispatch_mode() is not None  # such as an enclosing function's tape
        or any(argument.requires_grad for argument in arguments)
    )


def _repacked(outputs: Any) -> Any:
    """The same tensors in new containers, so that a caller may add to a dict or take from it."""
    if type(outputs) is dict:
        return {name: _repacked(output) for name, output in outputs.items()}
    return type(outputs)(map(_repacked, outputs)) if type(outputs) in (list, tuple) else outputs


@torch.inference_mode(False)  # or only callers in that mode could write to them
def _copies(arguments: tuple[Tensor, ...]) -> list[Tensor]:
    """All on one device, since a CUDA graph would take a scalar on the CPU for a constant."""
    return [argument.detach().to(arguments[0].device, copy=True) for argument in arguments]
