"""The cheapest way to repeat each of PyTorch's operations, in the memory that it first used."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

Step = Callable[[], Any]

# Their results never vary, but a later step may write over them.
CONSTANTS = {"ones_like", "zeros_like", "new_zeros", "zeros", "scalar_tensor"}
UNINITIALISED = {"empty", "empty_like", "new_empty"}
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
# The commonest steps, which are quicker to call by their Python names.
BY_NAME: dict[str, Any] = {
    "mm": torch.mm,
    "addmm": torch.addmm,
    "linalg_vector_norm": torch.linalg.vector_norm,
    "addcmul": torch.addcmul,
    "argmax": torch.argmax,
    "relu_": torch.relu_,
    "asinh_": torch.asinh_,
    "clamp_": torch.clamp_,
    "_foreach_copy_": torch._foreach_copy_,
    "_fused_adam_": torch._fused_adam_,
}


def replay_step(op: Any, args: Any, kwargs: dict[str, Any], result: Any) -> Step:
    """The cheapest call that computes `result` again, in the memory that it already has."""
    name = op.overloadpacket.__name__
    if name in UNINITIALISED:
        return lambda: None
    if name in CONSTANTS:
        return functools.partial(result.copy_, result.clone())
    if name in ("clone", "_to_copy"):
        return functools.partial(result.copy_, args[0])
    exact = EXACT.get(name.removesuffix("_"))
    if exact and len(args) == exact.nin and not kwargs and _are_few_floats(args, result):
        operands = [a.numpy() if isinstance(a, Tensor) else np.array(a, np.float32) for a in args]
        return functools.partial(exact, *operands, result.numpy())
    if op._schema.is_mutable:
        return functools.partial(BY_NAME.get(name, op._op), *args, **kwargs)
    if name in BY_NAME:
        return functools.partial(BY_NAME[name], *args, **kwargs, out=result)
    if writer := _out_variant(op):
        return functools.partial(
            writer._op, *args, **kwargs, **{writer._schema.arguments[-1].name: result}
        )

    targets = [*tensors_in(result)]

    def compute_and_copy() -> None:
        torch._foreach_copy_(targets, [*tensors_in(op._op(*args, **kwargs))])

    return compute_and_copy


def _are_few_floats(args: Any, result: Tensor) -> bool:
    """And need no broadcasting, at which NumPy is slow."""
    return result.numel() <= FEW_NUMBERS and all(
        tensor.dtype == torch.float32 and tensor.shape in ((), result.shape)
        for tensor in tensors_in(args)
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


def tensors_in(nested: Any) -> Iterator[Tensor]:
    if isinstance(nested, Tensor):
        yield nested
    elif isinstance(nested, list | tuple):
        for inner in nested:
            yield from tensors_in(inner)
