"""Adam as a module: its state is buffers, and a step can be recorded and replayed."""

import math
from collections.abc import Iterable
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from outrider.accel.tape import outside_pytorch
from outrider.core.jit import entry

BETA1, BETA2 = 0.9, 0.999
# On a CPU, PyTorch's kernels repay the cost of calling them only on larger layers than this.
FEW_WEIGHTS = 2**18
LANES = 128


class Adam(nn.Module):
    """`torch.optim.Adam` after `clip_grad_norm_`, without their bookkeeping, which costs more than
    a small network's update.
    """

    def __init__(
        self, parameters: Iterable[Tensor], lr: float, max_grad_norm: float = 0.0, eps: float = 1e-8
    ):
        super().__init__()
        self.lr, self.max_grad_norm, self.eps = lr, max_grad_norm, eps
        self.trained = tuple(parameter for parameter in parameters if parameter.requires_grad)
        for kind in ("mean", "square"):
            for index, weight in enumerate(self.trained):
                self.register_buffer(f"{kind}{index}", torch.zeros_like(weight))
        self.register_buffer(
            "step", torch.zeros((), device=self.trained[0].device if self.trained else None)
        )

    def minimise(self, loss: Tensor) -> None:
        gradients = torch.autograd.grad(loss, self.trained, allow_unused=True)
        *moments, step = cast(Iterable[Tensor], self._buffers.values())
        means, squares = moments[: len(gradients)], moments[len(gradients) :]
        with torch.no_grad():
            state = (
                [*self.trained],
                [*map(_laid_out, gradients, self.trained, strict=True)],
                means,
                squares,
            )
            if all(map(_is_small_and_plain, self.trained)):
                arrays = [[tensor.numpy().ravel() for tensor in tensors] for tensors in state]
                outside_pytorch(self._descend_compiled, step.numpy(), *arrays)
            else:
                self._descend_fused(step, *state)

    def _descend_compiled(
        self,
        step: NDArray,
        weights: list[NDArray],
        gradients: list[NDArray],
        means: list[NDArray],
        squares: list[NDArray],
    ) -> None:
        divisor = 1.0
        if self.max_grad_norm:
            divisor = max(math.sqrt(sum(map(_sum_of_squares, gradients))) / self.max_grad_norm, 1.0)
        step[()] = count = step.item() + 1
        for arrays in zip(weights, gradients, means, squares, strict=True):
            _descend(*arrays, count, divisor, self.lr, self.eps)

    def _descend_fused(
        self,
        step: Tensor,
        weights: list[Tensor],
        gradients: list[Tensor],
        means: list[Tensor],
        squares: list[Tensor],
    ) -> None:
        divisor = None
        if self.max_grad_norm:
            norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
            divisor = norm.div_(self.max_grad_norm).clamp_(min=1)
        torch._fused_adam_(
            weights,
            gradients,
            means,
            squares,
            [],
            [step.add_(1)] * len(gradients),
            lr=self.lr,
            beta1=BETA1,
            beta2=BETA2,
            weight_decay=0.0,
            eps=self.eps,
            amsgrad=False,
            maximize=False,
            grad_scale=divisor,
        )


def _laid_out(gradient: Tensor | None, weight: Tensor) -> Tensor:
    """Both kernels walk memory in order, so a gradient must be laid out like its weight."""
    if gradient is not None and gradient.stride() == weight.stride():
        return gradient
    return torch.zeros_like(weight).add_(0 if gradient is None else gradient)


def _is_small_and_plain(weight: Tensor) -> bool:
    is_plain = weight.is_cpu and weight.dtype == torch.float32 and weight.is_contiguous()
    return is_plain and weight.numel() <= FEW_WEIGHTS


@entry
def _sum_of_squares(values: NDArray) -> float:
    """In lanes, because a single running sum cannot use vector instructions."""
    sums = np.zeros(LANES, np.float32)
    for start in range(0, len(values), LANES):
        piece = values[start : start + LANES]
        for lane in range(len(piece)):
            sums[lane] += piece[lane] * piece[lane]
    return sums.sum()  # type: ignore[return-value]


@entry
def _descend(
    weight: NDArray,
    gradient: NDArray,
    mean: NDArray,
    square: NDArray,
    count: float,
    divisor: float,
    lr: float,
    eps: float,
) -> None:
    """w ← w − lr·m̂ / (√v̂ + ε), where m̂ and v̂ are the unbiased averages of g and g²."""
    clip, floor = np.float32(1 / divisor), np.float32(eps)
    rate, unbias = np.float32(lr / (1 - BETA1**count)), np.float32(1 / (1 - BETA2**count))
    for i in range(len(weight)):
        g = clip * gradient[i]
        mean[i] += np.float32(1 - BETA1) * (g - mean[i])
        square[i] += np.float32(1 - BETA2) * (g * g - square[i])
        weight[i] -= rate * mean[i] / (np.sqrt(unbias * square[i]) + floor)
