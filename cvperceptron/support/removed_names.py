"""Temporary definitions of names that unmaintained dependencies use at import time."""

import re
import sys
from collections.abc import Iterator, MutableMapping
from contextlib import AbstractContextManager, contextmanager


@contextmanager
def patch_missing_names[T](namespace: MutableMapping[str, T], **definitions: T) -> Iterator[None]:
    """Add the `definitions` that `namespace` lacks, and remove them again on exit."""
    missing = {name: value for name, value in definitions.items() if name not in namespace}
    namespace.update(missing)
    try:
        yield
    finally:
        for name in missing:
            del namespace[name]


def define_sre_modules() -> AbstractContextManager[None]:
    """Return a context for importing XIR's `lark-parser`, which needs modules removed in 3.15."""
    return patch_missing_names(
        sys.modules, sre_parse=vars(re)["_parser"], sre_constants=vars(re)["_constants"]
    )
