"""Python's garbage collector, in the processes that are Outrider's own."""

import atexit
import gc


def collect_seldom() -> None:
    """PyTorch, Numba and Matplotlib are made of many objects that are never garbage. Searching them
    again and again, while importing and on exit, would take a third of a short command's time.
    """
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    atexit.register(gc.collect)  # runs first, so that files left open in dead cycles are flushed
