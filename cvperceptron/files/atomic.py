"""Atomic file writes, which leave either the complete new file or the previous state."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

active_temporary_directories: set[str] = set()
"""The directories of writes in progress, which a forced exit must remove."""


def check_writable(path: str | Path, *, overwrite: bool) -> Path:
    """Raise OSError if `path` is unwritable, or exists without `overwrite`; else return it."""
    path = Path(path)
    if path.exists() and not path.is_file():
        raise OSError(f"cannot write {path}: it is not a regular file")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: directory {path.parent} does not exist")
    if path.exists() and not overwrite:
        raise FileExistsError(
            f"{path} already exists; choose another name, or replace it with --force "
            "(overwrite=True in Python)"
        )
    try:
        TemporaryFile(dir=Path(os.path.realpath(path)).parent).close()
        with suppress(FileNotFoundError):
            path.stat()  # This fails on a symbolic link loop.
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}") from None
    return path


@contextmanager
def write_atomically(path: str | Path, *, overwrite: bool) -> Iterator[Path]:
    """Yield a temporary path with the same file name, and move it to `path` on success."""
    target = check_writable(path, overwrite=overwrite).resolve()
    directory = ""
    try:
        with TemporaryDirectory(dir=target.parent, prefix=".cvperceptron-") as directory:
            active_temporary_directories.add(directory)
            temporary_path = Path(directory, Path(path).name)
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            # Unlike a rename, a hard link cannot replace a file that another process just wrote.
            with suppress(OSError):
                os.link(temporary_path, target)
                return
            if check_writable(path, overwrite=overwrite).exists():
                shutil.copymode(target, temporary_path)
            temporary_path.replace(target)
    except OSError as error:
        if error.errno is None:  # Raised by `check_writable`, so it names its file.
            raise
        raise type(error)(f"cannot write {path}: {error.strerror}") from error
    finally:
        active_temporary_directories.discard(directory)
