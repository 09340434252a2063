"""Parsing the text of an expression into a syntax tree.

Both formats, and the SymPy text that SF writes into them, have nearly Python's arithmetic syntax.
The few tokens that differ are translated, and `ast` parses the result. Nothing is executed.
"""

import ast
import keyword
import re
import warnings
from functools import lru_cache

MAX_CHARACTERS, MAX_NESTING = 1_000_000, 200

_DIGITS = r"(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?+"
_COMPLEX = rf"[+-]?(?:{_DIGITS}[+-])?{_DIGITS}[jJ]"
LITERAL = re.compile(rf"\s*+(?:([0-9]{{1,15}}+)|([+-]?{_DIGITS})|({_COMPLEX}))\s*+")
"""An integer, real or complex number on its own, which needs no parser."""

_TOKEN = re.compile(
    r"""(?P<text>"[^"]*+"|'[^']*+')|(?P<name>[^\W\d]\w*+)"""
    rf"|(?P<complex>{_COMPLEX})|(?P<real>{_DIGITS})|\*\*|\S"
)
_LEADING_ZEROS = re.compile(r"(?<![0-9.])0+(?=[0-9])")
_PYTHON_KEYWORDS = frozenset(filter(str.islower, keyword.kwlist))
_ESCAPE = "__name"


@lru_cache(maxsize=1024)
def parse_expression(text: str, blackbird: bool) -> ast.expr:
    """Parse an expression. In Blackbird, 1+2j is one token, so 1+2j/2 is 0.5+1j."""
    if len(text) > MAX_CHARACTERS:
        raise ValueError(
            f"an expression has {len(text):,} characters, above the limit of {MAX_CHARACTERS:,}"
        )
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(_translate_to_python(text, blackbird), mode="eval").body
    except SyntaxError as error:
        excerpt = text.removeprefix("f") if text.startswith("f(") else text.strip()
        raise ValueError(f"cannot read {excerpt[:80]!r}: {error.msg}") from None
    except RecursionError, MemoryError:
        raise ValueError(
            f"an expression is nested deeper than the limit of {MAX_NESTING}"
        ) from None
    if blackbird and "**" in text and any(map(_is_minus_power, ast.walk(tree))):
        raise ValueError(
            "-a**b is ambiguous, since SF writes it for -(a**b) and reads it as (-a)**b; "
            "add the brackets"
        )
    return tree


def unescape_name(identifier: str) -> str:
    """Return an identifier of a syntax tree as it is written in the file."""
    return identifier.removesuffix(_ESCAPE)


def _translate_to_python(text: str, blackbird: bool) -> str:
    tokens, last = [], "("
    for token_match in _TOKEN.finditer(text):
        token, kind = token_match[0], token_match.lastgroup
        if kind == "text":
            token = repr(token[1:-1])  # a backslash escapes nothing
        elif kind == "name" and token in _PYTHON_KEYWORDS:
            token += _ESCAPE
        elif kind in ("real", "complex"):
            token = _LEADING_ZEROS.sub("", token)
            if kind == "complex" and blackbird and last in "([,=+-*/":
                token = f"({token})"
        elif token == "#":
            raise SyntaxError("unexpected #")
        tokens.append(token)
        last = token[-1]
    return " ".join(tokens)


def _is_minus_power(node: ast.AST) -> bool:
    if not (isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)):
        return False
    inner = node.operand
    while isinstance(inner, ast.UnaryOp):
        inner = inner.operand
    is_power = isinstance(inner, ast.BinOp) and isinstance(inner.op, ast.Pow)
    return is_power and inner.end_col_offset == node.end_col_offset  # brackets would end later
