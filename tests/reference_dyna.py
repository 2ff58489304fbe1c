"""Dyna-Q+ in plain Python, with dictionaries, stepping the Gymnasium environment.

It shares nothing with the kernel but the order in which it draws random numbers.
"""

import math
from collections import defaultdict

from outrider.core.seeding import Stream, stream_keys


class SplitMix64:
    def __init__(self, key):
        self.state = int(key)

    def bits(self):
        self.state = z = (self.state + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        return z ^ z >> 31

    def uniform(self):
        return (self.bits() >> 11) / 2**53

    def below(self, count):
        return (self.bits() >> 32) * count >> 32


def run(make_env, settings, steps, seed):
    """Returns AULC, the cumulative reward, the pairs tried, and the exploiter's table."""
    keys = stream_keys([seed])[0]
    rng, world_rng = SplitMix64(keys[Stream.LEARNER]), SplitMix64(keys[Stream.ENVIRONMENT])
    env = make_env()
    mdp, actions = env.unwrapped.mdp, range(env.action_space.n)
    exploit = defaultdict(lambda: [0.0] * len(actions))
    explore = defaultdict(lambda: [0.0] * len(actions)) if settings.decoupled else exploit
    counts, mean_reward, last_tried = {}, defaultdict(float), defaultdict(int)
    weight = 0.0 if settings.mode == "decoupled-intrinsic" else 1.0

    def update(q, state, action, reward, successor, lr):
        onward = 0.0 if successor is None else max(q[successor])
        q[state][action] += lr * (reward + settings.gamma * onward - q[state][action])

    def bonus(pair, t):
        tries = sum(counts.get(pair, {}).values())
        recency = math.sqrt(t - last_tried[pair])
        novelty = 1 / math.sqrt(tries) if tries else settings.untried_novelty
        formulas = {"recency+novelty": recency + novelty, "recency*novelty": recency * novelty}
        return {"none": 0.0, "recency": recency, "novelty": novelty, **formulas}[settings.bonus]

    def reset():
        state = env.reset()[0]
        env.unwrapped.np_random = type("Draws", (), {"random": lambda _: world_rng.uniform()})()
        return state

    def evaluate(t):
        copy = make_env()
        state, total = copy.reset()[0], 0.0
        copy.unwrapped.clock, copy.unwrapped.clock_rate = t - 1, 0
        for k in range(settings.horizon):
            state, reward, terminated, truncated, _ = copy.step(
                exploit[state].index(max(exploit[state]))
            )
            total += settings.gamma**k * reward
            if terminated or truncated:
                break
        return total

    state, epsilon, aulc, earned = reset(), settings.epsilon, 0.0, 0.0
    for t in range(1, steps + 1):
        epsilon = max(epsilon, settings.epsilon_final)
        if epsilon and rng.uniform() < epsilon:
            action = rng.below(len(actions))
        else:
            best = [a for a in actions if explore[state][a] == max(explore[state])]
            action = best[rng.below(len(best))] if len(best) > 1 else best[0]
        epsilon *= settings.epsilon_decay
        arrived, reward, terminated, truncated, _ = env.step(action)
        successor, pair = None if terminated else arrived, (state, action)
        earned += reward

        update(exploit, *pair, reward, successor, settings.lr)
        if settings.decoupled and settings.explorer_real_updates:
            update(explore, *pair, weight * reward, successor, settings.explorer_lr)
        seen = counts.setdefault(pair, {})
        seen[successor] = seen.get(successor, 0) + 1
        mean_reward[pair] += (reward - mean_reward[pair]) / sum(seen.values())
        last_tried[pair] = t

        for _ in range(settings.planning_steps):
            if settings.planning == "all":
                high, low = divmod(rng.bits(), 2**32)
                pair = high * mdp.n_states >> 32, low * len(actions) >> 32
            else:
                pair = list(counts)[rng.below(len(counts))]
            seen = counts.get(pair, {pair[0]: 1})
            tickets = [outcome for outcome in reversed(seen) for _ in range(seen[outcome])]
            successor = tickets[rng.below(len(tickets))] if len(seen) > 1 else tickets[0]
            reward, extra = mean_reward[pair], settings.beta * bonus(pair, t)
            if settings.decoupled:
                update(explore, *pair, weight * reward + extra, successor, settings.explorer_lr)
                update(exploit, *pair, reward, successor, settings.lr)
            else:
                update(exploit, *pair, reward + extra, successor, settings.lr)

        if terminated or truncated:
            env.unwrapped.np_random = None
            state = reset()
        else:
            state = arrived
        if t % settings.eval_every == 0 and mdp.is_deterministic:
            aulc += evaluate(t)
    return aulc, earned, len(counts), [exploit[state] for state in range(mdp.n_states)]
