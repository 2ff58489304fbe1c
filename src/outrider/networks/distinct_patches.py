"""`Patches` and the dense layer after it, computed once for each distinct patch of a batch.

Most of a game's screen is backdrop, so the images of a batch show few different patches at any one
place. A patch adds the same vector to the dense layer in every image that shows it there, and the
gradient of that vector is the sum of those images' gradients. The results are those of the plain
layers, apart from rounding.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from outrider.accel.tape import outside_pytorch
from outrider.core.jit import entry, reordering
from outrider.networks.patches import FEATURES, patch_side

# The usual size of an update's batch on images.
LARGE_BATCH = 256
_ODD = np.uint64(0x9E3779B97F4A7C15)


@entry
def _hash_patches(images: NDArray, side: int) -> NDArray:
    """[places, batch] keys of 64 bits."""
    batch, channels, height, width = images.shape
    across = -(-width // side)
    keys = np.empty((-(-height // side) * across, batch), np.uint64)
    columns = np.empty(across * side, np.uint64)
    for sample in range(batch):
        for top in range(0, height, side):
            columns[:] = 0
            for channel in range(channels):
                for y in range(top, min(top + side, height)):
                    line = images[sample, channel, y]
                    for x in range(width):
                        columns[x] = columns[x] * np.uint64(257) + line[x]
            for index in range(across):
                key = np.uint64(0)
                for column in columns[index * side : (index + 1) * side]:
                    key = (key ^ (key >> np.uint64(29)) ^ column) * _ODD
                keys[top // side * across + index, sample] = key
    return keys


@entry
def _find_firsts(images: NDArray, kernel: NDArray, firsts: NDArray) -> None:
    """firsts[place, sample] is the first sample that shows the same patch at that place."""
    table = np.empty(2 << int(np.log2(2 * len(images))), np.int32)
    for place, keys in enumerate(_hash_patches(images, kernel.shape[2])):
        table[:] = -1
        for sample, key in enumerate(keys):
            slot = np.int64(key >> np.uint64(40)) & (len(table) - 1)
            while table[slot] >= 0 and keys[table[slot]] != key:
                slot = (slot + 1) & (len(table) - 1)
            if table[slot] < 0:
                table[slot] = sample
            firsts[place, sample] = table[slot]


def mostly_repeat(images: Tensor) -> bool:
    """Whether under half of the patches in an even sample of the images are distinct. Otherwise,
    as in a scene in three dimensions, the plain layers are faster.
    """
    sample = images[:: -(-len(images) // LARGE_BATCH)].contiguous().numpy()
    keys = np.sort(_hash_patches(sample, patch_side(images.shape)), axis=1)
    return bool((keys[:, 1:] == keys[:, :-1]).sum() > keys.size / 2)


@reordering
def _read_patch(image: NDArray, place: int, patch: NDArray) -> None:
    """Beyond the image's edge, a patch is zeros."""
    (channels, height, width), side = image.shape, patch.shape[1]
    down, across = divmod(place, -(-width // side))
    top, left = down * side, across * side
    if top + side > height or left + side > width:
        patch[:] = 0
    for channel in range(channels):
        for y in range(min(side, height - top)):
            for x in range(min(side, width - left)):
                patch[channel, y, x] = image[channel, np.uint32(top + y), np.uint32(left + x)]


@reordering
def _add(total: NDArray, weight: np.float32, vector: NDArray) -> None:
    for index in range(len(total)):
        total[index] += weight * vector[index]


@reordering
def _dot(first: NDArray, second: NDArray) -> np.float32:
    total = np.float32(0)
    for index in range(len(first)):
        total += first[index] * second[index]
    return total


@entry
def _forward(
    images: NDArray,
    firsts: NDArray,
    kernel: NDArray,
    biases: NDArray,
    weight: NDArray,
    features: NDArray,
    outputs: NDArray,
) -> None:
    patch, shares = np.empty_like(kernel[0]), np.empty_like(outputs)
    pixels, filters = patch.reshape(-1), kernel.reshape(FEATURES, -1)
    outputs[:] = 0
    for place in range(len(firsts)):
        for sample, first in enumerate(firsts[place]):
            if first == sample:
                _read_patch(images[sample], place, patch)
                shares[sample] = 0
                for k in range(FEATURES):
                    feature = biases[place, k] + _dot(filters[k], pixels)
                    features[place, sample, k] = feature
                    if feature > 0:
                        _add(shares[sample], feature, weight[place, k])
            _add(outputs[sample], np.float32(1), shares[first])


@entry
def _backward(
    images: NDArray,
    firsts: NDArray,
    weight: NDArray,
    features: NDArray,
    d_outputs: NDArray,
    d_kernel: NDArray,
    d_biases: NDArray,
    d_weight: NDArray,
) -> None:
    patch, d_shares = np.empty_like(d_kernel[0]), np.empty_like(d_outputs)
    pixels, d_filters = patch.reshape(-1), d_kernel.reshape(FEATURES, -1)
    d_kernel[:] = 0
    for place in range(len(firsts)):
        d_biases[place], d_weight[place] = 0, 0
        for sample, first in enumerate(firsts[place]):
            if first == sample:
                d_shares[sample] = 0
            _add(d_shares[first], np.float32(1), d_outputs[sample])
        for sample, first in enumerate(firsts[place]):
            if first == sample:
                _read_patch(images[sample], place, patch)
                for k, feature in enumerate(features[place, sample]):
                    if feature > 0:
                        _add(d_weight[place, k], feature, d_shares[sample])
                        d_feature = _dot(weight[place, k], d_shares[sample])
                        _add(d_filters[k], d_feature, pixels)
                        d_biases[place, k] += d_feature


class DistinctPatches(torch.autograd.Function):
    """Σ over places of relu(kernel · patch + biases[place]) @ weight[place].

    All tensors are contiguous. `images` is [batch, channels, height, width] bytes, `kernel` is
    [FEATURES, channels, side, side], and `weight` is [places, FEATURES, outputs].
    """

    @staticmethod
    def forward(
        context: Any, images: Tensor, kernel: Tensor, biases: Tensor, weight: Tensor
    ) -> Any:
        firsts = torch.empty(len(weight), len(images), dtype=torch.int32)
        features = torch.empty(*firsts.shape, FEATURES)
        outputs = torch.empty(len(images), weight.shape[2])
        outside_pytorch(_find_firsts, images, kernel, firsts)
        outside_pytorch(_forward, images, firsts, kernel, biases, weight, features, outputs)
        context.save_for_backward(images, firsts, features, kernel, biases, weight)
        return outputs

    @staticmethod
    def backward(context: Any, d_outputs: Tensor) -> Any:
        images, firsts, features, *parameters = context.saved_tensors
        gradients = [torch.empty_like(parameter) for parameter in parameters]
        known = images, firsts, parameters[-1], features, d_outputs.contiguous()
        outside_pytorch(_backward, *known, *gradients)
        return None, *gradients
