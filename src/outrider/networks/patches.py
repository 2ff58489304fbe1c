"""The lean first layer for large images: one small linear map, shared by all patches.

With the dense layer after it, this takes about an eighth of the multiplications of DQN's
convolutions, so a CPU can learn from frames about as fast as an emulator draws them.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

# An image is cut into at most this many patches a side, and each gives this many features.
PATCHES, FEATURES = 14, 16


def by_rows(images: Tensor) -> Tensor:
    """[batch, channels, height, width] as [batch, height, channels, width], for `Patches`."""
    return images.transpose(1, 2).contiguous()


def patch_side(shape: Sequence[int]) -> int:
    """Of images whose shape ends in height and width."""
    return math.ceil(max(shape[-2:]) / PATCHES)


class Patches(nn.Module):
    def __init__(self, shape: tuple[int, int, int], gain: float):
        super().__init__()
        channels, height, width = shape
        self.side, self.gain = patch_side(shape), gain
        self.padding = (0, -width % self.side, 0, 0, 0, -height % self.side)
        self.width = math.ceil(height / self.side) * math.ceil(width / self.side) * FEATURES
        bound = (channels * self.side**2) ** -0.5
        weight = torch.empty(FEATURES, self.side * channels, 1, self.side).uniform_(-bound, bound)
        self.weight = nn.Parameter(weight)
        self.bias = nn.Parameter(torch.zeros(FEATURES))

    def forward(self, images: Tensor) -> Tensor:
        return self.before_relu(images).relu_().flatten(1)

    def kernel(self) -> Tensor:
        """[FEATURES, channels, side, side]: what each pixel of a patch is multiplied by."""
        return self.gain * self.weight.view(FEATURES, self.side, -1, self.side).transpose(1, 2)

    def before_relu(self, images: Tensor) -> Tensor:
        """[batch, patches down, patches across, FEATURES]."""
        if any(self.padding):
            images = functional.pad(images, self.padding)
        # The pixels along a patch's row serve as channels, since they already lie side by side in
        # memory. That spares a copy of each image, which would cost as much as the layer does.
        batch, height, channels, _ = images.shape
        strips = images.view(batch, height * channels, -1, self.side).permute(0, 3, 1, 2)
        weight = (self.gain * self.weight).permute(0, 3, 1, 2)
        features = functional.conv2d(strips, weight, self.bias, (self.side * channels, 1))
        return features.permute(0, 2, 3, 1)
