"""A function that a tape cannot repeat is refused or stays eager. It is never replayed wrongly."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from outrider.accel import steps
from outrider.accel.graphed import Graphed
from outrider.accel.tape import outside_pytorch

# Zeros and repeats come first, since they hide a wrong replay from a check of results alone.
VALUES = (0.0, 0.0, 0.0, 0.0, 1.0, 2.0, 2.0, -3.0, 5.0)


def assert_as_eager(make, values=VALUES):
    """`make` gives a function with a state of its own. Returns how often its Python ran."""
    eager, function, calls = make(), make(), []

    def counted(x):
        calls.append(1)
        return function(x)

    graphed = Graphed(counted)
    for value in values:
        ours, theirs = torch.tensor([value]), torch.tensor([value])
        torch.testing.assert_close(graphed(ours), eager(theirs), rtol=0, atol=0, equal_nan=True)
        assert torch.equal(ours, theirs)
    return len(calls)


FRESH = {
    "tensor": lambda: torch.tensor([0.0]),
    "constructor": lambda: torch.Tensor([0.0]),
    "as_tensor": lambda: torch.as_tensor([0.0]),
    "from_numpy": lambda: torch.from_numpy(np.zeros(1, np.float32)),
    "frombuffer": lambda: torch.frombuffer(bytearray(4), dtype=torch.float32),
    "a view": lambda: torch.tensor([0.0, 0.0])[1:],
    "zeros": lambda: torch.zeros(1),
    "full": lambda: torch.full((1,), 2.0),
    "arange": lambda: torch.arange(1.0),
    "empty": lambda: torch.empty(1).fill_(3),
}


@pytest.mark.parametrize("name", FRESH)
def test_a_tensor_made_in_each_call_does_not_accumulate(name):
    assert_as_eager(lambda: lambda x: FRESH[name]().add_(x))


def rebinding():
    state = SimpleNamespace(total=torch.zeros(1))

    def function(x):
        state.total = state.total + x
        return state.total

    return function


def keeping_its_argument():
    seen = [torch.zeros(1)]
    return lambda x: seen.append(x) or x - seen[-2]


def counting():
    count = itertools.count(1)
    return lambda x: x * next(count)


def alternating():
    operations = itertools.cycle([torch.sin, torch.tanh])
    return lambda x: next(operations)(x)


def drawing_from_numpy():
    rng = np.random.default_rng(0)
    return lambda x: x * torch.from_numpy(rng.random(1, np.float32))


def changing_an_array_unseen():
    array = np.zeros(1, np.float32)
    shared = torch.from_numpy(array)
    return lambda x: np.add(array, 1, out=array).size * shared * x


@pytest.mark.parametrize(
    "make",
    [
        rebinding,
        keeping_its_argument,
        counting,
        alternating,
        drawing_from_numpy,
        changing_an_array_unseen,
        lambda: lambda x: x.mul_(2) + 1,
        lambda: lambda x: torch.tensor([x[0]]) + 1,
    ],
)
def test_what_changes_between_calls_stays_eager(make):
    assert assert_as_eager(make) == len(VALUES)


def accumulating():
    total = torch.zeros(1)
    return lambda x: total.add_(x + 1) * 2


def normalising():
    """PyTorch does not declare that this operation writes to the running statistics."""
    layer = torch.nn.BatchNorm1d(1).requires_grad_(False)
    return lambda x: layer(torch.stack([x, x + 1])) + layer.running_mean


def through_numpy():
    total = torch.zeros(1)
    return lambda x: outside_pytorch(np.add, total, x + 1, total) or total.clone()


def nested():
    inner = Graphed(lambda x: x + 1)
    for _ in range(3):
        inner(torch.zeros(1))
    return lambda x: inner(x) * 2


@pytest.mark.parametrize(
    "make", [accumulating, normalising, through_numpy, nested, lambda: lambda x: x / x]
)
def test_the_check_itself_changes_nothing_and_lets_replay_begin(make):
    assert assert_as_eager(make) == 2


def test_a_dict_of_results_is_replayed_whatever_the_caller_does_to_it():
    calls = []
    graphed = Graphed(lambda x: calls.append(1) or {"twice": 2 * x, "both": [x + 1, x - 1]})
    for value in VALUES:
        results = graphed(torch.tensor(value))
        assert results == {"twice": 2 * value, "both": [value + 1, value - 1]}
        results["both"].clear()
        results["mine"] = results.pop("twice")
    assert len(calls) == 2


def test_a_first_call_may_set_things_up():
    def make():
        cache = []
        return lambda x: x + (cache or cache.append(torch.ones(1)) or cache)[0]

    assert assert_as_eager(make) == 3


def test_a_faulty_step_is_caught_by_its_results(monkeypatch):
    monkeypatch.setitem(steps.EXACT, "add", np.subtract)
    assert assert_as_eager(accumulating, values=(1.0, 2.0, 3.0, 4.0, 5.0)) == 5


def test_another_dtype_or_a_need_for_gradients_gets_no_replay():
    weight = torch.ones(1, requires_grad=True)
    graphed = Graphed(lambda x: x * weight)
    with torch.no_grad():
        for _ in range(3):
            graphed(torch.ones(1))
        assert graphed(torch.tensor([0.1], dtype=torch.float64)).item() == 0.1
    for value in (1.0, 2.0, 3.0, 4.0):
        assert torch.autograd.grad(graphed(torch.tensor([value])), weight)[0] == value
    x = torch.ones(1, requires_grad=True)
    assert torch.autograd.grad(graphed(x), x)[0] == 1


def reading_in_a_backward_pass(x):
    weight = torch.ones(1, requires_grad=True)
    product = x * weight
    product.register_hook(lambda gradient: gradient * gradient.tolist()[0])
    return torch.autograd.grad(product.square(), weight)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * x.item(),
        lambda x: x * x.tolist()[0],
        lambda x: x * float(x.numpy()[0]),
        lambda x: x * float(np.asarray(x)[0]),
        lambda x: x * float(np.from_dlpack(x)[0]),
        lambda x: x + 1 if x > 0 else x,
        lambda x: x * torch.equal(x, x + 1),
        lambda x: x[x > 0],
        lambda x: x.clone().apply_(abs),
        reading_in_a_backward_pass,
        torch.rand_like,
        torch.nonzero,
    ],
)
def test_reading_or_drawing_values_is_refused(function):
    with pytest.raises(RuntimeError, match="cannot be replayed"):
        Graphed(function)(torch.ones(1))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(("writes", "runs"), [(False, 4), (True, len(VALUES))])
def test_a_gpu_replays_unless_an_argument_is_written(writes, runs):
    total, calls = torch.zeros(1, device="cuda"), []

    def accumulate(x, factor):
        calls.append(1)
        return {"total": total.add_(x.mul_(factor) if writes else x * factor).clone()}

    graphed, expected = Graphed(accumulate), 0
    for factor, value in enumerate(VALUES):
        x, expected = torch.tensor([value], device="cuda"), expected + factor * value
        assert graphed(x, torch.tensor(factor))["total"].item() == expected
        assert x.item() == (factor * value if writes else value)
    assert len(calls) == runs
