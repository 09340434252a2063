"""Set-up shared by the tests and by the examples in docstrings and docs."""

import signal

import matplotlib
import numpy as np
import pytest
from hypothesis import settings
from matplotlib import pyplot

import cvperceptron as cvp

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _prepare_workspace(doctest_namespace, tmp_path, monkeypatch):
    """Run each test in an empty directory, and define `np` and `cvp` for examples."""
    doctest_namespace.update(np=np, cvp=cvp)
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


@pytest.fixture(params=[2.0, 1.7], ids="hbar={}".format)
def hbar(request, monkeypatch):
    """SF's default hbar, and a value that exposes incorrect factors which 1 and 2 hide."""
    monkeypatch.setattr(cvp.sf, "hbar", request.param)
    return request.param


@pytest.fixture
def sigint_handler():
    """Make SIGINT raise KeyboardInterrupt, also in a background job, which starts ignoring it."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)
