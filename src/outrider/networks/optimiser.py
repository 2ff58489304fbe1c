"""Adam as a module: its state is buffers, and a step can be recorded and replayed."""

from collections.abc import Iterable
from typing import cast

import torch
from torch import Tensor, nn


class Adam(nn.Module):
    """`clip_grad_norm_`, then the kernel behind `torch.optim.Adam(fused=True)`.

    That class is not used, since making one imports PyTorch's compiler, which takes seconds, and
    its bookkeeping costs more than a small network's update.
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
        # On the weights' device, so that a CUDA graph can count its steps.
        device = self.trained[0].device if self.trained else None
        self.register_buffer("step", torch.zeros((), device=device))

    @torch.no_grad()
    def minimise(self, loss: Tensor) -> None:
        found = torch.autograd.grad(loss, self.trained, materialize_grads=True)
        if self.max_grad_norm:
            flat, gradients = self._room_for_clipping()
            torch._foreach_copy_(gradients, found)
            divisor = torch.linalg.vector_norm(flat).div_(self.max_grad_norm).clamp_(min=1)
        else:
            gradients, divisor = [*map(_laid_out, found, self.trained, strict=True)], None
        *moments, step = cast(Iterable[Tensor], self._buffers.values())
        torch._fused_adam_(
            self.trained,
            gradients,
            exp_avgs=moments[: len(gradients)],
            exp_avg_sqs=moments[len(gradients) :],
            max_exp_avg_sqs=[],
            state_steps=[step.add_(1)] * len(gradients),
            lr=self.lr,
            beta1=0.9,
            beta2=0.999,
            weight_decay=0.0,
            eps=self.eps,
            amsgrad=False,
            maximize=False,
            grad_scale=divisor,
        )

    def _room_for_clipping(self) -> tuple[Tensor, list[Tensor]]:
        """One vector, whose norm is a single operation, and a view of it for each weight."""
        sizes = [weight.numel() for weight in self.trained]
        flat = self.trained[0].new_empty(sum(sizes))
        pieces = zip(flat.split(sizes), self.trained, strict=True)
        return flat, [piece.as_strided(weight.shape, weight.stride()) for piece, weight in pieces]


def _laid_out(gradient: Tensor, weight: Tensor) -> Tensor:
    """The kernel walks memory in order, so a gradient must be laid out like its weight."""
    is_alike = gradient.stride() == weight.stride()
    return gradient if is_alike else torch.empty_like(weight).copy_(gradient)
