"""What every worker process does as it starts."""

import contextlib
import ctypes
import multiprocessing
import os
import signal
import sys
import threading
import time

import psutil

# From <linux/prctl.h>.
PR_SET_PDEATHSIG = 1


def become_worker(parent: int) -> None:
    """Leave Ctrl-C and SIGTERM to the process `parent`, and end when it does.

    Call this in the worker's main thread. The parent must then end the worker with `kill`, not
    `terminate`. Linux ends the worker as soon as the *thread* that started it ends, so start it
    from a thread that outlives it.
    """
    # A terminal or a scheduler signals the whole group, and the parent asks for an orderly stop.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # A simulator that the environment starts would inherit SIG_IGN, and could not be terminated.
    signal.signal(signal.SIGTERM, lambda *_: None)
    # Loky makes itself the default, and cannot pass on shared memory as AsyncVectorEnv does.
    multiprocessing.set_start_method(None, force=True)
    if sys.platform == "linux":
        # The kernel sends the signal, so it works even if C code hangs while it holds the GIL.
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != parent:
            os._exit(1)  # The parent died while this process was starting.
    else:
        threading.Thread(target=_exit_after, args=(parent,), daemon=True).start()


def _exit_after(parent: int) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(parent)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    os._exit(1)
