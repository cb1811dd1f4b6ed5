"""From a row's cells to its texts."""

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
"""NumPy writes no commas, and Python would join such strings into one."""
SLOTS = ("text", "text_pair")
PROBED_ROWS = 200


def unpacked(cell: Any) -> Any:
    """A list or mapping, also from the text that pandas writes for one in a CSV file. Anything else as it is."""
    if isinstance(cell, str) and cell.strip()[:1] + cell.strip()[-1:] in ("[]", "{}"):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            is_array = _ARRAY.fullmatch(text := cell.strip())
            cell = list(map(ast.literal_eval, _QUOTED.findall(text))) if is_array else ast.literal_eval(text)
    return plain(cell)


def plain(cell: Any) -> Any:
    """A tuple or an array as a list."""
    if isinstance(cell, tuple):
        return list(cell)
    return cell.tolist() if hasattr(cell, "tolist") else cell


def packed_columns(sample: Sequence[Mapping[str, Any]]) -> set[str]:
    """Those in which nearly every text spells a flat list. In any other, a text in brackets is just a text."""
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
    """`None`, or what pandas has in its place: NaN, NaT or NA."""
    try:
        return value is None or (not _is_nested(value) and bool(value != value))
    except TypeError:  # NA is neither equal nor unequal to itself.
        return True


def exact(value: Any) -> str:
    """Character for character, so that spans point into what the caller has."""
    if _is_nested(value):
        raise MVPError(f"A field must hold text, not {value!r:.60}.")
    if is_missing(value):
        return ""
    return str(value).encode(errors="replace").decode()  # Tokenizers refuse half an emoji, which JSON allows.


def tidy(value: Any) -> str:
    return exact(value).replace("\r\n", "\n").replace("\r", "\n").strip()


def joined(cells: list[Any]) -> Texts:
    return (" ".join(filter(None, map(tidy, cells))),)


def passage(cells: list[Any]) -> Texts:
    return (" ".join(map(exact, cells)),)
