"""What surrounds training: starting the command, and evaluating, logging and saving.

Needs the extra minigrid. Run it on an idle machine: python benchmarks/overheads.py
"""

import statistics
import subprocess
import sys
import tempfile
import time

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import outrider


def seconds(*words, repeats=9):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        subprocess.run([sys.executable, *words], check=True, stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def share_outside_training(env, **given):
    with tempfile.TemporaryDirectory() as out:
        result = outrider.train(env, out=out, quiet=True, **given)
        events = EventAccumulator(str(next(result.out.glob("runs/*/seed-0")))).Reload()
    phases = (f"seconds/{name}" for name in ("collect", "bonus", "update"))
    training = sum(events.Scalars(phase)[-1].value for phase in phases)
    total = result.summary.train_seconds[0]
    return f"{total:.0f} s, of which {1 - training / total:.1%} is not collecting or learning"


if __name__ == "__main__":
    numpy, own = seconds("-c", "import numpy"), seconds("-m", "outrider", "--help")
    print(f"outrider --help: {own:.3f} s, {own / numpy:.1f}x importing NumPy")
    outrider.train("CartPole-v1", steps=1000, out=tempfile.mkdtemp(), quiet=True)  # compiles
    for env in ("MountainCar-v0", "CartPole-v1", "MiniGrid-KeyCorridorS3R3-v0"):
        print(f"The default run on {env}: {share_outside_training(env)}", flush=True)
