"""A priority queue of states, highest first, in which a state's priority can change."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from outrider.core.jit import entry, inlined, outlined
from outrider.tabular.tables import enlarged

ENTRY = np.dtype([("priority", "f8"), ("state", "u8")])


class Queue(NamedTuple):
    heap: NDArray  # a binary heap of ENTRY from index 1; entry 0's state is its size
    position: NDArray  # [states]: a state's index in the heap, or 0


@entry
def new_queue(n_states: int) -> Queue:
    return Queue(np.zeros(n_states + 1, ENTRY), np.zeros(n_states, np.uint32))


@entry
def enlarged_queue(queue: Queue, n_states: int) -> Queue:
    return Queue(enlarged(queue.heap, n_states + 1), enlarged(queue.position, n_states))


@inlined
def size(queue: Queue) -> int:
    return np.uint32(queue.heap[0]["state"])  # type: ignore[return-value]


@inlined
def top(queue: Queue) -> int:
    return np.uint32(queue.heap[1]["state"])  # type: ignore[return-value]


@inlined
def put(queue: Queue, state: int, priority: float) -> None:
    index = queue.position[state]
    if index == 0:
        index = np.uint32(size(queue) + 1)
        queue.heap[0]["state"] = index
    elif queue.heap[index]["priority"] == priority:
        return
    _settle(queue.heap, queue.position, index, state, priority)


@inlined
def remove(queue: Queue, state: int) -> None:
    index, last = queue.position[state], size(queue)
    if index == 0:
        return
    queue.position[state], queue.heap[0]["state"] = 0, last - 1
    if index != last:
        moved = queue.heap[last]
        _settle(queue.heap, queue.position, index, np.uint32(moved["state"]), moved["priority"])  # type: ignore[arg-type]


@outlined
def _settle(heap: NDArray, position: NDArray, hole: int, state: int, priority: float) -> None:
    """Move the hole up or down to where this entry belongs, and fill it."""
    one, index, last = np.uint64(1), np.uint64(hole), heap[0]["state"]
    while True:
        other = index >> one
        if index == one or heap[other]["priority"] >= priority:
            other = index << one
            if other < last:
                other += np.uint64(heap[other + one]["priority"] > heap[other]["priority"])
            if other > last or heap[other]["priority"] <= priority:
                break
        heap[index] = heap[other]
        position[heap[index]["state"]] = index
        index = other
    heap[index]["priority"], heap[index]["state"], position[state] = priority, state, index
