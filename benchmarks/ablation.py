"""Which remedies help DANCE, and which parts of the default recipe earn their place.

The remedies that lost are defined here, and are no part of the library.
Needs the extra minigrid, and 25 minutes on 2 cores: python benchmarks/ablation.py
"""

import torch

import outrider
from outrider.bonuses.dance import Dance

EXPECTILE = 0.1


class Earliest(Dance):
    """Fits a low expectile of the arrival step, so that arriving late hardly raises the bonus."""

    def loss(self, batch):
        excess = self.error(batch) - batch.memo
        return (torch.where(excess < 0, EXPECTILE, 1 - EXPECTILE) * excess.square()).mean()


class Centred(Dance):
    """Subtracts the rollout's mean bonus, so that merely staying alive earns nothing."""

    def first_reward(self, batch):
        bonuses = super().first_reward(batch)
        return bonuses - bonuses.mean()


def task(env, label, steps, every, curve="success_rate", value=0.9, **args):
    thresholds = {"steps to solve": {"curve": curve, "value": value}}
    entry = {"env": env, "label": label, "args": args, "steps": steps, "thresholds": thresholds}
    return entry | {"set": {"eval_every": every}}


def agent(label, bonus=None, mode=None, **settings):
    return {"label": label, "learner": "ppo", "bonus": bonus, "mode": mode, "set": settings}


CAR = task("MountainCar-v0", "MountainCar", 150_000, 10_000)
SEA = task(
    "outrider/DeepSea-v0", "DeepSea 20", 100_000, 10_000, "eval_return", 0.98, size=20, obs="onehot"
)
MAZE = task("outrider/EmptyMaze-v0", "50×50 maze", 50_000, 10_000, "state_coverage", 95, obs="xy")
CORRIDOR = task("MiniGrid-KeyCorridorS3R3-v0", "KeyCorridorS3R3", 700_000, 50_000)
BLOCKED = task("MiniGrid-BlockedUnlockPickup-v0", "BlockedUnlockPickup", 700_000, 50_000)


def remedies(**tuned):
    """Each remedy alone, on a learner that has none of the default's own."""
    plain = {"sil": False, "barrier": 0, "exploiter_sil": False, "explore_first": False, **tuned}
    return [
        agent("DANCE", "dance", "integrated", **plain),
        agent("Earliest arrival", Earliest, "integrated", **plain),
        agent("First visits only", "dance*first-visit", "integrated", **plain),
        agent("Centred", Centred, "integrated", **plain),
        agent("Times E3B", "dance*e3b", "integrated", **plain),
        agent("Decoupled", "dance", "decoupled", **plain),
        agent("Self-imitation", "dance", "integrated", **plain | {"sil": True}),
    ]


OTHER_BONUSES = [
    agent("No details", "first-visit*novelty"),
    agent("No details, no gate", "novelty"),
    agent("NovelD for scout", "noveld"),
    agent("DANCE for scout", "dance"),
]
STUDY = {
    "title": "Ablation",
    "seeds": 3,
    "seed": 200,
    "measure": "steps to solve",
    "columns": ["success_rate", "final_return"],
    "set": {"eval_episodes": 32},
    "experiments": [
        {
            "title": "Remedies, states",
            "envs": [CAR, SEA],
            "agents": remedies(beta=1.0, entropy=0.01),
        },
        {
            "title": "Remedies, views",
            "envs": [CORRIDOR],
            "agents": remedies(beta=0.005, entropy=0.01),
        },
        {
            "title": "The recipe, states",
            "envs": [CAR | {"steps": 100_000}, SEA, MAZE],
            "agents": [
                agent("Default"),
                agent("Not exploring first", explore_first=False),
                agent("No self-imitation", exploiter_sil=False),
                agent("Exploiter never acts", exploit_share=0),
                agent("Integrated", mode="integrated", sil=True, beta=0.1),
                *OTHER_BONUSES,
            ],
        },
        {
            "title": "The recipe, views",
            "envs": [CORRIDOR, BLOCKED],
            "agents": [
                agent("Default"),
                agent("No self-imitation", sil=False),
                agent("No barrier", barrier=0),
                agent(
                    "Decoupled",
                    mode="decoupled",
                    beta=0.01,
                    entropy=0.01,
                    exploiter_kl=0.1,
                    explore_first=False,
                ),
                *OTHER_BONUSES,
            ],
        },
    ],
}

if __name__ == "__main__":
    outrider.run_study(STUDY)
