"""Reading NumPy's .npy and .npz files as a `Sheet`. Pickled objects are never loaded."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from cvperceptron.files.cells import format_values, normalize_name
from cvperceptron.files.sheet import Sheet, TextSegment
from cvperceptron.support import checks, machine
from cvperceptron.support.types import Complexes

OUTPUT_NAMES = frozenset(["y", "t", "label", "labels", "target", "targets"])
MAX_BYTES = 2 * 10**9


class FileSizeError(ValueError):
    """A file whose uncompressed content exceeds `MAX_BYTES`."""


def check_size(path: Path, byte_count: float) -> None:
    """Raise ValueError if `path` holds more than `MAX_BYTES` when it is uncompressed."""
    if byte_count > MAX_BYTES:
        raise FileSizeError(
            f"{path} holds {byte_count / 1e9:.3g} GB and the limit is {MAX_BYTES / 1e9:g} GB; "
            "split it"
        )


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Convert any exception that a library raises for a corrupt `path` to ValueError."""
    try:
        yield
    except MemoryError, PermissionError, ImportError, FileSizeError:
        raise
    except Exception as error:
        suffix = path.suffix.lower()
        raise ValueError(f"{path} is damaged or is not a plain {suffix} file: {error}") from None


def read_complex_matrix(file: str | Path) -> Complexes:
    """Read a .npy file of real or complex numbers, such as a density matrix."""
    path = checks.validate_file(file)
    check_size(path, path.stat().st_size)
    with translate_read_errors(path):
        return np.array(np.load(path, mmap_mode="r", allow_pickle=False), complex)


def read_arrays(path: Path) -> Sheet:
    """Read the arrays of a NumPy file as adjacent columns. A vector is one column."""
    return build_sheet(path, _load_arrays(path))


def build_sheet(
    path: Path, arrays: dict[str, np.ndarray], *, names_single_column: bool = False
) -> Sheet:
    """Join named matrices as adjacent columns."""
    arrays = _order_arrays(path, arrays)
    header: list[str] = []
    for name, array in arrays.items():
        width = array.shape[1]
        if width == 1 and (len(arrays) > 1 or names_single_column):
            header.append(name)
        elif normalize_name(name) in OUTPUT_NAMES and len(arrays) > 1:
            header += [f"{name}{j + 1}" for j in range(width)]
        else:
            header += [""] * width
    row_count = len(array)
    machine.check_memory(f"reading {path}", 16 * row_count * len(header), "split the file")
    parts: list[np.ndarray] = []
    text: dict[int, list[TextSegment]] = {}
    for array in arrays.values():
        if array.dtype.kind in "US":
            segments = [TextSegment.from_cells(cells) for cells in array.astype(str).T]
            first_column = sum(part.shape[1] for part in parts)
            text |= {j: [segment] for j, segment in enumerate(segments, first_column)}
            array = np.column_stack([segment.parse_numbers() for segment in segments])
        parts.append(array)
    values = np.hstack(parts, dtype=float) if parts[1:] else parts[0].astype(float, copy=False)
    n_outputs = array.shape[1] if len(arrays) > 1 else 1
    row_numbers, column_numbers = range(1, row_count + 1), range(1, len(header) + 1)
    return Sheet(path, tuple(header), values, text, row_numbers, column_numbers, n_outputs)


def _load_arrays(path: Path) -> dict[str, np.ndarray]:
    """Load each array, or each field of a structured array, as a matrix."""
    with translate_read_errors(path):
        # Memory-mapping detects a truncated .npy file before anything is allocated.
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            loaded = np.load(path, allow_pickle=False)  # Copying the map would double the memory.
            fields = loaded.dtype.names
            arrays = {name: loaded[name] for name in fields} if fields else {"": loaded}
        else:
            with loaded:
                arrays = {name: np.asarray(array) for name, array in loaded.items()}
    for name, array in arrays.items():
        if array.dtype.kind not in "biufUS" or array.ndim not in (1, 2) or array.size == 0:
            raise ValueError(
                f"{path} must hold vectors or matrices of real numbers or text, "
                f"got {name or 'an array'} of shape {array.shape} and type {array.dtype}"
            )
    return {name: array.reshape(len(array), -1) for name, array in arrays.items()}


def _order_arrays(path: Path, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Check that `arrays` form one table, and return them with the outputs last."""
    if not arrays:
        raise ValueError(f"{path} holds no table")
    order = sorted(
        arrays, key=lambda n: (normalize_name(n) in OUTPUT_NAMES, arrays[n].shape[1] == 1)
    )
    matrices = [name for name in order if arrays[name].shape[1] > 1]
    is_pair = len(order) == 2 and (len(matrices) == 1 or normalize_name(order[1]) in OUTPUT_NAMES)
    if len({len(a) for a in arrays.values()}) > 1 or (matrices and len(order) > 1 and not is_pair):
        raise ValueError(
            f"{path} must hold one array, or X and y of equal length, or one vector per column; "
            f"got {format_values([f'{name} {array.shape}' for name, array in arrays.items()])}"
        )
    return {name: arrays[name] for name in order}
