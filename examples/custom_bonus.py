"""A bonus of your own: check it, then train with it.

From the command line, in this folder:

    outrider train --env MountainCar-v0 --bonus custom_bonus:Farthest
"""

import torch

import outrider


class Farthest(outrider.Bonus):
    """Pays for getting farther from the episode's first state than ever before in the episode."""

    def build(self):
        self.encoder = self.network(16).requires_grad_(False)
        self.origin = torch.zeros(self.context.num_envs, 16)
        self.record = torch.zeros(self.context.num_envs)

    def observe(self, arrivals):
        before = self.encoder(self.inputs(arrivals.obs)).cpu()
        after = self.encoder(self.inputs(arrivals.next_obs)).cpu()
        gains = torch.zeros(len(after))
        for row, (env, step) in enumerate(zip(arrivals.env, arrivals.step, strict=True)):
            if step == 1:
                self.origin[env], self.record[env] = before[row], 0
            distance = (after[row] - self.origin[env]).norm()
            gains[row] = (distance - self.record[env]).clamp(min=0)
            self.record[env] += gains[row]
        return gains  # replay could not work these out later, so they are stored as the memo

    def reward(self, batch):
        return batch.memo[:, 0]


if __name__ == "__main__":
    outrider.check_bonus(Farthest)
    result = outrider.train(
        "outrider/EmptyMaze-v0", "ppo", Farthest, "integrated", env_args={"obs": "xy"}, steps=30_000
    )
    print(f"States seen: {result.summary.state_coverage[0]:.0f}%")
