"""Networks that turn an observation's inputs into features."""

import itertools
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from outrider.networks.inputs import Inputs, join

Activation = Callable[[], nn.Module]


def initialised(layer: nn.Linear | nn.Conv2d, gain: float = math.sqrt(2)) -> nn.Module:
    nn.init.orthogonal_(layer.weight, gain)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


def dense(n_in: int, n_out: int, gain: float = math.sqrt(2)) -> nn.Module:
    return initialised(nn.Linear(n_in, n_out), gain)


def mlp(widths: Sequence[int], activation: Activation = nn.ReLU) -> list[nn.Module]:
    """Dense layers from widths[0] to widths[-1], each followed by the activation."""
    return [m for pair in itertools.pairwise(widths) for m in (dense(*pair), activation())]


class Convolutions(nn.Module):
    """The DQN stack on images large enough for it, and smaller kernels on the rest."""

    def __init__(self, shape: tuple[int, int, int], activation: Activation, last_kernel: int = 3):
        super().__init__()
        channels, height, width = shape
        if min(height, width) >= 44:
            plan = [(32, 8, 4), (64, 4, 2), (64, last_kernel, 1)]
        else:
            plan = [(32, 3, 2 if min(height, width) >= 16 else 1), (64, 3, 2)]
        layers: list[nn.Module] = []
        # Large images get more halvings, so that the dense layer after them stays small.
        while plan or (height * width > 100 and min(height, width) >= 3):
            filters, kernel, stride = plan.pop(0) if plan else (64, 3, 2)
            layers += [initialised(nn.Conv2d(channels, filters, kernel, stride)), activation()]
            channels = filters
            height, width = (height - kernel) // stride + 1, (width - kernel) // stride + 1
        self.layers = nn.Sequential(*layers).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.width = channels * height * width

    def forward(self, images: Tensor) -> Tensor:
        device = images.device.type
        autocast = torch.is_autocast_enabled(device)
        dtype = torch.get_autocast_dtype(device) if autocast else torch.float32
        pixels = images.to(dtype, memory_format=torch.channels_last)
        if images.dtype == torch.uint8:
            pixels = pixels.mul_(1 / 255)
        return self.layers(pixels).permute(0, 2, 3, 1).flatten(1)


class Encoder(nn.Module):
    """Convolutions on each image, joined with the flat vector, then the `hidden` layers."""

    def __init__(
        self,
        inputs: Inputs,
        hidden: Sequence[int],
        activation: Activation = nn.ReLU,
        last_kernel: int = 3,
    ):
        super().__init__()
        stacks = [Convolutions(shape, activation, last_kernel) for shape in inputs.image_shapes]
        widths = [inputs.flat_width + sum(stack.width for stack in stacks), *hidden]
        self.convolutions = nn.ModuleList(stacks) if stacks else None
        self.layers = nn.Sequential(*mlp(widths, activation))
        self.width = widths[-1]

    def forward(self, features: list[Tensor]) -> Tensor:
        if self.convolutions:
            n_flat = len(features) - len(self.convolutions)
            images = zip(self.convolutions, features[n_flat:], strict=True)
            features = features[:n_flat] + [stack(image) for stack, image in images]
        return self.layers(join(features))
