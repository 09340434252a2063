"""A forced exit after SIGTERM or Ctrl-C, for a command that is blocked in compiled code.

Python runs signal handlers only between bytecodes of the main thread. The wakeup file descriptor
is written immediately, so another thread can react while a kernel runs without the GIL.
"""

import os
import shutil
import signal
import socket
import sys
import threading
import time

from cvperceptron.files import atomic

GRACE_PERIOD_SECONDS = 3.0
SHOW_CURSOR = "\x1b[?25h"


def start_shutdown_watchdog() -> None:
    """Terminate this process if it outlives SIGTERM or SIGINT by `GRACE_PERIOD_SECONDS`."""
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.detach())
    threading.Thread(target=_exit_after_signal, args=(receiver,), daemon=True).start()


def _exit_after_signal(receiver: socket.socket) -> None:
    while (signal_number := receiver.recv(1)[0]) not in (signal.SIGINT, signal.SIGTERM):
        pass
    time.sleep(GRACE_PERIOD_SECONDS)
    try:
        if multiprocessing := sys.modules.get("multiprocessing"):
            for worker in multiprocessing.active_children():
                worker.kill()
        for directory in list(atomic.active_temporary_directories):
            shutil.rmtree(directory, ignore_errors=True)
        if sys.stderr.isatty():  # The progress bar hides the cursor.
            os.write(2, f"{SHOW_CURSOR}\n".encode())
    finally:
        os._exit(128 + signal_number)
