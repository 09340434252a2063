"""Parsing and classification of the text in one table cell."""

import math
import re
import unicodedata
from collections.abc import Sequence

BOOLEANS = {"false": 0.0, "true": 1.0}
_MISSING = re.compile(r"(?i:|[?.–—-]|--|n/a|nan|<na>|null|none|#n/a|#[a-z/0_]+[!?])|NA|na")


def parse_number(cell: str) -> float:
    """Parse a boolean, or a number with a decimal point or comma. Return NaN for other text."""
    try:
        return math.nan if "_" in cell else float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return BOOLEANS.get(cell.strip().lower(), math.nan)


def is_number(cell: str) -> bool:
    """Return whether `parse_number` accepts `cell`."""
    return not math.isnan(parse_number(cell))


def is_missing(cell: str) -> bool:
    """Return whether `cell` is empty, a marker such as NA, or a spreadsheet error code."""
    return bool(_MISSING.fullmatch(cell.strip()))


def is_text(cell: str) -> bool:
    """Return whether `cell` is neither a number nor a missing value."""
    return not (is_number(cell) or is_missing(cell))


def normalize_cell(cell: str) -> str:
    """Strip whitespace from `cell`, and convert it to Unicode normal form C."""
    return unicodedata.normalize("NFC", cell.strip())


def normalize_name(name: str) -> str:
    """Return a comparison key for `name` that ignores case, whitespace and underscores."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def format_values(values: Sequence[object], limit: int = 8) -> str:
    """Format the first `limit` of `values` for a message, and count the remainder."""
    text = ", ".join(repr(str(value)[:40]) for value in values[:limit])
    return text + (f" and {len(values) - limit:,} more" if len(values) > limit else "")
