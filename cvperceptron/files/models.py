"""Model files, which wrap a JSON payload in an envelope with a format, version and kind.

Each version only adds entries to the payload, so an older file merely lacks them.

>>> write_model("model.json", "eann", {"widths": np.array([0.5, 2.0])}, overwrite=False)
>>> read_model("model.json")
('eann', {'widths': [0.5, 2.0]})
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cvperceptron.files import atomic
from cvperceptron.files.preparation import Preparation
from cvperceptron.support import checks
from cvperceptron.support.report import to_json

FORMAT, VERSION = "cvperceptron-model", 3
KINDS = ("classifier", "network", "eann")
MAX_BYTES = 2 * 10**8


def write_model(
    path: str | Path,
    kind: str,
    payload: Mapping[str, object],
    *,
    overwrite: bool,
    preparation: Preparation | None = None,
) -> None:
    """Write a model atomically. `payload` may hold arrays; infinities and NaN become null."""
    if preparation:
        payload = {**payload, "preparation": preparation.to_list()}
    model = json.loads(to_json(payload))
    envelope = {
        "format": FORMAT,
        "version": VERSION,
        "kind": checks.validate_choice("kind", kind, KINDS),
        "sha256": _compute_checksum(model),
        "model": model,
    }
    text = json.dumps(envelope, indent=1) + "\n"
    if len(text) > MAX_BYTES:
        raise ValueError(f"cannot write {path}: the model exceeds {MAX_BYTES / 1e6:g} MB")
    with atomic.write_atomically(path, overwrite=overwrite) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def read_model(path: str | Path) -> tuple[str, dict[str, Any]]:
    """Return the kind and the payload of a model file, with arrays as nested lists."""
    path = checks.validate_file(path)
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is not a model file: it exceeds {MAX_BYTES / 1e6:g} MB")
    try:
        envelope = json.loads(path.read_bytes())
        checksum = _compute_checksum(envelope.get("model")) if isinstance(envelope, dict) else None
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{path} is damaged or is not a model file: invalid JSON ({error})"
        ) from None
    if checksum is None or envelope.get("format") != FORMAT:
        raise ValueError(f"{path} is not a model file that cvperceptron wrote")
    version, kind = envelope.get("version"), envelope.get("kind")
    if isinstance(version, int) and version > VERSION:
        raise ValueError(
            f"{path} comes from a newer cvperceptron (model format {version}, supported up "
            f"to {VERSION}); upgrade to read it"
        )
    if (
        version not in range(1, VERSION + 1)
        or kind not in KINDS
        or not isinstance(envelope.get("model"), dict)
    ):
        raise ValueError(f"{path} is damaged: its version, kind or model is missing or unknown")
    if envelope.get("sha256") != checksum:
        raise ValueError(f"{path} is damaged or was edited: the model does not match its checksum")
    return kind, envelope["model"]


@contextmanager
def open_model(path: str | Path, kind: str) -> Iterator[dict[str, Any]]:
    """Read a model file, and report errors in the `with` block as damage to that file.

    Args:
        path: The model file.
        kind: The required kind of model.

    Yields:
        The payload, whose entry "preparation" is a `Preparation` or None.

    Raises:
        ValueError: If the file is of another kind, or an entry is missing or invalid.
    """
    actual_kind, payload = read_model(path)
    if actual_kind != kind:
        raise ValueError(f"{path} holds a model of kind {actual_kind!r}, expected {kind!r}")
    try:
        entries = payload.get("preparation")
        yield payload | {"preparation": entries and Preparation.from_list(entries)}
    except KeyError as error:
        raise ValueError(f"{path} is damaged: the entry {error} is missing") from None
    except (ValueError, TypeError, IndexError, AttributeError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def _compute_checksum(model: object) -> str:
    """Return a SHA-256 of the values that ignores whitespace, line endings and key order."""
    canonical = json.loads(json.dumps(model), parse_int=float)  # Other tools write 1.0 as 1.
    return hashlib.sha256(json.dumps(canonical, sort_keys=True).encode()).hexdigest()
