"""Turns a row's cells into its texts."""

import ast
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from mvp_lightning.errors import MVPError
from mvp_lightning.kinds import Texts

_QUOTED = re.compile(r""" '(?:[^'\\]|\\.)*' | "(?:[^"\\]|\\.)*" """, re.VERBOSE)
_ARRAY = re.compile(rf"\[(?:(?:{_QUOTED.pattern})\s*)+\]", re.VERBOSE)
"""An array of strings as NumPy writes it. It has no commas, so Python would join its strings into one."""
SLOTS = ("text", "text_pair")
PROBED_ROWS = 200
"""How many of the sampled rows are looked at where cells have to be parsed or searched."""


def unpacked(cell: Any) -> Any:
    """Parse the text that pandas writes for a list or a mapping in a CSV file. Any other cell is returned as it is."""
    if isinstance(cell, str) and cell.strip()[:1] + cell.strip()[-1:] in ("[]", "{}"):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            is_array = _ARRAY.fullmatch(text := cell.strip())
            cell = list(map(ast.literal_eval, _QUOTED.findall(text))) if is_array else ast.literal_eval(text)
    return plain(cell)


def plain(cell: Any) -> Any:
    """Turn a tuple or an array into a list."""
    if isinstance(cell, tuple):
        return list(cell)
    return cell.tolist() if hasattr(cell, "tolist") else cell


def packed_columns(sample: Sequence[Mapping[str, Any]]) -> set[str]:
    """The columns in which nearly every text spells a flat list. In any other, a text in brackets is just a text."""
    seen: dict[str, list[bool]] = {}
    for row in sample[:PROBED_ROWS]:
        for column, cell in row.items():
            if isinstance(cell, str) and cell.strip():
                is_list = isinstance(items := unpacked(cell), list) and not any(map(_is_nested, items))
                seen.setdefault(column, []).append(is_list)
    return {column for column, lists in seen.items() if sum(lists) > 0.8 * len(lists)}


def _is_nested(value: Any) -> bool:
    return isinstance(value, list | tuple | dict | bytes) or getattr(value, "ndim", 0) > 0


def is_missing(value: Any) -> bool:
    """Whether a value is `None`, or what pandas has in its place: NaN, NaT or NA."""
    try:
        return value is None or (not _is_nested(value) and bool(value != value))
    except TypeError:  # NA is neither equal nor unequal to itself.
        return True


def exact(value: Any) -> str:
    """A cell's text with no character moved, so that spans point into what the caller has."""
    if type(value) is str and value.isascii():  # The usual case, which a large file has millions of.
        return value
    if _is_nested(value):
        raise MVPError(f"A field must hold text, not {value!r:.60}.")
    if is_missing(value):
        return ""
    return str(value).encode(errors="replace").decode()  # Tokenizers refuse half an emoji, which JSON allows.


def tidy(value: Any) -> str:
    """A cell's text with Unix line endings, and no white space around it."""
    return exact(value).replace("\r\n", "\n").replace("\r", "\n").strip()


def joined(cells: list[Any]) -> Texts:
    """Tidy the cells, and join them into one text."""
    return (" ".join(filter(None, map(tidy, cells))),)


def passage(cells: list[Any]) -> Texts:
    """Join the cells into one text that spans can point into."""
    return (" ".join(map(exact, cells)),)
