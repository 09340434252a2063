"""MATLAB, HDF5, TDMS and LeCroy files, read through the table reader."""

import sys
from pathlib import Path

import numpy as np
import pytest
from instrument_files import INTERVAL, WRITERS, write_lecroy
from scipy.io import savemat

import cvperceptron as cvp
from cvperceptron.files import tables

FIRST, SECOND = np.random.default_rng(0).integers(-999, 999, (2, 200)) / 1024
each_format = pytest.mark.parametrize("name", WRITERS)


@each_format
def test_read_returns_channels_by_name(name):
    WRITERS[name](name, {"ch1": FIRST, "ch2": SECOND})
    assert np.array_equal(tables.read(name).select(["ch2", "ch1"], 2).T, [SECOND, FIRST])
    assert np.array_equal(cvp.lab.read_trace(name, column="ch2").volts, SECOND)


@each_format
def test_arrays_of_different_lengths_need_a_name(name):
    WRITERS[name](name, {"signal": FIRST, "vacuum": SECOND[:150]})
    with pytest.raises(ValueError, match=r"different lengths, .*vacuum \(150\)"):
        tables.read(name)
    volts, notes = cvp.lab.read_trace(name, column="vacuum")
    assert np.array_equal(volts, SECOND[:150])
    assert "'signal' have other lengths" in notes[0]


@pytest.mark.parametrize("name", ["run.mat", "v73.mat", "run.h5"])
def test_read_labelled_keeps_orientation_of_matrix(name):
    features = np.column_stack([FIRST, SECOND])
    WRITERS[name](name, {"X": features, "y": np.sign(FIRST)})
    table = tables.read_labelled(name)
    assert np.array_equal(table.features, features)
    assert np.array_equal(table.labels, np.sign(FIRST))


@pytest.mark.parametrize("order", "<>")
def test_read_scales_lecroy_trace(order):
    write_lecroy("C1.trc", FIRST, order=order)
    times, volts = tables.read("C1.trc").select(["time", "volts"], 2).T
    assert np.array_equal(volts, FIRST)
    assert times == pytest.approx(-1e-3 + INTERVAL * np.arange(200), rel=1e-12)


def test_read_volts_takes_lecroy_segments_as_patterns():
    write_lecroy("C1.trc", [FIRST, SECOND])
    assert np.array_equal(cvp.lab.read_volts("C1.trc", 2).volts, [FIRST, SECOND])


@pytest.mark.parametrize("name", [*WRITERS, "C1.trc"])
@pytest.mark.parametrize("fraction", [0, 0.05, 0.8])
def test_read_rejects_truncated_file(name, fraction):
    WRITERS.get(name, lambda path, _: write_lecroy(path, FIRST))(name, {"volts": FIRST})
    content = Path(name).read_bytes()
    Path(name).write_bytes(content[: int(fraction * len(content))])
    with pytest.raises(ValueError, match=rf"{name} (is damaged|holds no vector)"):
        tables.read(name)


@pytest.mark.parametrize(
    ("name", "module"), [("a.h5", "h5py"), ("a.tdms", "nptdms"), ("a.trc", "lecroyutils.data")]
)
def test_missing_library_names_extra(name, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    Path(name).touch()
    extra = "hdf5" if module == "h5py" else "instruments"
    with pytest.raises(ImportError, match=rf"install the extra cvperceptron\[{extra}\]"):
        tables.read(name)


def test_read_rejects_oversized_matlab_array(monkeypatch):
    monkeypatch.setattr("cvperceptron.files.arrays.MAX_BYTES", 10_000)
    savemat("a.mat", {"x": np.zeros(10_000)}, do_compression=True)
    with pytest.raises(ValueError, match=r"^a.mat holds .* and the limit is"):
        tables.read("a.mat")


def test_hdf5_reader_rejects_oversized_dataset_and_ignores_other_files():
    h5py = pytest.importorskip("h5py")
    with h5py.File("huge.h5", "w") as file:
        file.create_dataset("x", (10**10,), float, chunks=(1000,))
    with pytest.raises(ValueError, match="holds 80 GB"):
        tables.read("huge.h5")
    FIRST.tofile("other.bin")
    WRITERS["run.h5"]("other.h5", {"volts": FIRST})
    with h5py.File("links.h5", "w") as file:
        file.create_dataset("raw", FIRST.shape, float, external="other.bin")
        file["link"] = h5py.ExternalLink("other.h5", "run/volts")
    with pytest.raises(ValueError, match="holds no vector"):
        tables.read("links.h5")
