"""Adam as a module: its state is buffers, and a step can be captured in a CUDA graph."""

from collections.abc import Iterable
from typing import cast

import torch
from torch import Tensor, nn


class Adam(nn.Module):
    """The fused kernel behind `torch.optim.Adam`, without that class's bookkeeping, which costs
    more than a small network's update.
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
        gradients = list(torch.autograd.grad(loss, self.trained, allow_unused=True))
        with torch.no_grad():
            self._descend(gradients)

    def _descend(self, gradients: list[Tensor]) -> None:
        for index, (gradient, weight) in enumerate(zip(gradients, self.trained, strict=True)):
            # The kernel walks memory in order, so a gradient must be laid out like its weight.
            if gradient is None or gradient.stride() != weight.stride():
                gradients[index] = torch.zeros_like(weight).add_(
                    0 if gradient is None else gradient
                )
        divisor = None
        if self.max_grad_norm:
            norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
            divisor = norm.div_(self.max_grad_norm).clamp_(min=1)
        *moments, step = cast(Iterable[Tensor], self._buffers.values())
        torch._fused_adam_(
            self.trained,
            gradients,
            moments[: len(gradients)],
            moments[len(gradients) :],
            [],
            [step.add_(1)] * len(gradients),
            lr=self.lr,
            beta1=0.9,
            beta2=0.999,
            weight_decay=0.0,
            eps=self.eps,
            amsgrad=False,
            maximize=False,
            grad_scale=divisor,
        )
