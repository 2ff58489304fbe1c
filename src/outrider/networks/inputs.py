"""From packed rows to what a network takes in: numbers, codes and images."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor, nn

from outrider.networks.convolutions import arranged, is_large
from outrider.networks.layout import ObservationLayout
from outrider.networks.moments import RunningMoments
from outrider.networks.parts import ATARI_STACK, Part
from outrider.networks.patches import by_rows
from outrider.networks.state import Modules

CLIP = 5.0
CACHED_PIXELS = 2**18
# A centred pixel is multiplied by this over its bound. Sprites differ little from their backdrop.
CONTRAST = 8.0
# The mean image is taken over one observation in this many, since it changes slowly.
MEAN_EVERY = 16
# Unequal weights, so that a thing which moves from one channel to another still shows.
BLEND = (0.16, 0.22, 0.28, 0.34)


class Features(NamedTuple):
    """Each list is empty where the space has nothing of that kind."""

    rows: Tensor
    numbers: list[Tensor]
    codes: list[Tensor]
    """Numbered on from one entry to the next, as indices into a one-hot vector."""
    images: list[Tensor]
    """`arranged` for convolutions, or `by_rows` for patches."""


def _already_scaled(part: Part) -> np.ndarray:
    """Which numbers are declared to span [0, 1] or [-1, 1]."""
    if not isinstance(part.space, spaces.Box):
        return np.ones(part.size, bool)
    return (np.isin(part.space.low, (0, -1)) & (part.space.high == 1)).ravel()


class Inputs(nn.Module):
    """Numbers are standardised unless their bounds say they are scaled.

    For a policy, pixels are scaled by their bounds where those give a scale. `for_bonus` follows
    RND instead: every number and pixel is standardised, since a frozen random network cannot adapt
    to its input's scale, and of Atari's four frames only the newest is kept, unless `whole_stack`.

    If `lean`, large images go to `Patches`. A policy then sees an image less the mean image, which
    leaves only what moves, and of a `frame_stack` the newest frame and its change.
    """

    code_offsets: Tensor

    def __init__(
        self,
        layout: ObservationLayout,
        bfloat16: bool = False,
        for_bonus: bool = False,
        whole_stack: bool = False,
        lean: bool = False,
        frame_stack: int = 1,
    ):
        super().__init__()
        self.layout, self.for_bonus, self.half_precision = layout, for_bonus, bfloat16
        self.pixel_type = torch.bfloat16 if bfloat16 else torch.float32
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
        self.lean = [lean and is_large(shape) for shape in self.image_shapes]
        self.centred = [
            self.lean[index] and not (for_bonus or part.standardised)
            for index, part in enumerate(self.images)
        ]
        self.shows_change = frame_stack > 1 and self.centred == [True]
        if self.shows_change:
            channels, height, width = self.image_shapes[0]
            self.image_shapes = [(2 * channels // frame_stack, height, width)]
        self.tracks_pixels = True
        measured = [
            index
            for index, part in enumerate(self.images)
            if for_bonus or part.standardised or self.centred[index]
        ]
        self._moments_of = {index: place for place, index in enumerate(measured)}
        self.pixel_gains = [
            1.0 if for_bonus or part.standardised else (CONTRAST if centred else 1) / part.brightest
            for part, centred in zip(self.images, self.centred, strict=True)
        ]
        self.pixel_moments: Modules[RunningMoments] = Modules(
            RunningMoments(int(np.prod(self.image_shapes[index]))) for index in measured
        )
        self._presumed_codes = [part for part in self.codes if part.presumed]
        self._presumed_stacks = [part for part in self.images if part.presumed]

    def raw_numbers(self, rows: Tensor) -> Tensor:
        return join([self.layout.read(rows, part) for part in self.numbers])

    def code_rows(self, rows: Tensor) -> Tensor:
        pieces = [self.layout.read(rows, part) for part in self.codes]
        if not (self._presumed_codes and any(part.refuted for part in self._presumed_codes)):
            return join(pieces).int().add_(self.code_offsets)
        # Pixels that were presumed to be symbols are spread over the symbols' categories, as
        # fractions. The networks keep their shape, and no shade is lost.
        pieces = [
            piece * torch.from_numpy(part.counts - 1).to(piece.device).double() / 255
            if part.refuted
            else piece.double()
            for piece, part in zip(pieces, self.codes, strict=True)
        ]
        return join(pieces) + self.code_offsets

    def whole_pixels(self, rows: Tensor, index: int) -> Tensor:
        """[batch, channels, height, width], without the older frames of a stack that is cut."""
        part = self.images[index]
        channels = part.image_shape[0] if part.refuted else self.image_shapes[index][0]
        return self.layout.read(rows, part).unflatten(1, part.image_shape)[:, -channels:]

    def raw_pixels(self, rows: Tensor, index: int) -> Tensor:
        """[batch, pixels] that fill `image_shapes[index]`."""
        part, (channels, height, width) = self.images[index], self.image_shapes[index]
        pixels = self.layout.read(rows, part)
        if part.refuted and channels == 1:
            planes = zip(BLEND, pixels.chunk(len(BLEND), dim=1), strict=True)
            return torch.stack([weight * plane for weight, plane in planes]).sum(0)
        return pixels[:, -channels * height * width :]

    def check_stacks(self, obs: Tensor, next_obs: Tensor, done: NDArray) -> None:
        """Learn from the first transitions whether four 84×84 channels are a stack of frames,
        which slides by one at each step. If they are not, no channel may be left out.
        """
        for part in self._presumed_stacks:
            going_on = torch.from_numpy(~done).to(obs.device)
            before, after = (
                self.layout.read(rows, part)[going_on].unflatten(1, (ATARI_STACK[0], -1))
                for rows in (obs, next_obs)
            )
            # Channels that are all alike would look the same whether they slid or not.
            telling = (before != after[:, :1]).flatten(1).any(1)
            telling |= (after != after[:, :1]).flatten(1).any(1)
            slid = (before[:, 1:] == after[:, :-1]).flatten(1).all(1)
            if telling.any():
                part.refuted |= bool(slid[telling].float().mean() < 0.5)
                self._presumed_stacks = [p for p in self._presumed_stacks if p is not part]

    def update(self, rows: Tensor) -> None:
        """Add observations to the running statistics."""
        if self.number_moments:
            self.number_moments.update(self.raw_numbers(rows))
        for index, place in self._moments_of.items() if self.tracks_pixels else ():
            part, moments = self.images[index], self.pixel_moments[place]
            if part.refuted and self.image_shapes[index][0] == 1 and not moments.count:
                warnings.warn(
                    f"{part.label('The observation')} has the shape of Atari's stack of frames, "
                    "but is not one. A bonus's networks see a blend of its four channels; set the "
                    "bonus option whole_stack to show them each.",
                    stacklevel=2,
                )
            # In slices, which bound the memory that they take as floats.
            for piece in rows[:: MEAN_EVERY if self.centred[index] else 1].split(256):
                moments.update(self.raw_pixels(piece, index))

    def standardise(self, pixels: Tensor, index: int) -> Tensor:
        """`arranged` pixels, each by its own statistics."""
        moments, shape = self.pixel_moments[self._moments_of[index]], self.image_shapes[index]
        gain, offset = (
            self._arranged(t.view(1, *shape), index) for t in (moments.gain, moments.offset)
        )
        result = torch.empty_like(pixels, dtype=self.pixel_type)
        # A CPU is several times faster on slices that stay in its cache as floats.
        size = len(pixels) if pixels.is_cuda else max(1, CACHED_PIXELS // gain.numel())
        for piece, target in zip(pixels.split(size), result.split(size), strict=True):
            target.copy_(torch.addcmul(offset, piece.float(), gain).clamp_(-CLIP, CLIP))
        return result

    def centre(self, pixels: Tensor, index: int) -> Tensor:
        """`by_rows` pixels less their means. The older of two frames becomes their difference."""
        mean = self.pixel_moments[self._moments_of[index]].mean.view(1, *self.image_shapes[index])
        values, mean = pixels.to(self.pixel_type, copy=True), by_rows(mean).to(self.pixel_type)
        if not self.shows_change:
            return values.sub_(mean)
        older, newest = values.chunk(2, dim=2)
        older.sub_(newest)
        newest.sub_(mean.chunk(2, dim=2)[1])
        return values

    def _arranged(self, images: Tensor, index: int) -> Tensor:
        return by_rows(images) if self.lean[index] else arranged(images)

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
            pixels = self._arranged(self.raw_pixels(rows, index).unflatten(1, shape), index)
            if self.centred[index]:
                pixels = self.centre(pixels, index)
            elif index in self._moments_of:
                pixels = self.standardise(pixels, index)
            features.images.append(pixels)
        return features

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        refuted = [part.refuted for part in self.layout.parts]
        if self.for_bonus and any(refuted):
            destination[prefix + "refuted"] = torch.tensor(refuted)

    def _load_from_state_dict(self, state: Any, prefix: str, *arguments: Any) -> None:
        if (refuted := state.pop(prefix + "refuted", None)) is not None:
            for part, flag in zip(self.layout.parts, refuted.tolist(), strict=True):
                part.refuted = flag
        super()._load_from_state_dict(state, prefix, *arguments)


def join(pieces: list[Tensor]) -> Tensor:
    return pieces[0] if len(pieces) == 1 else torch.cat(pieces, dim=1)
