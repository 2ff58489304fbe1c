"""Counting hashes of an autoencoder's binary code (Tang et al., 2017)."""

import torch
from torch import Tensor
from torch.nn import functional

from outrider.bonuses.bonus import new_encoder
from outrider.bonuses.options import LearningOptions
from outrider.bonuses.parts.flat import Flat
from outrider.bonuses.simhash import SimHash
from outrider.core.checks import Weight
from outrider.core.transitions import Transitions
from outrider.networks.encoder import MLP

NOISE = 0.3


def binarisation_loss(code: Tensor) -> Tensor:
    """It is 0 for a binary code, and 0.25 for one that is all halves."""
    return torch.minimum(code.square(), (1 - code).square()).mean()


class AESimHash(SimHash):
    """SimHash of round(b(s′)), where b is the sigmoid bottleneck of an autoencoder."""

    capturable = False

    class Options(SimHash.Options, LearningOptions):
        binary_weight: Weight = 10.0
        """Weight of the penalty that pushes the code to 0 or 1."""

    def build(self) -> None:
        options, self.flat = self.options, Flat(self.inputs)
        self.encoder = new_encoder(self, options.features)
        self.decoder = MLP([options.features, *options.hidden[-1:], self.flat.width], last_gain=0.1)
        self.build_hash(options.features, shifted=False)

    def code(self, rows: Tensor) -> Tensor:
        return self.encoder(self.inputs(rows)).sigmoid()

    def embed(self, rows: Tensor) -> Tensor:
        return self.code(rows).round() - 0.5

    def loss(self, batch: Transitions) -> Tensor:
        code = self.code(batch.next_obs)
        # With noise, only codes that lie far apart can be decoded differently.
        noise = torch.from_numpy(self.rng.uniform(-NOISE, NOISE, code.shape)).to(code)
        # A Bernoulli likelihood of the squashed input serves every kind of observation.
        logits, target = self.decoder(code + noise), (3 * self.flat(batch.next_obs)).sigmoid()
        reconstruction = functional.binary_cross_entropy_with_logits(logits, target)
        return reconstruction + self.options.binary_weight * binarisation_loss(code)
