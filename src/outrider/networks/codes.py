"""A dense layer on one-hot codes, which need not be spelled out."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from outrider.core.jit import entry


@entry
def _sum_rows(weight: NDArray, codes: NDArray, offsets: NDArray) -> NDArray:
    sums = np.zeros((len(codes), weight.shape[1]), np.float32)
    for sample in range(len(codes)):
        for entry_ in range(len(offsets)):
            row = np.uint32(offsets[entry_] + np.uint32(codes[sample, entry_]))
            for unit in range(weight.shape[1]):
                sums[sample, unit] += weight[row, unit]
    return sums


@entry
def _spread_rows(gradient: NDArray, codes: NDArray, offsets: NDArray, n_rows: int) -> NDArray:
    spread = np.zeros((n_rows, gradient.shape[1]), np.float32)
    for sample in range(len(codes)):
        for entry_ in range(len(offsets)):
            row = np.uint32(offsets[entry_] + np.uint32(codes[sample, entry_]))
            for unit in range(gradient.shape[1]):
                spread[row, unit] += gradient[sample, unit]
    return spread


class _SumRows(torch.autograd.Function):
    """On a CPU, PyTorch's `embedding_bag` sorts its indices for the backward pass, and a product
    with the one-hot matrix is mostly zeros. Both take several times as long as these loops.
    """

    @staticmethod
    def forward(context: Any, weight: Tensor, codes: NDArray, offsets: NDArray) -> Tensor:
        context.arguments = codes, offsets, len(weight)
        return torch.from_numpy(_sum_rows(weight.detach().numpy(), codes, offsets))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        spread = _spread_rows(gradient.float().contiguous().numpy(), *context.arguments)
        return torch.from_numpy(spread), None, None


def one_hot(codes: Tensor, offsets: Tensor, n_categories: int) -> Tensor:
    hot = torch.zeros(len(codes), n_categories, device=codes.device)
    return hot.scatter_(1, codes.long() + offsets, 1.0)


class CodeLayer(nn.Module):
    """one_hot(codes) @ weight. `counts` says how many values each entry of `codes` can take."""

    offsets: Tensor

    def __init__(self, counts: NDArray, width: int):
        super().__init__()
        self._offsets = np.cumsum(counts) - counts
        self.register_buffer("offsets", torch.from_numpy(self._offsets.copy()), persistent=False)
        # Scaled by the number of entries that are hot, so that the sum has unit variance.
        self.weight = nn.Parameter(torch.randn(int(counts.sum()), width) / len(counts) ** 0.5)

    def forward(self, codes: Tensor) -> Tensor:
        weight = self.weight
        if weight.is_cuda:
            return one_hot(codes, self.offsets, len(weight)) @ weight
        if torch.is_grad_enabled() and weight.requires_grad:
            return _SumRows.apply(weight, codes.contiguous().numpy(), self._offsets)
        array = codes.contiguous().numpy()
        return torch.from_numpy(_sum_rows(weight.detach().numpy(), array, self._offsets))
