"""A running mean and variance."""

import torch
from torch import Tensor, nn

# A feature with less variance than this has only rounding errors, unless all features are tiny.
STILL, TINY = 1e-12, 1e-6
# Beyond these magnitudes, squares are lost in float32.
SQUARABLE = (1e-12, 1e15)
# Standardised inputs are kept to about this many deviations from their mean.
CLIP = 5.0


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
        low, high = SQUARABLE
        is_extreme = batch.is_floating_point() and not low < float(batch.abs().max()) < high
        deviations = batch.to(torch.float64 if is_extreme else torch.float32, copy=True)
        mean = deviations.mean(0)
        variance = deviations.sub_(mean).square_().mean(0)
        share = len(batch) / self.count.add_(len(batch))
        shift = mean - self.mean
        self.mean.add_(share * shift)
        self.variance.lerp_(variance + (1 - share) * shift.square(), share)
        largest = (self.variance + self.mean.square()).max()
        # The floor keeps the gain within float32.
        still = self.variance < (STILL * torch.where(largest < TINY, largest, 1)).clamp(min=1e-74)
        self.gain.copy_(self.variance.rsqrt().masked_fill_(self.exempt | still, 1))
        self.offset.copy_((-self.mean * self.gain).masked_fill_(self.exempt, 0))

    def forward(self, values: Tensor) -> Tensor:
        return torch.addcmul(self.offset, values.float(), self.gain)
