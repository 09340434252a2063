"""Cancellation of long compiled kernels when a signal handler raises an exception."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait

import numpy as np
from numpy.typing import NDArray

from cvperceptron.support.threads import STOP_FLAG

type StopFlag = NDArray[np.uint8]
"""One byte that a long kernel polls. The kernel returns early once it is nonzero."""

_POLL_SECONDS = 0.2
"""The longest expected run time of a kernel that is called directly on the main thread."""


class CancellationToken:
    """Stops the kernels of all threads when the main thread receives an exception.

    Python runs signal handlers only between bytecodes, so the main thread submits a long kernel to
    a worker and waits. Any exception during that wait sets the flag that the kernels poll.
    """

    def __init__(self) -> None:
        self._flag = np.zeros(1, np.uint8)

    def run_kernel[Result](
        self, estimated_seconds: float, function: Callable[..., Result], *args: object
    ) -> Result:
        """Return `function(*args, stop_flag)`, or raise `CancelledError` if the flag was set."""
        shared_flag = STOP_FLAG.get()
        flag = self._flag if shared_flag is None else np.frombuffer(shared_flag, np.uint8)
        is_main_thread = threading.current_thread() is threading.main_thread()
        if estimated_seconds < _POLL_SECONDS or not is_main_thread:
            try:
                result = function(*args, flag)
            except SystemError as error:
                # Numba runs Python code to return an array, and wraps a signal handler's exception.
                cause: BaseException = error
                while isinstance(cause, SystemError) and cause.__cause__:
                    cause = cause.__cause__
                raise cause from None
        else:
            with ThreadPoolExecutor(1) as pool:
                try:
                    future = pool.submit(function, *args, flag)
                    while not future.done():  # On Windows, a wait without timeout ignores Ctrl-C.
                        wait([future], _POLL_SECONDS)
                except BaseException:
                    flag[0], self._flag = 1, np.zeros(1, np.uint8)
                    raise
            result = future.result()
        if flag[0]:
            raise CancelledError("the kernel was cancelled by an exception in the main thread")
        return result
