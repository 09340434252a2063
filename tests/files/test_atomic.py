"""Atomic writes and their error messages."""

import errno
import os
from pathlib import Path

import pytest

from cvperceptron.files import atomic


@pytest.mark.parametrize("overwrite", [True, False])
def test_atomic_write_failure_names_file_and_cleans_up(overwrite):
    with (
        pytest.raises(OSError, match=r"^cannot write model\.json: No space left"),
        atomic.write_atomically("outer.json", overwrite=overwrite),
        atomic.write_atomically("model.json", overwrite=overwrite),
    ):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    assert not list(Path().iterdir())


def test_atomic_write_preserves_concurrently_created_file():
    def write_with_conflict():
        with atomic.write_atomically("a.txt", overwrite=False) as temporary_path:
            temporary_path.write_text("ours")
            Path("a.txt").write_text("theirs")

    with pytest.raises(FileExistsError):
        write_with_conflict()
    assert Path("a.txt").read_text() == "theirs"
