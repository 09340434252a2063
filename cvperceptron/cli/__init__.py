"""The `cvperceptron` command. Each subcommand imports slow libraries only when it runs."""

import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from io import TextIOWrapper
from typing import TYPE_CHECKING

from cvperceptron.cli.shutdown import start_shutdown_watchdog

if TYPE_CHECKING:
    import typer

COMMANDS = (
    "demo",
    "simulate",
    "run",
    "capacity",
    "train",
    "predict",
    "export",
    "analyse",
    "tomography",
    "eann",
)


def _create_app() -> typer.Typer:
    import typer  # Imported here so that `main` handles a Ctrl-C during the import.

    app = typer.Typer(
        help="Simulate the continuous-variable photonic quantum perceptron.",
        callback=lambda: None,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
    )
    for name in COMMANDS:
        app.command(name)(getattr(import_module(f"{__name__}.commands.{name}"), name))
    return app


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Invalid input prints one error message and no traceback.

    Args:
        argv: The arguments. None reads `sys.argv`, and lets a signal force the process to exit.

    Returns:
        The exit code. It is 1 for invalid input, 2 for a usage error, and 128 + n for signal n.
    """
    os.environ.setdefault("MPLBACKEND", "Agg")
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # SystemExit unwinds the stack, which removes temporary files and restores the cursor.
    previous_handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        if argv is None:
            start_shutdown_watchdog()
        _create_app()(argv, prog_name="cvperceptron")
    except SystemExit as exit_request:
        return int(exit_request.code or 0)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except (ValueError, OSError, MemoryError, ImportError) as error:
        print(f"error: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    return 0
