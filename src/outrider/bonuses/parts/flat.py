"""An observation as one vector on a scale that never changes."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from outrider.networks.bounds import channel_bounds, is_faint, number_bounds, useful
from outrider.networks.codes import one_hot
from outrider.networks.inputs import Inputs, join

MAX_SIDE = 42


class Flat(nn.Module):
    """Bounded numbers and pixels span [-1, 1], codes are one-hot, and other numbers are as given.
    Large images are pooled. Faint grids that are declared as 0 to 255 are not scaled down.
    """

    def __init__(self, inputs: Inputs):
        super().__init__()
        first, last = bounds = number_bounds(inputs.numbers)
        low, high = useful(bounds).astype(np.float32)
        self.inputs, self.ranges = inputs, [channel_bounds(part) for part in inputs.images]
        bounded_images = any(
            not (part.uneven and np.isnan(ends).all())
            for part, ends in zip(inputs.images, self.ranges, strict=True)
        )
        self.any_bounded = bool(inputs.codes or bounded_images or (low < high).any())
        # A constant is subtracted, since a large one would outweigh the other numbers.
        centre = np.where(first == last, first, np.nan_to_num((high + low) / 2)).astype(np.float32)
        self.centre = nn.Buffer(torch.from_numpy(centre))
        self.radius = nn.Buffer(torch.from_numpy(np.nan_to_num((high - low) / 2, nan=1)))
        self.width = self(torch.from_numpy(inputs.layout.blank(1))).shape[1]

    def forward(self, rows: Tensor) -> Tensor:
        inputs, pieces = self.inputs, []
        if inputs.numbers:
            scaled = (inputs.raw_numbers(rows) - self.centre) / self.radius
            sizes = [part.size for part in inputs.numbers]
            for part, piece in zip(inputs.numbers, scaled.split(sizes, dim=1), strict=True):
                given = inputs.layout.read(rows, part)
                pieces.append(_unless_faint(given, piece) if part.may_be_faint else piece)
        if inputs.codes:
            pieces.append(one_hot(inputs.code_rows(rows), int(inputs.code_counts.sum())))
        for index, shape in enumerate(inputs.image_shapes):
            pixels = self._scaled(inputs.raw_pixels(rows, index).unflatten(1, shape), index)
            window = [-(-side // MAX_SIDE) for side in shape[1:]]
            pieces.append(functional.avg_pool2d(pixels, window).flatten(1))
        return join(pieces)

    def _scaled(self, pixels: Tensor, index: int) -> Tensor:
        part = self.inputs.images[index]
        if part.uneven or part.signed:
            low, high = torch.from_numpy(self.ranges[index][:, -pixels.shape[1] :, None, None])
            centre, radius = ((high + low) / 2).nan_to_num(0), ((high - low) / 2).nan_to_num(1)
            return (pixels - centre.float().to(pixels.device)) / radius.float().to(pixels.device)
        scaled = pixels * (2 / part.brightest) - 1
        return _unless_faint(pixels, scaled) if part.may_be_faint else scaled


def _unless_faint(values: Tensor, scaled: Tensor) -> Tensor:
    """The scaled values, or the given ones if they are faint. An all-black picture is scaled."""
    is_lit = values.amax(tuple(range(1, values.ndim)), keepdim=True) > 0
    return torch.where(is_faint(values) & is_lit, values.float(), scaled)
