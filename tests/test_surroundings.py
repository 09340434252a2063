"""The package in a host process, with strict warnings, patches, narrow encodings and signals."""

import io
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import cvperceptron as cvp


def test_sf_import_preserves_user_patches_and_warning_filters():
    code = (
        "import warnings, scipy.integrate, cvperceptron as cvp\n"
        "scipy.integrate.simps = mine = scipy.integrate.simpson\n"
        "before = warnings.formatwarning, list(warnings.filters)\n"
        "cvp.sf.Program(1)\n"
        "assert scipy.integrate.simps is mine\n"
        "assert (warnings.formatwarning, warnings.filters) == before"
    )
    subprocess.run([sys.executable, "-W", "error", "-c", code], check=True)


@pytest.mark.parametrize("encoding", ["cp1252", "ascii", "utf-8"])
def test_results_print_in_any_stream_encoding(encoding, monkeypatch):
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    monkeypatch.setattr(sys, "stdout", stream)
    model = cvp.Perceptron([1, -2], sigma=0.3)
    study = cvp.sweeps.measure_capacity(sizes=[5, 10], trials=5)
    print(model, model.circuit([1, 1]), model.estimate([1, 1], -1, seed=0), study, flush=True)
    printed = stream.buffer.getvalue().decode(encoding)
    assert ("κ =" if encoding == "utf-8" else r"\u03ba =") in printed
    assert "?" not in printed


@pytest.mark.skipif(sys.platform == "win32", reason="SIGTERM cannot be handled on Windows")
def test_sigterm_stops_command_blocked_in_compiled_code():
    code = """
import hashlib, sys
from cvperceptron import cli
from cvperceptron.files import atomic

def run_blocking_command(*args, **kwargs):
    with atomic.write_atomically("out.txt", overwrite=False):
        print(flush=True)
        hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)

cli.shutdown.GRACE_PERIOD_SECONDS = 0.1
cli._create_app = lambda: run_blocking_command
sys.exit(cli.main())
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.2)
            process.terminate()
            assert process.wait(30) == 128 + signal.SIGTERM
        finally:
            process.kill()
    assert not list(Path().iterdir())
