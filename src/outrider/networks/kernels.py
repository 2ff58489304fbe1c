"""Faster routes for two operations of dense layers on a CPU, where PyTorch's own kernels come from
MKL, which leaves the widest vector instructions unused on some processors.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from outrider.accel.tape import outside_pytorch
from outrider.core.jit import entry

HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
# Smaller products do not repay oneDNN's setting up, and PyTorch sends it no fewer images.
WIDE_WEIGHTS, MANY_ROWS, IMAGES = 2**15, 256, 16


def wide_linear(values: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """A large batch is computed as a 1×1 convolution, for which oneDNN always uses AVX-512."""
    if torch.compiler.is_exporting():
        return functional.linear(values, weight, bias)
    *lead, n_in = values.shape
    rows = math.prod(lead)
    in_float32 = values.is_cpu and not torch.is_autocast_enabled("cpu")
    if not (HAS_AVX512 and in_float32 and rows >= MANY_ROWS and rows % IMAGES == 0):
        return functional.linear(values, weight, bias)
    images, kernel = values.reshape(IMAGES, -1, 1, n_in), weight.view(-1, 1, 1, n_in)
    result = functional.conv2d(images.movedim(3, 1), kernel.movedim(3, 1), bias)
    return result.movedim(1, 3).reshape(*lead, -1)


def linear_for(weight: Tensor) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
    return wide_linear if weight.numel() >= WIDE_WEIGHTS else functional.linear


@entry
def _lambert_tanh(values: NDArray) -> None:
    """Lambert's continued fraction x / (1 + x² / (3 + x² / (5 + …))), in place. It is right to a
    few of float32's last bits, and needs only arithmetic that runs as vectors.
    """
    one, saturated = np.float32(1), np.float32(9)
    for index in range(len(values)):
        x = min(max(values[index], -saturated), saturated)
        above, below = np.float32(25), one
        for odd in range(23, 0, -2):
            above, below = np.float32(odd) * above + x * x * below, above
        values[index] = min(max(x * below / above, -one), one)


class _Tanh(torch.autograd.Function):
    """In place, in a fraction of the time of PyTorch's or NumPy's."""

    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        outside_pytorch(_lambert_tanh, values.view(-1))
        context.mark_dirty(values)
        context.save_for_backward(values)
        return values

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward(gradient, *context.saved_tensors)


def tanh_(values: Tensor) -> Tensor:
    if torch.compiler.is_exporting() or not (values.is_cpu and values.is_contiguous()):
        return values.tanh_()
    return _Tanh.apply(values) if values.dtype == torch.float32 else values.tanh_()
