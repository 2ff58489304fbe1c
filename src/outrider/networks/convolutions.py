"""The convolutional stack for images of any size."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from outrider.networks.layout import ObservationLayout
from outrider.networks.state import Modules

LARGE_IMAGE = 44
PATCH = 4
# By the size of a pixel, a type that holds a row of a patch.
PATCH_ROW_TYPES = {1: torch.int32, 2: torch.int64, 4: torch.complex128}


def is_large(shape: Sequence[int]) -> bool:
    """Of a shape that ends in height and width."""
    return min(shape[-2:]) >= LARGE_IMAGE


def has_large_images(layout: ObservationLayout) -> bool:
    return any(is_large(part.image_shape) for part in layout.of_kind("image"))


def patches(images: Tensor) -> Tensor:
    """Each 4×4 patch as one pixel of 16 times the channels, in channels-last memory.

    A 2×2 convolution of these is the 8×8 convolution with stride 4 of the images, and is faster
    than one over so few channels.
    """
    batch, channels, height, width = images.shape
    height, width = height // PATCH, width // PATCH
    whole = images[..., : height * PATCH, : width * PATCH]
    if torch.compiler.is_exporting():
        return torch.pixel_unshuffle(whole, PATCH)
    if not whole.is_contiguous() or whole.storage_offset() % PATCH:
        whole = whole.clone(memory_format=torch.contiguous_format)
    # Moving four pixels as one number makes the reordering several times faster.
    rows = whole.flatten().view(PATCH_ROW_TYPES[images.element_size()])
    moved = rows.view(batch, channels, height, PATCH, width).permute(0, 2, 4, 1, 3).flatten()
    return moved.view(images.dtype).view(batch, height, width, -1).permute(0, 3, 1, 2)


def arranged(images: Tensor) -> Tensor:
    """[batch, channels, height, width] in the order that `Convolutions` reads."""
    if is_large(images.shape):
        return patches(images)
    return images.contiguous(memory_format=torch.channels_last)


class Convolutions(nn.Module):
    """DQN's 32/8/4, 64/4/2, 64/3/1 on large images, and smaller kernels on the rest. The images
    must be `arranged`; `shape` is theirs before that.
    """

    def __init__(
        self,
        shape: tuple[int, int, int],
        activation: Callable[[Tensor], Tensor],
        last_kernel: int,
        dtype: torch.dtype,
        gain: float,
    ):
        super().__init__()
        channels, height, width = shape
        plan = [(32, 3, 2 if min(height, width) >= 16 else 1), (64, 3, 2)]
        if is_large(shape):
            channels, height, width = channels * PATCH**2, height // PATCH, width // PATCH
            plan = [(32, 2, 1), (64, 4, 2), (64, last_kernel, 1)]
        self.layers: Modules[nn.Conv2d] = Modules()
        # Very large images get more halvings, so that the dense layer after them stays small.
        while plan or (height * width > 100 and min(height, width) >= 3):
            filters, kernel, stride = plan.pop(0) if plan else (64, 3, 2)
            self.layers.append(nn.Conv2d(channels, filters, kernel, stride))
            channels = filters
            height, width = (height - kernel) // stride + 1, (width - kernel) // stride + 1
        for weight in self.parameters():
            nn.init.orthogonal_(weight, math.sqrt(2)) if weight.ndim > 1 else nn.init.zeros_(weight)
        self.to(memory_format=torch.channels_last)
        self.gain = gain
        self.activation, self.dtype, self.width = activation, dtype, channels * height * width

    def forward(self, images: Tensor) -> Tensor:
        values = images.to(self.dtype, memory_format=torch.channels_last)
        if self.gain != 1:
            values = values * self.gain
        for layer in self.layers:
            values = self.activation(layer(values))
        return values.permute(0, 2, 3, 1).flatten(1)
