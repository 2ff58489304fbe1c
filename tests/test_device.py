"""The choice of device and precision, on a made-up GPU."""

import warnings

import pytest
import torch

from outrider.core.errors import UsageError
from outrider.networks.device import choose_device, true_float32

BUILD = ["sm_75", "sm_86", "sm_90a", "sm_100"]


def pretend(monkeypatch, capability, build):
    answers = {
        "is_available": True,
        "device_count": 1,
        "get_arch_list": build,
        "get_device_capability": capability,
        "get_device_name": "Made-up 9000",
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)


@pytest.mark.parametrize(
    ("capability", "build"),
    [
        ((7, 5), BUILD),
        ((8, 9), BUILD),
        ((9, 0), BUILD),
        ((10, 3), BUILD),
        ((12, 0), [*BUILD, "compute_100"]),
        ((9, 4), ["gfx942"]),
    ],
)
def test_auto_takes_a_gpu_that_has_kernels(monkeypatch, capability, build):
    pretend(monkeypatch, capability, build)
    with warnings.catch_warnings(action="error"):
        assert choose_device("auto").type == "cuda"


@pytest.mark.parametrize(
    ("capability", "build"), [((6, 1), [*BUILD, "compute_100"]), ((8, 0), BUILD), ((12, 0), BUILD)]
)
def test_auto_leaves_a_gpu_without_kernels_and_says_why(monkeypatch, capability, build):
    pretend(monkeypatch, capability, build)
    with pytest.warns(UserWarning, match="no kernels for the Made-up 9000.*CPU") as said:
        assert choose_device("auto").type == "cpu"
    assert len(said) == 1
    with pytest.raises(UsageError, match="no kernels"):
        choose_device("cuda:0")


def test_true_float32_turns_tf32_off_and_then_restores_the_callers_choice(request):
    backends = torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn
    request.addfinalizer(lambda: setattr(backends[0], "allow_tf32", False))
    backends[0].allow_tf32 = True
    with pytest.raises(KeyError), true_float32():
        assert [backend.fp32_precision for backend in backends] == ["ieee"] * 3
        assert not (backends[0].allow_tf32 or torch.backends.cudnn.allow_tf32)
        raise KeyError
    assert backends[0].allow_tf32 and torch.backends.cudnn.allow_tf32
    assert [backend.fp32_precision for backend in backends] == ["tf32"] * 3
