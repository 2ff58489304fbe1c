"""Adam's stored state, and gradients that its kernel could mishandle."""

import copy

import torch
from torch import nn

from outrider.networks.optimiser import Adam


def test_the_state_has_the_keys_and_shapes_of_stored_runs():
    state = Adam(nn.Linear(3, 2).parameters(), 0.1).state_dict()
    shapes = {"mean0": (2, 3), "mean1": (2,), "square0": (2, 3), "square1": (2,), "step": ()}
    assert {key: value.shape for key, value in state.items()} == shapes


def test_shared_and_missing_gradients_are_clipped_as_pytorch_does():
    def loss(weights, scale):
        # Autograd gives the first two one tensor as their gradient, and the third none.
        return scale * (weights[0] + weights[1]).square().sum()

    ours = [nn.Parameter(torch.arange(3.0) + shift) for shift in range(3)]
    theirs = copy.deepcopy(ours)
    adam, reference = Adam(ours, 0.1, 0.5, eps=0.1), torch.optim.Adam(theirs, 0.1, eps=0.1)
    for scale in (1.0, 0.001, 30.0):
        adam.minimise(loss(ours, scale))
        reference.zero_grad()
        loss(theirs, scale).backward()
        nn.utils.clip_grad_norm_(theirs, 0.5)
        reference.step()
    torch.testing.assert_close(ours, theirs)


def test_weights_may_differ_in_type_and_layout():
    ours = [nn.Parameter(torch.arange(6.0).view(2, 3).T), nn.Parameter(torch.ones(2).double())]
    theirs, factors = copy.deepcopy(ours), torch.arange(6.0).view(3, 2) - 2

    def loss(weights):
        return (weights[0].flatten() @ factors.flatten()).square() + weights[1].sum()

    adam, reference = Adam(ours, 0.1, eps=0.1), torch.optim.Adam(theirs, 0.1, eps=0.1)
    for _ in range(3):
        adam.minimise(loss(ours))
        reference.zero_grad()
        loss(theirs).backward()
        reference.step()
    torch.testing.assert_close(ours, theirs)
