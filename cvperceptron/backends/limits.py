"""The run-time limits that all engines share, and the formatting of estimates."""

from cvperceptron.backends.task import SimulationTask
from cvperceptron.errors import RuntimeLimitExceededError, UnsupportedCircuitError

MAX_SAMPLING_SECONDS = 86_400
"""The maximum estimated time for drawing shots, on one core."""
MAX_QUERY_SECONDS = 3600
"""The maximum estimated time for one calculation on a final state, which reports no progress."""

_TIME_UNITS = (("years", 3.156e7), ("days", 86_400), ("hours", 3600), ("minutes", 60), ("s", 1))


def check_sampling_time(
    task: SimulationTask, seconds: float, cause: str, *, final: bool = False
) -> None:
    """Check the estimated time of a task's shots against `MAX_SAMPLING_SECONDS`.

    Args:
        task: The task.
        seconds: The estimated time for all its shots.
        cause: A clause that explains why they are slow.
        final: Whether no other engine can be faster.

    Raises:
        UnsupportedCircuitError: If the limit is exceeded; `RuntimeLimitExceededError` if `final`.
    """
    if seconds <= MAX_SAMPLING_SECONDS:
        return
    request = f"{task.shots:,} shot(s)"
    if len(task.values) > 1:
        request += f" for each of {len(task.values):,} parameter rows"
    # The margin keeps the advice true after rounding to two digits.
    if max_shots := int(0.95 * task.shots * MAX_SAMPLING_SECONDS / seconds):
        max_shots = round(max_shots, 2 - len(str(max_shots)))
        cause += f"; at most {max_shots:,} fit into the limit of a day"
    error_type = RuntimeLimitExceededError if final else UnsupportedCircuitError
    raise error_type(f"sampling would need {format_duration(seconds)} for {request}, {cause}")


def check_query_time(seconds: float, description: str) -> None:
    """Raise `UnsupportedCircuitError` if computing `description` exceeds `MAX_QUERY_SECONDS`."""
    if not seconds <= MAX_QUERY_SECONDS:
        raise UnsupportedCircuitError(
            f"the calculation would need {format_duration(seconds)} for {description}, "
            f"above the limit of {MAX_QUERY_SECONDS:,} s"
        )


def format_estimate(number: float) -> str:
    """Return `number` rounded to two significant digits, with thousands separators."""
    return f"{float(f'{number:.2g}'):,.12g}"


def format_duration(seconds: float) -> str:
    """Return a duration in a suitable unit, such as "about 3.5 hours"."""
    if not seconds < 100 * _TIME_UNITS[0][1]:
        return "more than 100 years"
    name, length = next((unit for unit in _TIME_UNITS if seconds > 2 * unit[1]), _TIME_UNITS[-1])
    return f"about {format_estimate(seconds / length)} {name}"
