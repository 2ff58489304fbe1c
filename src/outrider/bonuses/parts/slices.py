"""Working on a large batch a slice at a time, so that memory stays bounded."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from outrider.core.transitions import Transitions


def slice_size(rows: Tensor) -> int:
    """How many packed observations to take at a time: about 4 MB of them on a CPU."""
    size = min(max(2**22 // (rows.shape[1] * rows.element_size()), 64), 1024)
    return 8 * size if rows.is_cuda else size


@torch.no_grad()
def in_slices(function: Callable[[Any], Any], batch: Tensor | Transitions) -> Tensor:
    """`function` of packed observations or of transitions, as floats. It may answer in NumPy."""
    rows = batch if isinstance(batch, Tensor) else batch.obs
    size = slice_size(rows)

    def apply(piece: Tensor | Transitions) -> Tensor:
        values = function(piece)
        if isinstance(values, Tensor):
            return values.float()
        return torch.tensor(values, dtype=torch.float32, device=rows.device)

    if len(rows) <= size:
        return apply(batch)
    take = batch.__getitem__ if isinstance(batch, Tensor) else batch.select
    return torch.cat([apply(take(slice(at, at + size))) for at in range(0, len(rows), size)])
