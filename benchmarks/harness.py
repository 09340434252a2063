"""Timing and reporting shared by the benchmarks.

A benchmark module has `run() -> Iterator[Row]`. It checks that both sides give the same answer
before it yields a row.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class BenchmarkRow:
    """One job, timed on our side and on a peer or floor in the same run."""

    job: str
    seconds: float
    peer: str = ""
    peer_seconds: float | None = None
    speedup_target: float | None = None
    seconds_limit: float | None = None
    megabytes: float | None = None
    megabytes_limit: float | None = None

    @property
    def speedup(self) -> float | None:
        return None if self.peer_seconds is None else self.peer_seconds / self.seconds

    def evaluate_targets(self) -> dict[str, bool]:
        """Return the description of each target of this row, and whether it is met."""
        met = {}
        if self.speedup_target and self.speedup:
            met[f"≥ {self.speedup_target:g}×"] = self.speedup >= self.speedup_target
        if self.seconds_limit:
            met[f"< {self.seconds_limit:g} s"] = self.seconds < self.seconds_limit
        if self.megabytes_limit and self.megabytes:
            met[f"< {self.megabytes_limit:g} MB"] = self.megabytes < self.megabytes_limit
        return met


def measure_time(job: Callable[[], Any], *, budget: float = 1.0) -> tuple[float, Any]:
    """Repeat `job` for `budget` seconds, and return its minimum wall time and its result."""
    times: list[float] = []
    while sum(times) < budget and len(times) < 200:
        start = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - start)
    return min(times), result


_PROBE = """
import json, time
{setup}
start = time.perf_counter()
{job}
seconds = time.perf_counter() - start
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps([seconds, int(peak.split()[1]) * 1024 / 1e6]))
"""


def measure_in_subprocess(setup: str, job: str) -> tuple[float, float]:
    """Run `setup` and `job` in a new process, and return the job's seconds and the peak MB."""
    code = _PROBE.format(setup=setup, job=job)
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    seconds, megabytes = json.loads(printed.splitlines()[-1])
    return seconds, megabytes


def time_command(*arguments: str, cwd: str | None = None, budget: float = 2.0) -> tuple[float, str]:
    """Return the wall time and the output of a `cvperceptron` command, including startup."""
    line = [sys.executable, "-m", "cvperceptron", *arguments]
    return measure_time(lambda: subprocess.check_output(line, cwd=cwd, text=True), budget=budget)
