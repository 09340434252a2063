"""Cancellation of kernels by exceptions from signal handlers."""

import signal
import threading

import pytest

from cvperceptron.numerics.cancellation import CancellationToken
from cvperceptron.support.threads import run_tasks


def test_run_kernel_sets_stop_flag_when_sigterm_handler_raises():
    def raise_system_exit(*_):
        raise SystemExit(143)

    def wait_for_flag(stop):
        signal.raise_signal(signal.SIGTERM)
        for _ in range(500):
            if stop[0]:
                return was_stopped.set()
            was_stopped.wait(0.01)

    was_stopped, token = threading.Event(), CancellationToken()
    previous_handler = signal.signal(signal.SIGTERM, raise_system_exit)
    try:
        with pytest.raises(SystemExit):
            token.run_kernel(60, wait_for_flag)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    assert was_stopped.wait(1)
    assert token.run_kernel(0, lambda stop: stop[0]) == 0


def test_run_kernel_unwraps_keyboard_interrupt_from_system_error():
    def raise_wrapped_interrupt(stop):
        raise SystemError("returned a result with an exception set") from KeyboardInterrupt()

    with pytest.raises(KeyboardInterrupt):
        CancellationToken().run_kernel(0, raise_wrapped_interrupt)


def test_run_tasks_cancels_worker_kernel_when_calling_thread_raises():
    def wait_for_flag(stop):
        has_started.set()
        for _ in range(500):
            if stop[0]:
                return was_stopped.set()
            was_stopped.wait(0.01)

    def run_task(index):
        if threading.current_thread() is threading.main_thread():
            has_started.wait(5)
            raise SystemExit(143)
        CancellationToken().run_kernel(60, wait_for_flag)

    has_started, was_stopped = threading.Event(), threading.Event()
    with pytest.raises(SystemExit):
        run_tasks(run_task, 2, 2)
    assert was_stopped.is_set()
