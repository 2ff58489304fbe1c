"""Choosing where networks compute, and in what precision."""

import torch

from outrider.core.errors import UsageError, unknown


def choose_device(name: str | torch.device) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
    except RuntimeError:
        device = torch.device("meta")
    if device.type not in ("cpu", "cuda"):
        raise UsageError(f"Unknown device {name!r}. Use auto, cpu, cuda or cuda:N.")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UsageError(f"Device {name!r} is not available: PyTorch sees no such GPU.")
    return device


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
