"""Adam as a module: its state is buffers, and a step can be captured in a CUDA graph."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim.adam import adam


class Adam(nn.Module):
    """PyTorch's fused Adam without the Optimizer class, whose bookkeeping costs more than a small
    network's update. Build it after moving the parameters to their device.
    """

    def __init__(
        self, parameters: Iterable[Tensor], lr: float, max_grad_norm: float = 0.0, eps: float = 1e-8
    ):
        super().__init__()
        self.lr, self.max_grad_norm, self.eps = lr, max_grad_norm, eps
        self.trained = tuple(parameter for parameter in parameters if parameter.requires_grad)
        self._weights = [parameter.detach() for parameter in self.trained]
        self._means = [torch.zeros_like(weight) for weight in self._weights]
        self._squares = [torch.zeros_like(weight) for weight in self._weights]
        self._steps = [torch.zeros((), device=weight.device) for weight in self._weights]
        for name, tensors in {
            "mean": self._means,
            "square": self._squares,
            "step": self._steps,
        }.items():
            for index, tensor in enumerate(tensors):
                self.register_buffer(f"{name}{index}", tensor)

    def minimise(self, loss: Tensor) -> None:
        gradients = [
            # The fused kernel walks memory in order, so each gradient must be laid out like
            # its weight.
            gradient
            if gradient.stride() == weight.stride()
            else torch.empty_like(weight).copy_(gradient)
            for gradient, weight in zip(
                torch.autograd.grad(loss, self.trained, materialize_grads=True),
                self._weights,
                strict=True,
            )
        ]
        divisor = None
        if self.max_grad_norm:
            divisor = (nn.utils.get_total_norm(gradients) / self.max_grad_norm).clamp_(min=1)
        adam(
            self._weights,
            gradients,
            self._means,
            self._squares,
            [],
            self._steps,
            fused=True,
            grad_scale=divisor,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self.lr,
            weight_decay=0.0,
            eps=self.eps,
            maximize=False,
        )
