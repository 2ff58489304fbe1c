"""A bonus in your own training loop: REINFORCE on a DeepSea too deep to solve by chance."""

import gymnasium
import numpy as np
import torch

import outrider

SIZE, NUM_ENVS, BETA = 18, 16, 0.1

envs = gymnasium.make_vec("outrider/DeepSea-v0", NUM_ENVS, size=SIZE)
spaces = envs.single_observation_space, envs.single_action_space
bonus = outrider.make_bonus("novelty", *spaces, num_envs=NUM_ENVS, seed=0)

torch.manual_seed(0)
logits = torch.zeros(SIZE * SIZE, 2, requires_grad=True)
optimiser = torch.optim.Adam([logits], lr=0.05)
successes = 0
for iteration in range(300):
    obs, steps = envs.reset(seed=iteration)[0], []
    for _ in range(SIZE):
        action = torch.distributions.Categorical(logits=logits[obs]).sample().numpy()
        next_obs, reward, terminated, truncated, _ = envs.step(action)
        steps.append((obs, action, next_obs, terminated | truncated, reward))
        obs = next_obs
    obs, action, next_obs, done, reward = map(np.stack, zip(*steps, strict=True))  # [T, N] each
    successes += (reward > 0.5).sum()

    # Add the bonus before computing returns, so that it reaches the steps that led to it.
    reward = reward + BETA * bonus.process(obs, action, next_obs, done)
    returns = torch.tensor(reward).flip(0).cumsum(0).flip(0)
    policy = torch.distributions.Categorical(logits=logits[obs])
    advantages = returns - returns.mean(dim=1, keepdim=True)
    loss = -(policy.log_prob(torch.tensor(action)) * advantages + 0.01 * policy.entropy()).mean()
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()

print(f"Episodes that reached the goal: {successes} of {300 * NUM_ENVS}")
