"""Sending a run's progress to Weights & Biases, here offline. It needs: pip install wandb

Afterwards, `wandb sync` uploads the folder that it names. Leave out `mode` to log as it trains.
"""

import dataclasses

import wandb

import outrider

with wandb.init(project="outrider", mode="offline") as run:

    def log(progress: outrider.Progress) -> None:
        figures = dataclasses.asdict(progress)
        figures |= figures.pop("metrics")
        known = {name: value for name, value in figures.items() if value is not None}
        run.log(known, step=progress.steps, commit=True)

    outrider.train("CartPole-v1", bonus="none", steps=20_000, callback=log)
    print(f"Last logged step: {run.summary['steps']}")
