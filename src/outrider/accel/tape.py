"""The CPU's counterpart of a CUDA graph: a function's kernels, recorded once and replayed.

On small networks, Python, autograd and allocation take longer than the arithmetic. A replay does
the same arithmetic in the same memory and nothing else, so its results are the same to the bit.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, UntypedStorage
from torch.overrides import TorchFunctionMode, redispatch_function
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode
from torch.utils._pytree import tree_map, tree_map_only

from outrider.accel.steps import Step, replay_step, tensors_in

# A tape keeps every intermediate result. Past this, arithmetic is nearly all of the cost anyway.
MAX_OWN_BYTES = 2**24
# Checking a tape takes two copies of the weights and other state that the function uses.
MAX_STATE_BYTES = 2**28
UNREPEATABLE = {
    torch.Tag.data_dependent_output,
    torch.Tag.dynamic_output_shape,
    torch.Tag.nondeterministic_seeded,
}
# These hand a tensor's values to Python without running any kernel that a tape would see.
READERS = {
    Tensor.tolist,
    Tensor.numpy,
    Tensor.__array__,
    Tensor.__dlpack__,
    Tensor.__reduce_ex__,
    Tensor.apply_,
    Tensor.map_,
    Tensor.map2_,
}


class Tape(TorchDispatchMode):
    """One call of a function, backward passes included. The tape keeps the `inputs` as its own."""

    def __init__(self, function: Callable[..., Any], inputs: list[Tensor]):
        super().__init__()
        self.inputs, self.steps = inputs, list[Step]()
        self.trace: list[Any] = []
        """What each step does, and to which memory, in a form that two tapes can compare."""
        self.state: dict[int, UntypedStorage] = {}
        """By address, the memory that the steps use but did not allocate, such as weights."""
        self._own: dict[int, tuple[int, Tensor]] = {}
        """By address, the inputs and what the steps allocated, numbered in order."""
        self._own_bytes = self._state_bytes = 0
        self._claim(inputs)
        with _RefuseReaders(), self:
            self.outputs = function(*inputs)
        self._note("return", self.outputs)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operation imports the compiler, which takes seconds

    @property
    def is_too_large(self) -> bool:
        return self._own_bytes > MAX_OWN_BYTES or self._state_bytes > MAX_STATE_BYTES

    @np.errstate(all="ignore")  # as PyTorch does
    def replay(self) -> None:
        for step in self.steps:
            step()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if UNREPEATABLE.intersection(op.tags):
            raise RuntimeError(f"{op} reads a value or draws one, so it cannot be replayed.")
        kwargs = kwargs or {}
        result = op(*args, **kwargs)
        if self.is_too_large:
            return result
        given = set(map(_address, tensors_in([args, *kwargs.values()])))
        new = [tensor for tensor in tensors_in(result) if _address(tensor) not in given]
        writes = op._schema.is_mutable and torch.Tag.inplace_view not in op.tags
        if writes or new:  # anything else makes a view, which stays true by itself
            with torch._C.DisableTorchFunction():
                self._claim(new)
                self._note(op, (args, kwargs))
                # Detached, so that autograd neither follows nor reshapes the step's tensors.
                operands = tree_map_only(Tensor, Tensor.detach, (args, kwargs, result))
                self.steps.append(replay_step(op, *operands))
        return result

    def _claim(self, tensors: list[Tensor]) -> None:
        for tensor in filter(Tensor.numel, tensors):
            self._own[_address(tensor)] = len(self._own), tensor.detach()
            self._own_bytes += tensor.nbytes

    def _note(self, op: Any, operands: Any) -> None:
        self.trace.append((op, tree_map(self._describe, operands)))

    def _describe(self, value: Any) -> Any:
        """A tensor by its place in memory, which may be new to `state`, and the rest by value."""
        if not isinstance(value, Tensor):
            return repr(value)
        address = _address(value)
        if address not in self._own and address not in self.state:
            self.state[address] = value.untyped_storage()
            self._state_bytes += self.state[address].nbytes()
        memory = ("own", self._own[address][0]) if address in self._own else ("state", address)
        return memory, value.storage_offset(), value.shape, value.stride(), value.dtype


class _RefuseReaders(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in READERS:
            raise RuntimeError(f"{func.__name__} reads values, so it cannot be replayed.")
        if func in (torch.autograd.grad, torch.autograd.backward, Tensor.backward):
            # PyTorch suspends a mode inside each call, but a backward pass may run more Python.
            with self:
                return redispatch_function(func, types, args, kwargs or {})
        return func(*args, **(kwargs or {}))


def outside_pytorch(function: Callable[..., Any], *tensors: Tensor) -> None:
    """Call a NumPy or Numba function on arrays that share the tensors' memory, so that a tape
    repeats the call. The function must write its results into those arrays.
    """
    with torch._C.DisableTorchFunction():
        arrays = [tensor.detach().numpy() for tensor in tensors]
        function(*arrays)
        tape = _get_current_dispatch_mode()
        if isinstance(tape, Tape) and not tape.is_too_large:
            tape._note(function, tensors)
            tape.steps.append(functools.partial(function, *arrays))


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
