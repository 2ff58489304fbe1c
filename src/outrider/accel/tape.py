"""The CPU's counterpart of a CUDA graph: a function's kernels, recorded once and replayed.

On small networks, Python, autograd and allocation take longer than the arithmetic. A replay does
the same arithmetic in the same memory and nothing else, so its results are the same to the bit.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode

Step = Callable[[], Any]

# A tape keeps every intermediate result. Past this, arithmetic is nearly all of the cost anyway.
MAX_BYTES = 2**24
UNREPEATABLE = {
    torch.Tag.data_dependent_output,
    torch.Tag.dynamic_output_shape,
    torch.Tag.nondeterministic_seeded,
}
# Their results never vary, but a later step may write over them.
CONSTANTS = {"ones_like", "zeros_like", "new_zeros", "zeros", "scalar_tensor"}
# IEEE 754 fixes these results, and on few numbers NumPy takes a quarter of PyTorch's time.
EXACT = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "eq": np.equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
FEW_NUMBERS = 4096
# The commonest steps, which are quicker to call by their public names.
PRODUCTS: dict[str, Any] = {"mm": torch.mm, "addmm": torch.addmm}


class Tape(TorchDispatchMode):
    """Records what runs inside `with`, backward passes included."""

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.bytes = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operation imports the compiler, which takes seconds

    @property
    def is_whole(self) -> bool:
        return self.bytes <= MAX_BYTES

    @np.errstate(all="ignore")  # as PyTorch does
    def replay(self) -> None:
        for step in self.steps:
            step()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if UNREPEATABLE.intersection(op.tags):
            raise RuntimeError(f"{op} reads a value or draws one, so it cannot be replayed.")
        result = op(*args, **(kwargs or {}))
        if not self.is_whole:
            self.steps.clear()
            return result
        writes = op._schema.is_mutable and torch.Tag.inplace_view not in op.tags
        size = _new_bytes(result, args)
        if writes or size:  # anything else makes a view, which stays true by itself
            self.steps.append(_step(op, *map(_aliased, (args, kwargs or {}, result))))
            self.bytes += size
        return result


def outside_pytorch(function: Callable[..., Any], *arrays: Any) -> None:
    """Call a function that writes into NumPy's views of tensors, which a tape would not notice."""
    function(*arrays)
    if isinstance(tape := _get_current_dispatch_mode(), Tape):
        tape.steps.append(functools.partial(function, *arrays))


def _step(op: Any, args: Any, kwargs: dict[str, Any], result: Any) -> Step:
    """The cheapest call that computes `result` again, in the memory that it already has."""
    name = op.overloadpacket.__name__
    if name in CONSTANTS:
        return functools.partial(result.copy_, result.clone())
    if name in ("clone", "_to_copy"):
        return functools.partial(result.copy_, args[0])
    exact = EXACT.get(name.removesuffix("_"))
    if exact and len(args) == exact.nin and not kwargs and _are_few_floats(args, result):
        operands = [a.numpy() if isinstance(a, Tensor) else np.array(a, np.float32) for a in args]
        return functools.partial(exact, *operands, result.numpy())
    if op._schema.is_mutable:
        return functools.partial(op._op, *args, **kwargs)
    if name in PRODUCTS:
        return functools.partial(PRODUCTS[name], *args, **kwargs, out=result)
    if writer := _out_variant(op):
        return functools.partial(
            writer._op, *args, **kwargs, **{writer._schema.arguments[-1].name: result}
        )

    targets = [*_tensors(result)]

    def compute_and_copy() -> None:
        torch._foreach_copy_(targets, [*_tensors(op._op(*args, **kwargs))])

    return compute_and_copy


def _are_few_floats(args: Any, result: Tensor) -> bool:
    """And need no broadcasting, at which NumPy is slow."""
    return result.numel() <= FEW_NUMBERS and all(
        tensor.dtype == torch.float32 and tensor.shape in ((), result.shape)
        for tensor in _tensors(args)
    )


@functools.cache
def _out_variant(op: Any) -> Any:
    """The overload that also takes a tensor to write into. Outside the core set, some resize it."""

    def signature(arguments: Any) -> list[tuple[str, str]]:
        return [(argument.name, str(argument.type)) for argument in arguments]

    if {torch.Tag.core, torch.Tag.pointwise}.intersection(op.tags):
        for name in op.overloadpacket.overloads():
            variant = getattr(op.overloadpacket, name)
            *others, last = variant._schema.arguments
            if last.is_out and signature(others) == signature(op._schema.arguments):
                return variant
    return None


def _new_bytes(result: Any, args: Any) -> int:
    given = {tensor.untyped_storage().data_ptr() for tensor in _tensors(args)}
    return sum(t.nbytes for t in _tensors(result) if t.untyped_storage().data_ptr() not in given)


def _tensors(nested: Any) -> Iterator[Tensor]:
    if isinstance(nested, Tensor):
        yield nested
    elif isinstance(nested, list | tuple):
        for inner in nested:
            yield from _tensors(inner)


def _aliased(nested: Any) -> Any:
    """With each tensor replaced by a view that autograd neither follows nor reshapes."""
    if isinstance(nested, dict):
        return {name: _aliased(inner) for name, inner in nested.items()}
    if isinstance(nested, list | tuple):
        return [_aliased(inner) for inner in nested]
    return nested.detach() if isinstance(nested, Tensor) else nested
