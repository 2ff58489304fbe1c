"""Exploration with mutual information (Kim et al., 2019), with its Atari weights and reward."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from outrider.bonuses.bonus import Bonus
from outrider.bonuses.options import LearningOptions
from outrider.core.checks import Weight, Width
from outrider.core.transitions import Transitions
from outrider.networks.encoder import MLP


def information_loss(critic: nn.Module, real: Tensor, fake: Tensor) -> Tensor:
    """J, which falls from 2·ln 2 as the critic learns to tell real triples from shuffled ones."""
    return (functional.softplus(-critic(real)) + functional.softplus(critic(fake))).mean()


class EMI(Bonus):
    """r = ‖φ(s′) − φ(s) − ψ(a) − S(s, a)‖²: how far a step is from linear in the embeddings."""

    on_images = {}

    class Options(LearningOptions):
        dimensions: Width = 2
        """Size of φ and ψ."""
        error_weight: Weight = 100.0
        """Weight of ‖S‖², which keeps the error model for what is not linear."""
        information_weight: Weight = 0.1
        """Weight of the two mutual-information losses."""
        kl_weight: Weight = 0.5
        """Weight of ψ's divergence from N(0, I), which sets the embeddings' scale."""

    def build(self) -> None:
        options, n_actions = self.options, self.context.actions.n_features
        size, hidden = options.dimensions, () if self.inputs.images else options.hidden
        self.phi = self.network(size, (*hidden, options.features))
        self.psi = MLP([n_actions, 64, size])
        self.error_features = self.network(options.features, hidden)
        self.error_model = MLP([options.features + n_actions, 64, size], last_gain=0.01)
        self.action_critic, self.state_critic = (MLP([3 * size, 64, 64, 1]) for _ in range(2))

    def embed(self, batch: Transitions) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """φ(s), ψ(a), φ(s′) and S(s, a)."""
        features, action = self.inputs(batch.obs), self.context.actions.features(batch.action)
        error = self.error_model(torch.cat([self.error_features(features).relu(), action], dim=1))
        return self.phi(features), self.psi(action), self.phi(self.inputs(batch.next_obs)), error

    def reward(self, batch: Transitions) -> Tensor:
        before, action, after, error = self.embed(batch)
        return (after - before - action - error).square().sum(dim=1)

    def loss(self, batch: Transitions) -> Tensor:
        options, (before, action, after, error) = self.options, self.embed(batch)
        residual = (after - before - action - error).square().sum(dim=1).mean()
        real, half = torch.cat([before, action, after], dim=1), len(before) // 2
        wrong_action = torch.cat([before, action.roll(half, 0), after], dim=1)
        wrong_state = torch.cat([before, action, after.roll(half, 0)], dim=1)
        information = information_loss(self.action_critic, real, wrong_action)
        information += information_loss(self.state_critic, real, wrong_state)
        variance = action.var(dim=0, correction=0) + 1e-6
        divergence = 0.5 * (variance + action.mean(dim=0).square() - 1 - variance.log()).sum()
        return (
            residual
            + options.error_weight * error.square().sum(dim=1).mean()
            + options.information_weight * information
            + options.kl_weight * divergence
        )
