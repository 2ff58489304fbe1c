"""TensorBoard curves of a deep run."""

import math
import statistics
import time
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from outrider.core.success import UNTOLD
from outrider.loop.tallies import Bonuses
from outrider.loop.training import Listener
from outrider.run.progress import Point
from outrider.strategies.base import Strategy


class EventLog(Listener):
    """Writes events directly: the usual writer starts a thread and puts the host's name in the
    file's, and run folders get shared.
    """

    def __init__(self, folder: Path, last_step: int, strategy: Strategy, bonuses: Bonuses | None):
        self.strategy, self.bonuses = strategy, bonuses
        folder.mkdir(parents=True, exist_ok=True)
        self._file = RecordWriter((folder / f"events.out.tfevents.{time.time_ns()}").open("xb"))
        self._add(file_version="brain.Event:2")
        # Tells TensorBoard to drop what an interrupted run wrote after its last checkpoint.
        self._add(step=last_step + 1, session_log=SessionLog(status=SessionLog.START))

    def on_point(self, step: int, point: Point) -> None:
        strategy = self.strategy
        scalars = {
            "evaluation/return": point["eval_return"],
            "evaluation/discounted_return": point["eval_discounted_return"],
            "evaluation/termination_rate": point["termination_rate"],
            **{f"train/{name}": point.get(name, math.nan) for name in ("rooms", "episode_rooms")},
            **{f"seconds/{phase}": took for phase, took in strategy.stopwatch.phases.items()},
        }
        if point["success_rate"] != UNTOLD:
            scalars["evaluation/success_rate"] = point["success_rate"]
        if point["episode_length"]:
            scalars["train/return"] = point["train_return"]
            scalars["train/episode_length"] = point["episode_length"]
        scalars |= strategy.mean_metrics()
        if strategy.bonus and self.bonuses:
            scalars |= {
                "bonus/per_step": point["bonus"],
                "bonus/scale": strategy.bonus.scale.divisor,
            }
            scalars["bonus/novelty"] = point["novelty"]
            scalars["bonus/intrinsic_return"] = statistics.fmean(self.bonuses.returns or [math.nan])
        values = [
            Summary.Value(tag=tag, simple_value=value)
            for tag, value in scalars.items()
            if math.isfinite(value)
        ]
        self._add(step=step, summary=Summary(value=values))

    def close(self) -> None:
        self._file.close()

    def _add(self, **fields: object) -> None:
        self._file.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._file.flush()
