"""An observation as one vector on a scale that never changes."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from outrider.bonuses.parts.keys import declared_bounds
from outrider.networks.codes import one_hot
from outrider.networks.inputs import Inputs, join

MAX_SIDE = 42


class Flat(nn.Module):
    """Bounded numbers and pixels span [-1, 1], codes are one-hot, and other numbers are as given.
    Large images are pooled.
    """

    centre: Tensor
    radius: Tensor

    def __init__(self, inputs: Inputs):
        super().__init__()
        low, high = declared_bounds(inputs)
        self.inputs = inputs
        self.any_bounded = bool(inputs.codes or inputs.images or (low < high).any())
        self.register_buffer("centre", torch.from_numpy(np.nan_to_num((high + low) / 2)))
        self.register_buffer("radius", torch.from_numpy(np.nan_to_num((high - low) / 2, nan=1)))
        self.width = self(torch.from_numpy(inputs.layout.blank(1))).shape[1]

    def forward(self, rows: Tensor) -> Tensor:
        inputs, pieces = self.inputs, []
        if inputs.numbers:
            pieces.append((inputs.raw_numbers(rows) - self.centre) / self.radius)
        if inputs.codes:
            pieces.append(one_hot(inputs.code_rows(rows), int(inputs.code_counts.sum())))
        for index, shape in enumerate(inputs.image_shapes):
            pixels = inputs.raw_pixels(rows, index).unflatten(1, shape)
            pixels = pixels * (2 / inputs.images[index].brightest) - 1
            window = [-(-side // MAX_SIDE) for side in shape[1:]]
            pieces.append(functional.avg_pool2d(pixels, window).flatten(1))
        return join(pieces)
