"""Reading MATLAB, HDF5, TDMS and LeCroy files as a `Sheet`, with one library for each format.

These files hold named arrays beside settings. The numeric arrays of one length form the table.
"""

import math
import warnings
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType

import numpy as np

from cvperceptron.files.arrays import build_sheet, check_size, translate_read_errors
from cvperceptron.files.cells import format_values, normalize_name
from cvperceptron.files.sheet import Sheet

type NamedArrays = Iterator[tuple[str, np.ndarray]]
"""Each array of a file with its full name, in which "/" separates groups."""


def read_instrument_file(path: Path, requested_names: Collection[str] = ()) -> Sheet:
    """Read the arrays of one length; that of an array in `requested_names`, if there is one."""
    with translate_read_errors(path):
        loaded = list(LOADERS[path.suffix.lower()](path))
    arrays = {}
    for name, array in loaded:
        array = np.squeeze(array)
        if array.dtype.kind in "biuf" and array.ndim in (1, 2) and array.size:
            arrays[name] = array.reshape(len(array), -1)
    if not arrays:
        raise ValueError(f"{path} holds no vector or matrix of real numbers")
    leaves = [name.rpartition("/")[2] for name in arrays]
    if len(set(map(normalize_name, leaves))) == len(leaves):
        arrays = dict(zip(leaves, arrays.values(), strict=True))

    requested = set(map(normalize_name, requested_names))
    named = [array for name, array in arrays.items() if normalize_name(name) in requested]
    lengths, counts = np.unique([*map(len, named or arrays.values())], return_counts=True)
    # An array much shorter than the others is a setting, such as a list of ranges.
    counts[lengths < lengths.max() / 100] = 0
    if np.count_nonzero(counts == counts.max()) > 1:
        sizes = format_values([f"{name} ({len(array):,})" for name, array in arrays.items()])
        raise ValueError(
            f"{path} holds arrays of different lengths, {sizes}; select arrays of one length by "
            "name, as with --column"
        )
    length = lengths[counts.argmax()]
    selected = {name: array for name, array in arrays.items() if len(array) == length}
    notes = []
    if omitted := [name for name in arrays if name not in selected]:
        notes.append(f"The arrays {format_values(omitted)} have other lengths and were left out.")
    return replace(build_sheet(path, selected, names_single_column=True), notes=tuple(notes))


def _import_extra(module: str, path: Path, extra: str = "instruments") -> ModuleType:
    """Import a library of the optional dependency group `extra`."""
    try:
        return import_module(module)
    except ModuleNotFoundError:
        raise ModuleNotFoundError(
            f"reading {path} needs {module.partition('.')[0]}; install the extra "
            f"cvperceptron[{extra}]"
        ) from None


def _load_matlab(path: Path) -> NamedArrays:
    """Yield the variables, and the fields of structs."""
    from scipy.io import matlab

    def flatten_struct(prefix: str, struct: dict[str, object]) -> NamedArrays:
        for name, value in struct.items():
            if isinstance(value, dict):
                yield from flatten_struct(f"{prefix}{name}/", value)
            elif isinstance(value, np.ndarray) and not name.startswith("__"):
                yield prefix + name, value

    if matlab.matfile_version(path)[0] == 2:  # Version 7.3 is HDF5, with reversed axes.
        return ((name, array.T) for name, array in _load_hdf5(path))
    shapes = [shape for _, shape, kind in matlab.whosmat(path) if kind != "sparse"]
    check_size(path, 8 * sum(map(math.prod, shapes)))
    return flatten_struct("", matlab.loadmat(path, simplify_cells=True))


def _load_hdf5(path: Path) -> NamedArrays:
    """Yield the datasets and the fields of compound ones, except those stored in other files."""
    h5py = _import_extra("h5py", path, "hdf5")
    with h5py.File(path, "r") as file:
        names: list[str] = []
        file.visit(names.append)
        datasets = {
            name: item
            for name in names
            if isinstance(item := file[name], h5py.Dataset) and item.shape
            if not (item.external or item.is_virtual or name.startswith("#"))
            if item.attrs.get("MATLAB_class") != b"char"
        }
        check_size(path, sum(item.size * max(item.dtype.itemsize, 8) for item in datasets.values()))
        for name, dataset in datasets.items():
            array = dataset[()]
            if array.dtype.names is None:
                yield name, array
            elif "MATLAB_class" not in dataset.attrs:  # MATLAB stores complex numbers as fields.
                yield from ((f"{name}/{field}", array[field]) for field in array.dtype.names)


def _load_tdms(path: Path) -> NamedArrays:
    """Yield the scaled channels, after the time axis of waveforms that share one."""
    file = _import_extra("nptdms", path).TdmsFile.read(path)
    if file.file_status.incomplete_final_segment:
        raise ValueError("its last segment is incomplete")
    channels = [channel for group in file.groups() for channel in group.channels()]
    axes = {(len(channel), channel.properties.get("wf_increment")) for channel in channels}
    if len(axes) == 1 and "time" not in (normalize_name(channel.name) for channel in channels):
        length, increment = axes.pop()
        if increment:
            yield "time", increment * np.arange(length)
    yield from ((f"{channel.group_name}/{channel.name}", channel[:]) for channel in channels)


def _load_lecroy(path: Path) -> NamedArrays:
    """Yield the time axis and the voltages, with one array per segment of a sequence."""
    with warnings.catch_warnings(action="ignore"):  # The analysis treats clipping itself.
        trace = _import_extra("lecroyutils.data", path).LecroyScopeData.parse_file(str(path))
    # The library's own time axis is stretched by one sample.
    yield "time", trace.horizontal_offset + trace.horizontal_interval * np.arange(len(trace.y))
    if trace.is_sequence:
        yield from ((f"volts {k}", segment) for k, segment in enumerate(trace.y.T, 1))
    else:
        yield "volts", trace.y


LOADERS: dict[str, Callable[[Path], NamedArrays]] = {
    ".mat": _load_matlab,
    **dict.fromkeys([".h5", ".hdf5", ".hdf"], _load_hdf5),
    ".tdms": _load_tdms,
    ".trc": _load_lecroy,
}
