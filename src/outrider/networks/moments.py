"""A running mean and variance."""

import torch
from torch import Tensor, nn


class RunningMoments(nn.Module):
    """Calling it standardises its input. A feature that has never varied is only centred."""

    count: Tensor
    mean: Tensor
    variance: Tensor
    gain: Tensor
    offset: Tensor
    exempt: Tensor

    def __init__(self, size: int, exempt: Tensor | None = None):
        """Features marked `exempt` pass through unchanged."""
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(size, dtype=torch.float64))
        self.register_buffer("gain", torch.ones(size))
        self.register_buffer("offset", torch.zeros(size))
        exempt = torch.zeros(size, dtype=torch.bool) if exempt is None else exempt
        self.register_buffer("exempt", exempt, persistent=False)

    def update(self, batch: Tensor) -> None:
        """Merge a [samples, size] batch, in place, so that captured CUDA graphs see the result."""
        deviations = batch.to(torch.float32, copy=True)
        mean = deviations.mean(0)
        variance = deviations.sub_(mean).square_().mean(0)
        share = len(batch) / self.count.add_(len(batch))
        shift = mean - self.mean
        self.mean.add_(share * shift)
        self.variance.lerp_(variance + (1 - share) * shift.square(), share)
        self.gain.copy_(
            self.variance.rsqrt().masked_fill_(self.exempt | (self.variance < 1e-12), 1)
        )
        self.offset.copy_((-self.mean * self.gain).masked_fill_(self.exempt, 0))

    def forward(self, values: Tensor) -> Tensor:
        return torch.addcmul(self.offset, values.float(), self.gain)
