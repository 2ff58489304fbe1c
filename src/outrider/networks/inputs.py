"""From packed rows to what a network takes in: numbers, codes and images."""

from typing import NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from outrider.networks.convolutions import arranged
from outrider.networks.layout import ObservationLayout, Part
from outrider.networks.moments import RunningMoments
from outrider.networks.state import Modules

ATARI_STACK = (4, 84, 84)
CLIP = 5.0
CACHED_PIXELS = 2**18


class Features(NamedTuple):
    """Each list is empty where the space has nothing of that kind."""

    rows: Tensor
    numbers: list[Tensor]
    codes: list[Tensor]
    """Numbered on from one entry to the next, as indices into a one-hot vector."""
    images: list[Tensor]
    """`arranged` for convolutions."""


def _already_scaled(part: Part) -> np.ndarray:
    """Which numbers are declared to span [0, 1] or [-1, 1]."""
    if not isinstance(part.space, spaces.Box):
        return np.ones(part.size, bool)
    return (np.isin(part.space.low, (0, -1)) & (part.space.high == 1)).ravel()


class Inputs(nn.Module):
    """Numbers are standardised unless their bounds say they are scaled.

    For a policy, pixels are scaled by their bounds. `for_bonus` follows RND instead: every number
    and pixel is standardised, since a frozen random network cannot adapt to its input's scale, and
    of Atari's four frames only the newest is kept, unless `whole_stack`.
    """

    code_offsets: Tensor

    def __init__(
        self,
        layout: ObservationLayout,
        bfloat16: bool = False,
        for_bonus: bool = False,
        whole_stack: bool = False,
    ):
        super().__init__()
        self.layout, self.for_bonus, self.half_precision = layout, for_bonus, bfloat16
        self.numbers, self.codes, self.images = map(layout.of_kind, ("numbers", "codes", "image"))

        self.code_counts = np.concatenate([np.zeros(0, int), *(part.counts for part in self.codes)])
        offsets = torch.from_numpy(self.code_counts.cumsum() - self.code_counts).int()
        self.register_buffer("code_offsets", offsets, persistent=False)
        self.n_numbers = sum(part.size for part in self.numbers)

        scaled = np.concatenate([np.zeros(0, bool), *map(_already_scaled, self.numbers)])
        exempt = torch.from_numpy(scaled & (not for_bonus))
        self.number_moments = None if exempt.all() else RunningMoments(self.n_numbers, exempt)

        self.image_shapes = [
            (1, 84, 84)
            if for_bonus and not whole_stack and part.image_shape == ATARI_STACK
            else part.image_shape
            for part in self.images
        ]
        self.pixel_gains = [1.0 if for_bonus else 1 / part.brightest for part in self.images]
        self.pixel_moments: Modules[RunningMoments] = Modules(
            RunningMoments(int(np.prod(shape))) for shape in self.image_shapes if for_bonus
        )

    def raw_numbers(self, rows: Tensor) -> Tensor:
        return join([self.layout.read(rows, part) for part in self.numbers])

    def code_rows(self, rows: Tensor) -> Tensor:
        return (
            join([self.layout.read(rows, part) for part in self.codes])
            .int()
            .add_(self.code_offsets)
        )

    def raw_pixels(self, rows: Tensor, index: int) -> Tensor:
        channels, height, width = self.image_shapes[index]
        return self.layout.read(rows, self.images[index])[:, -channels * height * width :]

    def update(self, rows: Tensor) -> None:
        """Add observations to the running statistics."""
        if self.number_moments:
            self.number_moments.update(self.raw_numbers(rows))
        for index, moments in enumerate(self.pixel_moments):
            # In slices, which bound the memory that they take as floats.
            for piece in self.raw_pixels(rows, index).split(256):
                moments.update(piece)

    def standardise(self, pixels: Tensor, index: int) -> Tensor:
        """`arranged` pixels, each by its own statistics."""
        moments, shape = self.pixel_moments[index], self.image_shapes[index]
        gain, offset = (arranged(t.view(1, *shape)) for t in (moments.gain, moments.offset))
        dtype = torch.bfloat16 if self.half_precision else torch.float32
        result = torch.empty_like(pixels, dtype=dtype)
        # A CPU is several times faster on slices that stay in its cache as floats.
        size = len(pixels) if pixels.is_cuda else max(1, CACHED_PIXELS // gain.numel())
        for piece, target in zip(pixels.split(size), result.split(size), strict=True):
            target.copy_(torch.addcmul(offset, piece.float(), gain).clamp_(-CLIP, CLIP))
        return result

    def forward(self, rows: Tensor) -> Features:
        features = Features(rows, [], [], [])
        if self.numbers:
            numbers, moments = self.raw_numbers(rows), self.number_moments
            if moments and self.for_bonus:
                numbers = moments.forward(numbers).clamp_(-CLIP, CLIP)
            elif moments:
                # Squeezed, not clipped: the states that exploration finds lie far from the mean,
                # and the policy must still tell them apart.
                numbers = moments.forward(numbers).div_(CLIP).asinh_().mul_(CLIP)
            features.numbers.append(numbers)
        if self.codes:
            features.codes.append(self.code_rows(rows))
        for index, shape in enumerate(self.image_shapes):
            # Reordered first, while a pixel is still one byte.
            pixels = arranged(self.raw_pixels(rows, index).unflatten(1, shape))
            features.images.append(self.standardise(pixels, index) if self.for_bonus else pixels)
        return features


def join(pieces: list[Tensor]) -> Tensor:
    return pieces[0] if len(pieces) == 1 else torch.cat(pieces, dim=1)
