"""Ending the command after a second Ctrl-C, even if Python never gets to handle it.

Python runs signal handlers only between bytecodes, so they never run while an environment hangs
in C code. It does write each signal's number to a pipe at once, and a small process reads those.
That process runs this file, which therefore imports only the standard library.
"""

import atexit
import os
import signal
import subprocess
import sys
import threading

# The time that the command has to end by itself.
GRACE_SECONDS = 3.0


def start_watchdog() -> None:
    """Watch this process until it exits. Call it once, from the main thread."""
    if sys.platform == "win32":
        return  # There, Ctrl-Break ends any process.
    read_end, write_end = os.pipe()
    command = [sys.executable, "-I", "-S", __file__, str(os.getpid())]
    # In a session of its own, it gets none of the signals that are sent to the command's group.
    watchdog = subprocess.Popen(
        command, stdin=read_end, stdout=subprocess.DEVNULL, start_new_session=True
    )
    os.close(read_end)
    os.set_blocking(write_end, False)
    signal.set_wakeup_fd(write_end, warn_on_full_buffer=False)
    # A process that the environment forks would otherwise report each Ctrl-C a second time.
    os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))

    @atexit.register
    def dismiss() -> None:
        signal.set_wakeup_fd(-1)
        watchdog.kill()
        watchdog.wait()


def _watch(command: int) -> None:
    def kill() -> None:
        if os.getppid() == command:
            try:
                print("Killed, as it did not respond. The same command continues.", file=sys.stderr)
            finally:  # Ctrl-C may have ended the reader of a pipe, such as `tee`.
                os.kill(command, signal.SIGKILL)

    timer, requests = threading.Timer(GRACE_SECONDS, kill), 0
    timer.daemon = True
    # The pipe closes when the command ends.
    while number := os.read(0, 1):
        if number[0] in (signal.SIGINT, signal.SIGTERM):
            requests += 1
            if requests == 2:
                timer.start()


if __name__ == "__main__":
    _watch(int(sys.argv[1]))
