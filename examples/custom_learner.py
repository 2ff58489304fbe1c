"""A learner of your own: soft Q-learning (Haarnoja et al., 2017), for discrete actions.

It gets every bonus and mode, checkpoints, studies and reports from Outrider. From the command
line, in this folder:

    outrider train --env CartPole-v1 --learner custom_learner:SoftQ --set temperature=0.02
"""

import copy

import torch
from gymnasium import spaces
from torch import nn

import outrider


class Settings(outrider.OffPolicySettings):
    temperature: float = 0.05
    """The weight of the policy's entropy."""
    tau: float = 0.01
    """How far the target network moves towards the network, for each gradient step."""

    @classmethod
    def check_task(cls, task):
        if not isinstance(task.action_space, spaces.Discrete):
            raise outrider.UsageError("Discrete actions")


class Network(outrider.PolicyNetwork):
    def __init__(self, spec, role):
        super().__init__(spec, role)
        self.encoder = self.new_encoder()
        self.head = nn.Linear(self.encoder.width, spec.actions.n_features)
        # Equal values make the first actions uniform.
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def q_values(self, obs):
        return self.masked(self.head(self.encoder(self.inputs(obs)).relu()), obs)


class SoftQ(outrider.OffPolicyAgent):
    Settings, Network = Settings, Network

    def __init__(self, spec, role, seed):
        super().__init__(spec, role, seed)
        self.target = copy.deepcopy(self.network).requires_grad_(False)
        self.optimiser = torch.optim.Adam(self.network.parameters(), self.settings.lr, fused=True)

    def act(self, obs, starts, envs):
        # The largest of some logits with Gumbel noise is a sample of their softmax.
        logits = self.network.q_values(obs).cpu().numpy() / self.settings.temperature
        return (logits + self.rng.gumbel(size=logits.shape)).argmax(axis=1, keepdims=True)

    def learn(self, samples, rewards, discounts):
        temperature = self.settings.temperature
        next_q = self.target.q_values(samples.next_obs)
        targets = rewards + discounts * temperature * (next_q / temperature).logsumexp(dim=1)
        for rows in torch.arange(len(targets)).split(self.settings.batch_size):
            q = self.network.q_values(samples.obs[rows]).gather(1, samples.action[rows])
            loss = nn.functional.mse_loss(q[:, 0], targets[rows])
            self.optimiser.zero_grad()
            loss.backward()
            self.optimiser.step()
            for old, new in zip(self.target.parameters(), self.network.parameters(), strict=True):
                old.lerp_(new.detach(), self.settings.tau)
        return {"loss": loss.detach()}


if __name__ == "__main__":
    result = outrider.train("outrider/DeepSea-v0", SoftQ, env_args={"size": 8}, steps=10_000)
    print(f"Final return: {result.summary.final_return[0]:.2f}")
