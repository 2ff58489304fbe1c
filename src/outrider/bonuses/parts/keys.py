"""Observations as 64-bit keys that can be counted."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from outrider.bonuses.parts.hashes import hash_places, hash_rows
from outrider.bonuses.parts.tiles import tile_means
from outrider.networks.bounds import channel_bounds, is_faint, number_bounds, useful
from outrider.networks.convolutions import is_large
from outrider.networks.inputs import Inputs
from outrider.networks.parts import EXACT, Part
from outrider.networks.state import Stateful

# In the key of a whole state, a float pixel and a tile are rounded to this many shades.
PIXEL_SHADES, TILE_SHADES = 32, 8
# As details, a number has this many levels, and a small image at most this many tiles a side.
DETAIL_LEVELS, SMALL_IMAGE_TILES = 65, 16
# As a detail, a tile of a small and of a large image is rounded to this many shades.
SMALL_IMAGE_SHADES, LARGE_IMAGE_SHADES = 8, 64
# Small integers are multiplied by this, so that a change in one of them shows in its tile's mean.
INTEGER_GAIN = 64


class StateKeys(Stateful):
    """Keys that are equal where the agent's observations are. Real numbers, which never repeat,
    are first rounded to a grid of about `cells` cells, with three or more levels in each dimension.
    If `tiled`, a large image is reduced to its coarse tiles.
    """

    saved = ("cells", "whole", "low", "high", "unbounded", "fitted_at", "ranges", "extremes")

    def __init__(self, inputs: Inputs, cells: int = 4096, tiled: bool = False):
        super().__init__()
        self.inputs, self.cells = inputs, cells
        self.tiled = [tiled and is_large(shape) for shape in inputs.image_shapes]
        self.whole = np.ones(inputs.n_numbers, bool)
        """Which numbers have only ever been integers, and so are kept exactly."""
        self.low, self.high = useful(number_bounds(inputs.numbers)).astype(np.float32)
        self.unbounded, self.fitted_at = np.isnan(self.low), 0.0
        self.ranges = {i: channel_bounds(p) for i, p in enumerate(inputs.images) if p.uneven}
        """For uneven images, each channel's darkest and brightest shade."""
        self.extremes = {i: r.copy() for i, r in self.ranges.items() if np.isnan(r).any()}
        """The same as seen so far, where the bounds do not give them."""

    def forward(self, rows: Tensor) -> NDArray:
        """A key for each observation."""
        return self._whole_keys(rows, self._images(rows))

    def details(self, rows: Tensor) -> NDArray:
        """[batch, 1 + details]: the observation's key, then one for each number, each cell of a
        grid and each tile of an image. A detail's key covers both its place and its value.
        """
        inputs, images = self.inputs, self._images(rows)
        contents = [self._rounded(rows, DETAIL_LEVELS).view(np.int32)] if inputs.numbers else []
        contents += [_cells(inputs.layout.read(rows, part), part) for part in inputs.codes]
        for index, image in enumerate(images):
            if self.tiled[index]:
                shades = self._shades(image, image, index, LARGE_IMAGE_SHADES)
            else:
                height, width = (min(side, SMALL_IMAGE_TILES) for side in image.shape[2:])
                means = functional.adaptive_avg_pool2d(image.float(), (height, width))
                shades = self._shades(means, image, index, SMALL_IMAGE_SHADES)
            contents.append(shades.flatten(2).mT.contiguous().cpu().numpy())
        details = [hash_places(values, salt) for salt, values in enumerate(contents)]
        return np.column_stack([self._whole_keys(rows, images), *details])

    def pictures(self, rows: Tensor) -> NDArray:
        """Keys of the tiled images alone."""
        images = self._images(rows)
        return hash_rows(*(self._coarse(images[i], i) for i in np.flatnonzero(self.tiled).tolist()))

    def _images(self, rows: Tensor) -> list[Tensor]:
        """Each image's pixels, or the means of its tiles if it is tiled."""
        images = [self.inputs.whole_pixels(rows, index) for index in range(len(self.tiled))]
        return [
            torch.from_numpy(tile_means(image.contiguous().cpu().numpy())) if tiled else image
            for image, tiled in zip(images, self.tiled, strict=True)
        ]

    def _whole_keys(self, rows: Tensor, images: list[Tensor]) -> NDArray:
        arrays = [self.inputs.layout.read(rows, part).cpu().numpy() for part in self.inputs.codes]
        arrays += [self._coarse(image, index) for index, image in enumerate(images)]
        if self.inputs.numbers:
            # With an odd number of levels, the centre, where things come to rest, is on no edge.
            levels = max(3, round(self.cells ** (1 / max(1, int((~self.whole).sum())))) | 1)
            arrays.append(self._rounded(rows, levels))
        return hash_rows(*arrays)

    def _coarse(self, image: Tensor, index: int) -> NDArray:
        """An image as it enters the key of a whole state. Integer pixels are kept exactly."""
        part = self.inputs.images[index]
        is_exact = part.holds_integers and (part.uneven or part.brightest > PIXEL_SHADES)
        if self.tiled[index]:
            image = self._shades(image, image, index, TILE_SHADES)
        elif image.is_floating_point() and not is_exact:
            image = self._shades(image, image, index, PIXEL_SHADES)
        return image.cpu().numpy()

    def _shades(self, values: Tensor, image: Tensor, index: int, count: int) -> Tensor:
        """`values`, which are the `image` or its tiles, rounded to about `count` shades."""
        part = self.inputs.images[index]
        if part.uneven:
            low, high = np.nan_to_num(self.ranges[index][:, -values.shape[1] :, None, None])
            gain = count / np.where(low < high, high - low, 1)
            if part.holds_integers:
                gain = np.where(high - low <= PIXEL_SHADES, INTEGER_GAIN, gain)
            shades = (values.cpu().numpy() - low) * gain
            return torch.from_numpy(shades.clip(-EXACT, EXACT)).round().int()
        shades = values * (count / part.brightest)
        if part.holds_integers and count < part.brightest <= PIXEL_SHADES:
            shades = values * INTEGER_GAIN
        elif part.may_be_faint:
            shades = torch.where(is_faint(image), values * INTEGER_GAIN, shades)
        return shades.round().int()

    def _rounded(self, rows: Tensor, levels: int) -> NDArray:
        """[batch, numbers, 1], or 3 in the last axis if any number has digits beyond float32."""
        inputs = self.inputs
        values = inputs.raw_numbers(rows).cpu().numpy()
        cell = np.floor((values - self.low) / (self.high - self.low) * levels)
        # The upper bound belongs to the last cell. Beyond the bounds, the grid goes on.
        cell -= (cell == levels) & (values <= self.high) & ~self.unbounded
        # Adding 0 turns −0 into 0, which would otherwise hash differently.
        rounded = np.where(self.whole, values, cell).astype(np.float32)[..., None] + 0
        if not any(part.wide for part in inputs.numbers):
            return rounded
        digits = [
            inputs.layout.read_digits(rows, part).cpu().numpy()
            if part.wide
            else np.zeros((len(rows), part.size, 2), np.float32)
            for part in inputs.numbers
        ]
        return np.dstack([rounded, np.hstack(digits) * self.whole[:, None]])

    def update(self, rows: Tensor) -> None:
        """Fit the grid and the shades to observations that the inputs' statistics include."""
        for index in self.extremes:
            self._fit_shades(rows, index)
        if (moments := self.inputs.number_moments) is None:
            return
        parts = self.inputs.numbers
        if self.whole.any():
            numbers = self.inputs.raw_numbers(rows).cpu().numpy()
            self.whole &= (numbers == numbers.round()).all(axis=0)
            if np.abs(numbers).max() > EXACT:
                # Every large float is an integer, so those that spread this far count as real.
                exact = np.repeat([p.holds_integers for p in parts], [p.size for p in parts])
                self.whole &= exact | (moments.variance.cpu().numpy() < EXACT**2)
        # Where there are no bounds, the grid spans 2.5 deviations each way. Moving it makes old
        # states look new, so it is refitted only when the data has grown fourfold.
        if self.unbounded.any() and float(moments.count) >= 4 * self.fitted_at:
            mean, reach = moments.mean.cpu().numpy(), 2.5 / moments.gain.cpu().numpy().clip(1e-38)
            # The floor keeps the two ends apart for a large number that has not yet varied.
            reach = np.maximum(reach, np.abs(mean) * 2.0**-30)
            # Huge bounds are true ones, and not a way to write infinity, if the data fills them.
            low, high = number_bounds(parts)
            deviation = moments.variance.sqrt().cpu().numpy()
            filled = (low < high) & (deviation > high / 1000 - low / 1000)
            fitted = np.where(filled, [low, high], [mean - reach, mean + reach])
            self.low, self.high = np.where(self.unbounded, fitted, [self.low, self.high])
            self.unbounded, self.fitted_at = self.unbounded & ~filled, float(moments.count)

    def _fit_shades(self, rows: Tensor, index: int) -> None:
        """Moving the shades makes old images look new, so it waits until the range has doubled."""
        part, seen, fitted = self.inputs.images[index], self.extremes[index], self.ranges[index]
        pixels = self.inputs.layout.read(rows, part).unflatten(1, (part.image_shape[0], -1))
        seen[0] = np.fmin(seen[0], pixels.amin((0, 2)).cpu().numpy())
        seen[1] = np.fmax(seen[1], pixels.amax((0, 2)).cpu().numpy())
        # The comparison is negated so that a range which is still NaN counts as outgrown.
        outgrown = ~(seen[1] - seen[0] <= 2 * (fitted[1] - fitted[0]))
        fitted[:, outgrown] = seen[:, outgrown]


def _cells(codes: Tensor, part: Part) -> NDArray:
    """[batch, size] codes as [batch, cells, codes of a cell]."""
    if len(part.shape) > 2:
        axis = part.cell_axis % len(part.shape)
        codes = codes.unflatten(1, part.shape).movedim(1 + axis, -1).flatten(1, -2)
    return torch.atleast_3d(codes).int().contiguous().cpu().numpy()
