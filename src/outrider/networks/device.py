"""Choosing where networks compute, and in what precision."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from outrider.core.errors import UsageError, unknown


def choose_device(name: str | torch.device) -> torch.device:
    if name == "auto":
        if not torch.cuda.is_available():
            return torch.device("cpu")
        if reason := _why_unusable(torch.device("cuda")):
            warnings.warn(f"{reason}, so the CPU is used.", stacklevel=1)
        return torch.device("cpu" if reason else "cuda")
    try:
        device = torch.device(name)
    except RuntimeError:
        device = torch.device("meta")
    if device.type not in ("cpu", "cuda"):
        raise UsageError(f"Unknown device {name!r}. Use auto, cpu, cuda or cuda:N.")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UsageError(f"Device {name!r} is not available: PyTorch sees no such GPU.")
    if device.type == "cuda" and (reason := _why_unusable(device)):
        raise UsageError(f"{reason}. Install a build that has, or use device=cpu.")
    return device


def _why_unusable(device: torch.device) -> str | None:
    """Without an index, "cuda" stands for every GPU, since a run may get any of them."""
    gpus = range(torch.cuda.device_count()) if device.index is None else [device.index]
    # Builds for AMD's GPUs name their targets in another way, and are trusted.
    targets = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    for index in gpus if targets else ():
        with warnings.catch_warnings(action="ignore"):  # PyTorch says the same at great length
            major, minor = torch.cuda.get_device_capability(index)
        # Machine code (sm) runs within its major version, and PTX (compute) on any later GPU.
        if not any(
            (int(its_major), int(its_minor)) <= (major, minor)
            and (kind == "compute" or int(its_major) == major)
            for kind, its_major, its_minor in targets
        ):
            gpu = f"{torch.cuda.get_device_name(index)} (compute capability {major}.{minor})"
            return f"PyTorch {torch.__version__} has no kernels for the {gpu}"
    return None


@contextmanager
def true_float32() -> Iterator[None]:
    """Turn off TF32, with which a GPU rounds the factors of float32 products to 10 bits."""
    cudnn: Any = torch.backends.cudnn
    matmul = torch.backends.cuda.matmul

    def choose(products: str, convolutions: str, recurrence: str) -> None:
        # PyTorch has two switches for each, and reading the older is an error if they disagree.
        matmul.allow_tf32, cudnn.allow_tf32 = products == "tf32", convolutions == "tf32"
        matmul.fp32_precision = products
        cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = convolutions, recurrence

    before = matmul.fp32_precision, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    choose("ieee", "ieee", "ieee")
    try:
        yield
    finally:
        choose(*before)


def uses_bfloat16(precision: str, device: torch.device) -> bool:
    """Whether the large networks compute in bfloat16. "auto" does where the hardware has it."""
    if precision not in ("auto", "float32", "bfloat16"):
        raise unknown("precision", precision, ("auto", "float32", "bfloat16"))
    if precision != "auto":
        return precision == "bfloat16"
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def has_bfloat16(device: str) -> bool:
    """Whether the hardware has it. "cuda" stands for every GPU, since a run may get any of them."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    names = gpus if device == "cuda" else [device]
    return bool(names) and all(uses_bfloat16("auto", torch.device(name)) for name in names)
