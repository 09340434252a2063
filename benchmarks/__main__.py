"""`python -m benchmarks [NAME ...]` runs the benchmarks and prints a Markdown table for each."""

import sys
from importlib import import_module
from pathlib import Path

from tabulate import tabulate

from benchmarks.harness import BenchmarkRow

HEADERS = ("Job", "Ours", "Peer or floor", "Its time", "Ratio", "Target")


def _format_number(value: float) -> str:
    """Format two significant digits, since a third would be below the measurement noise."""
    value = float(f"{value:.2g}")
    return f"{value:,.0f}" if value >= 10 else f"{value:#.2g}"


def _format_duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return (
        f"{_format_number(seconds * 1e3)} ms" if seconds < 0.995 else f"{_format_number(seconds)} s"
    )


def _format_row(row: BenchmarkRow) -> list[str]:
    own_time = _format_duration(row.seconds) + (
        f", {_format_number(row.megabytes)} MB" if row.megabytes else ""
    )
    ratio = f"{_format_number(row.speedup)}×" if row.speedup else ""
    targets = (
        text if met else f"**{text}: missed**" for text, met in row.evaluate_targets().items()
    )
    return [
        row.job,
        own_time,
        row.peer,
        _format_duration(row.peer_seconds),
        ratio,
        ", ".join(targets),
    ]


def main(names: list[str]) -> int:
    known = sorted(p.stem.removeprefix("bench_") for p in Path(__file__).parent.glob("bench_*.py"))
    if unknown := set(names) - set(known):
        sys.exit(f"unknown benchmark {', '.join(unknown)}; choose from {', '.join(known)}")
    all_met = True
    for name in names or known:
        rows = list(import_module(f"benchmarks.bench_{name}").run())
        all_met &= all(all(row.evaluate_targets().values()) for row in rows)
        table = tabulate(map(_format_row, rows), HEADERS, "github", disable_numparse=True)
        print(f"## {name}\n\n{table}\n", flush=True)
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
