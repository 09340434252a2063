"""The text of a circuit file, and the other files that it may include."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self, cast

from cvperceptron.formats.script import MAX_BYTES, read_header
from cvperceptron.support import checks

MAX_INCLUDE_NESTING = 20


@dataclass
class _IncludeContext:
    """The state that a file shares with all files that it includes."""

    path: Path
    hbar: float
    """The hbar of a file that does not state its own."""
    size: int = 0
    included: dict[Path, object] = field(default_factory=dict)


class SourceFile:
    """A file's text and header. Includes are confined to the top-level file's directory."""

    def __init__(self, path: Path, context: _IncludeContext, parent: Self | None = None) -> None:
        context.size += path.stat().st_size
        checks.validate_integer("the size in bytes", context.size, at_least=0, at_most=MAX_BYTES)
        self.text = path.read_text(encoding="utf-8-sig", errors="replace")
        if "\0" in self.text:
            raise ValueError("the file is not UTF-8 text; save it as UTF-8")
        self.header = read_header(self.text)
        self.hbar: float = self.header.get("hbar", parent.hbar if parent else context.hbar)
        self._path, self._context = path, context
        self._include_stack: list[Path] = [
            *(parent._include_stack if parent else ()),
            path.resolve(),
        ]

    @classmethod
    def open(cls, path: Path, hbar: float) -> Self:
        """Open the top-level file, which is at `hbar` unless its header states otherwise."""
        return cls(path, _IncludeContext(path.parent.resolve(), hbar))

    def resolve_path(self, name: str) -> Path:
        """Resolve `name` relative to this file, following links, and check that it is confined."""
        path = Path(os.path.realpath(self._path.parent / name))
        if not path.is_relative_to(self._context.path):
            raise ValueError(
                f"{name[:200]!r} is outside the circuit's directory; a file may include only "
                "files beside or below it, so copy it there"
            )
        return path

    def include[T](self, name: str, read: Callable[[Self], T]) -> T:
        """Return `read` applied to the included file `name`. Each file is read only once."""
        path, suffix = self.resolve_path(name), self._path.suffix.lower()
        if path.suffix.lower() != suffix or not os.path.isfile(path):  # noqa: PTH113 (long names)
            raise ValueError(f"cannot include {name[:200]!r}: there is no such {suffix} file")
        if path in self._include_stack or len(self._include_stack) > MAX_INCLUDE_NESTING:
            raise ValueError(
                f"{name} includes itself, or includes are nested over {MAX_INCLUDE_NESTING} deep"
            )
        if path not in self._context.included:
            try:
                source = type(self)(path, self._context, self)
                if source.hbar != self.hbar:
                    raise ValueError(
                        f"its numbers are at hbar = {source.hbar:g}, and those of the file that "
                        f"includes it at {self.hbar:g}"
                    )
                self._context.included[path] = read(source)
            except ValueError as error:
                raise ValueError(f"in {name}, {error}") from None
        return cast("T", self._context.included[path])
