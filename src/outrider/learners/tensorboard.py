"""TensorBoard curves of a deep run."""

import math
import time
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from outrider.core.success import UNTOLD
from outrider.learners.learner import Learner


class EventLog:
    """Writes events directly: the usual writer starts a thread and puts the host's name in the
    file's, and run folders get shared.
    """

    def __init__(self, folder: Path, last_step: int):
        folder.mkdir(parents=True, exist_ok=True)
        self._file = RecordWriter((folder / f"events.out.tfevents.{time.time_ns()}").open("xb"))
        self._add(file_version="brain.Event:2")
        # Tells TensorBoard to drop what an interrupted run wrote after its last checkpoint.
        self._add(step=last_step + 1, session_log=SessionLog(status=SessionLog.START))

    def write(self, step: int, measured: dict[str, float], learner: Learner) -> None:
        scalars = {
            "evaluation/return": measured["eval_return"],
            "evaluation/discounted_return": measured["eval_discounted_return"],
            "evaluation/termination_rate": measured["termination_rate"],
            **{f"seconds/{phase}": seconds for phase, seconds in learner.seconds.items()},
        }
        if measured["success_rate"] != UNTOLD:
            scalars["evaluation/success_rate"] = measured["success_rate"]
        if measured["episode_length"]:
            scalars["train/return"] = measured["train_return"]
            scalars["train/episode_length"] = measured["episode_length"]
        if learner.collector.counts_rooms:
            scalars |= {f"train/{k}": v for k, v in learner.collector.rooms.measures().items()}
        if learner.bonus:
            scalars["bonus/per_step"] = measured["bonus"]
            scalars["bonus/scale"] = learner.bonus.scale.divisor
            if learner.intrinsic_returns:
                returns = learner.intrinsic_returns
                scalars["bonus/intrinsic_return"] = sum(returns) / len(returns)
        values = [
            Summary.Value(tag=tag, simple_value=value)
            for tag, value in scalars.items()
            if not math.isnan(value)
        ]
        self._add(step=step, summary=Summary(value=values))

    def close(self) -> None:
        self._file.close()

    def _add(self, **fields: object) -> None:
        self._file.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._file.flush()
