"""Adam as a module: its state is buffers, and a step can be captured in a CUDA graph."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn


class Adam(nn.Module):
    """The fused kernel behind `torch.optim.Adam`, without that class's bookkeeping, which costs
    more than a small network's update. Build it after moving the parameters to their device.
    """

    def __init__(
        self, parameters: Iterable[Tensor], lr: float, max_grad_norm: float = 0.0, eps: float = 1e-8
    ):
        super().__init__()
        self.lr, self.max_grad_norm, self.eps = lr, max_grad_norm, eps
        self.trained = tuple(parameter for parameter in parameters if parameter.requires_grad)
        self._weights = [parameter.detach() for parameter in self.trained]
        self._strides = [weight.stride() for weight in self._weights]
        self._means = [torch.zeros_like(weight) for weight in self._weights]
        self._squares = [torch.zeros_like(weight) for weight in self._weights]
        self._steps = [torch.zeros((), device=weight.device) for weight in self._weights[:1]]
        for name, tensors in {
            "mean": self._means,
            "square": self._squares,
            "step": self._steps,
        }.items():
            for index, tensor in enumerate(tensors):
                self.register_buffer(f"{name}{index}", tensor)

    def minimise(self, loss: Tensor) -> None:
        gradients = list(torch.autograd.grad(loss, self.trained, allow_unused=True))
        for index, gradient in enumerate(gradients):
            # The kernel walks memory in order, so a gradient must be laid out like its weight.
            if gradient is None or gradient.stride() != self._strides[index]:
                gradients[index] = torch.zeros_like(self._weights[index]).add_(
                    0 if gradient is None else gradient
                )
        divisor = None
        if self.max_grad_norm:
            norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
            divisor = norm.div_(self.max_grad_norm).clamp_(min=1)
        self._steps[0].add_(1)
        torch._fused_adam_(
            self._weights,
            gradients,
            self._means,
            self._squares,
            [],
            self._steps * len(gradients),
            lr=self.lr,
            beta1=0.9,
            beta2=0.999,
            weight_decay=0.0,
            eps=self.eps,
            amsgrad=False,
            maximize=False,
            grad_scale=divisor,
        )
