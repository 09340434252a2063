"""The CPU cores and the memory available to this process."""

import os

from cvperceptron.support.checks import validate_integer


def resolve_worker_count(name: str, value: int | None) -> int:
    """Return a number of threads or processes; None means all cores available to the process."""
    if value is not None:
        return validate_integer(name, value, at_most=1024)
    return os.process_cpu_count() or 1


def check_memory(description: str, n_bytes: float, remedy: str) -> None:
    """Raise MemoryError, before allocation, if `n_bytes` exceeds the available memory."""
    if n_bytes < 2**27:
        return
    import psutil

    available_bytes = psutil.virtual_memory().available
    if hasattr(psutil, "RLIMIT_AS"):  # Many clusters set ulimit -v.
        process = psutil.Process()
        if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            available_bytes = min(available_bytes, max(limit - process.memory_info().vms, 0))
    if n_bytes > available_bytes:
        raise MemoryError(
            f"{description} needs {n_bytes / 1e9:.3g} GB of memory and "
            f"{available_bytes / 1e9:.3g} GB is free; {remedy}"
        )
