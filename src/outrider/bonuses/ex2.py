"""Exploration with exemplar models, amortised (Fu et al., 2017)."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from outrider.bonuses.bonus import Bonus, new_encoder
from outrider.bonuses.options import LearningOptions
from outrider.bonuses.parts.reservoir import Reservoir
from outrider.bonuses.parts.slices import in_slices
from outrider.core.checks import Count, Weight, Width
from outrider.core.transitions import Transitions
from outrider.networks.encoder import MLP

# d is clipped to [1e-5, 1 − 1e-5].
MAX_LOGIT = math.log(1e5)
MAX_MEMORY_BYTES = 2**27
MEDIAN_RATE = 0.1


class EX2(Bonus):
    """D(x, y) learns to tell y = x from y drawn from the past. At its best d = D(s, s) equals
    1/(1 + p(s)), so r = −log p(s′) = log(d/(1 − d)), less its running median.
    """

    capturable = False
    saved = ("median", "rated")

    class Options(LearningOptions):
        features: Width = 16
        """Size of each Gaussian latent."""
        kl_weight: Weight = 0.01
        """Weight of the latents' divergence from N(0, I), which smooths the density."""
        capacity: Count = 50_000
        """Past states remembered: an even sample, of at most 128 MB."""

    def build(self) -> None:
        options, layout = self.options, self.context.observations
        self.exemplar = new_encoder(self, 2 * options.features)
        self.candidate = new_encoder(self, 2 * options.features)
        self.discriminator = MLP([2 * options.features, 128, 128, 1], last_gain=0.1)
        capacity = min(options.capacity, MAX_MEMORY_BYTES // layout.row_bytes)
        self.past = Reservoir(capacity, torch.from_numpy(layout.blank()))
        self.median, self.rated = 0.0, 0
        """The running median, and the number of batches that have updated it."""

    def observe(self, arrivals: Transitions) -> None:
        self.past.add(arrivals.next_obs, self.rng)

    def surprisal(self, batch: Transitions) -> Tensor:
        """−log p(s′), from the latents' means."""
        inputs, size = self.inputs(batch.next_obs), self.options.features
        means = [encoder(inputs)[:, :size] for encoder in (self.exemplar, self.candidate)]
        return self.discriminator(torch.cat(means, dim=1))[:, 0].clamp(-MAX_LOGIT, MAX_LOGIT)

    def first_reward(self, batch: Transitions) -> Tensor:
        # The paper subtracts each batch's own median, which would leave nothing of a batch of one.
        surprisal, self.rated = in_slices(self.surprisal, batch), self.rated + 1
        rate = max(1 / self.rated, 1 - (1 - MEDIAN_RATE) ** (len(surprisal) / 64))
        self.median += rate * (float(surprisal.median()) - self.median)
        return surprisal - self.median

    def reward(self, batch: Transitions) -> Tensor:
        return self.surprisal(batch) - self.median

    def loss(self, batch: Transitions) -> Tensor:
        states, size = batch.next_obs, len(batch.next_obs)
        others = torch.cat([states, self.past.sample(size, self.rng)])
        exemplars, exemplar_kl = self._sample(self.exemplar(self.inputs(states)).repeat(2, 1))
        candidates, candidate_kl = self._sample(self.candidate(self.inputs(others)))
        logits = self.discriminator(torch.cat([exemplars, candidates], dim=1))[:, 0]
        is_itself = (torch.arange(2 * size, device=logits.device) < size).float()
        cross_entropy = functional.binary_cross_entropy_with_logits(logits, is_itself)
        return cross_entropy + self.options.kl_weight * (exemplar_kl + candidate_kl)

    def _sample(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """A latent, and its distribution's KL divergence from N(0, I)."""
        mean, log_std = outputs.chunk(2, dim=1)
        log_std = log_std.clamp(-8, 4) - 2  # Much noise at the start would hide every difference.
        noise = torch.from_numpy(self.rng.standard_normal(mean.shape, "f4")).to(mean)
        divergence = (0.5 * (mean.square() + (2 * log_std).exp() - 1) - log_std).mean()
        return mean + log_std.exp() * noise, divergence
