"""From packed rows to what a network takes in: numbers, codes and images."""

from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor, nn

from outrider.networks.distinct_patches import LARGE_BATCH, mostly_repeat
from outrider.networks.images import ImageInput
from outrider.networks.layout import ObservationLayout
from outrider.networks.moments import CLIP, RunningMoments
from outrider.networks.parts import BYTE, Part


class Features(NamedTuple):
    """Each list is empty where the space has nothing of that kind."""

    rows: Tensor
    numbers: list[Tensor]
    codes: list[Tensor]
    """Numbered on from one entry to the next, as indices into a one-hot vector."""
    images: list[Tensor]
    """`arranged` for convolutions, or `by_rows` for patches. `DistinctPatches` needs none."""


def _already_scaled(part: Part) -> np.ndarray:
    """Which numbers are declared to span [0, 1] or [-1, 1]."""
    if not isinstance(part.space, spaces.Box):
        return np.ones(part.size, bool)
    return (np.isin(part.space.low, (0, -1)) & (part.space.high == 1)).ravel()


class Inputs(nn.Module):
    """Numbers are standardised unless their bounds say they are scaled.

    `for_bonus` follows RND instead: every number is standardised, since a frozen random network
    cannot adapt to its input's scale. `ImageInput` explains the other arguments.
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
        self.numbers, self.codes, self.images = map(layout.of_kind, ("numbers", "codes", "image"))
        self.texts = layout.of_kind("text")
        if for_bonus:
            # A bonus needs only to tell texts apart, so it takes their bytes as codes.
            is_all = len(self.texts) == len(layout.parts)
            self.codes += [part for part in self.texts if is_all or not part.is_mission]
            self.texts = []

        self.code_counts = np.concatenate([np.zeros(0, int), *(part.counts for part in self.codes)])
        offsets = torch.from_numpy(self.code_counts.cumsum() - self.code_counts).int()
        self.register_buffer("code_offsets", offsets, persistent=False)
        self.n_numbers = sum(part.size for part in self.numbers)

        scaled = np.concatenate([np.zeros(0, bool), *map(_already_scaled, self.numbers)])
        exempt = torch.from_numpy(scaled & (not for_bonus))
        self.number_moments = None if exempt.all() else RunningMoments(self.n_numbers, exempt)

        # Frames are known to be stacked only where the image is the only one.
        frame_stack = frame_stack if len(self.images) == 1 else 1
        dtype = torch.bfloat16 if bfloat16 else torch.float32
        self.pixels = [
            ImageInput(layout, part, dtype, for_bonus, whole_stack, lean, frame_stack)
            for part in self.images
        ]
        self.pixel_moments = nn.ModuleList(image.moments for image in self.pixels if image.moments)
        self.tracks_pixels = True
        self.image_shapes = [image.shape for image in self.pixels]
        # In bfloat16, a CPU multiplies whole images about as fast as it finds distinct patches.
        is_lone = len(self.images) == 1 and not self.numbers and not bfloat16
        self.by_distinct_patches = (
            is_lone and self.pixels[0].centred and self.images[0].dtype == BYTE
        )
        self.patches_repeat = True

    def raw_numbers(self, rows: Tensor) -> Tensor:
        return join([self.layout.read(rows, part) for part in self.numbers])

    def code_rows(self, rows: Tensor) -> Tensor:
        pieces = [self.layout.read(rows, part) for part in self.codes]
        if not any(part.refuted for part in self.codes):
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
        return self.pixels[index].whole(rows)

    def raw_pixels(self, rows: Tensor, index: int) -> Tensor:
        return self.pixels[index].raw(rows).flatten(1)

    def check_stacks(self, obs: Tensor, next_obs: Tensor, done: NDArray) -> None:
        for image in self.pixels:
            image.check_stack(obs, next_obs, done)

    def update(self, rows: Tensor) -> None:
        """Add observations to the running statistics."""
        if self.number_moments:
            self.number_moments.update(self.raw_numbers(rows))
        for image in self.pixels if self.tracks_pixels else ():
            image.update(rows)
        if self.by_distinct_patches and rows.is_cpu and len(rows) >= LARGE_BATCH:
            self.patches_repeat = mostly_repeat(self.pixels[0].raw(rows))

    def _skips_images(self, rows: Tensor) -> bool:
        """Small batches never change their route, since their calls are recorded and replayed."""
        if torch.compiler.is_exporting() or not (self.by_distinct_patches and rows.is_cpu):
            return False
        return self.patches_repeat or len(rows) < LARGE_BATCH

    def forward(self, rows: Tensor) -> Features:
        features = Features(rows, [], [], [])
        if not self._skips_images(rows):
            features.images.extend(image.forward(rows) for image in self.pixels)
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
