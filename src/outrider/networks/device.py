"""Running one function eagerly on a CPU, or as a replayed graph on CUDA."""

import gc
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from outrider.core.errors import UsageError, unknown

WARMUP_CALLS = 3
# Each graph keeps its memory, so further shapes run eagerly.
MAX_GRAPHS = 4


def choose_device(name: str | torch.device) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
    except RuntimeError:
        device = torch.device("meta")
    if device.type not in ("cpu", "cuda"):
        raise UsageError(f"Unknown device {name!r}. Use auto, cpu, cuda or cuda:N.")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UsageError(f"Device {name!r} is not available: PyTorch sees no such GPU.")
    return device


def uses_bfloat16(precision: str, device: torch.device) -> bool:
    """Whether the large networks compute in bfloat16. "auto" does where the hardware has it."""
    if precision not in ("auto", "float32", "bfloat16"):
        raise unknown("precision", precision, ("auto", "float32", "bfloat16"))
    if precision != "auto":
        return precision == "bfloat16"
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


class Graphed:
    """`function` maps tensors to tensors, changes state only in place, draws no random numbers
    and never reads a tensor's value. On CUDA it is captured once for each set of shapes. What it
    returns is overwritten by the next call.
    """

    def __init__(self, function: Callable[..., Any], enabled: bool = True):
        self.function, self.enabled = function, enabled
        self._calls: dict[Any, int] = {}
        self._graphs: dict[Any, tuple[torch.cuda.CUDAGraph, list[Tensor], Any]] = {}

    def __call__(self, *arguments: Tensor) -> Any:
        if not (self.enabled and arguments[0].is_cuda):
            return self.function(*arguments)
        with torch.cuda.device(arguments[0].device):
            return self._replay(arguments)

    def _replay(self, arguments: tuple[Tensor, ...]) -> Any:
        shapes = tuple(argument.shape for argument in arguments)
        if shapes not in self._graphs:
            self._calls[shapes] = self._calls.get(shapes, 0) + 1
            if len(self._graphs) == MAX_GRAPHS:
                return self.function(*arguments)
            if self._calls[shapes] <= WARMUP_CALLS:
                return self._warm_up(arguments)
            self._graphs[shapes] = self._capture([argument.clone() for argument in arguments])
        graph, inputs, outputs = self._graphs[shapes]
        for static, argument in zip(inputs, arguments, strict=True):
            static.copy_(argument)
        graph.replay()
        return outputs

    def _capture(self, inputs: list[Tensor]) -> tuple[torch.cuda.CUDAGraph, list[Tensor], Any]:
        """Record the work without doing it."""
        # Freeing an earlier run's graph in mid-capture is an error, so the collector must wait.
        graph, collecting = torch.cuda.CUDAGraph(), gc.isenabled()
        gc.disable()
        try:
            with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
                return graph, inputs, self.function(*inputs)
        finally:
            if collecting:
                gc.enable()

    def _warm_up(self, arguments: tuple[Tensor, ...]) -> Any:
        """A real call, on a side stream as capture requires, that lets libraries set up."""
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            outputs = self.function(*arguments)
        torch.cuda.synchronize()
        return outputs
