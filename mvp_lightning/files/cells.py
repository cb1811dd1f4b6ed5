"""Interprets cells and column names, whichever format they came from."""

import json
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
SPLIT_NAME = re.compile(r"(?<![a-z])(train(ing)?|dev|val(id|idation)?|test(ing)?|eval|holdout|unsup)(?![a-z])")
NO_LABEL = frozenset(("NA", "N/A", "n/a", "#N/A", "<NA>", "nan", "NaN", "NULL", "null", "\\N", "?"))
"""What R, pandas, Excel, SQL and Weka write for a missing value. `None` is left out, since it is a usual class."""
_MARK = r"(?:[01](?:\.0*)?|true|false)"
_VECTOR = re.compile(rf"[\[(]\s*{_MARK}([,\s]+{_MARK})+\s*[\])]|{_MARK}([,; ] ?{_MARK}){{2,}}")
_FORMULA = re.compile(r"\s*[-=+@]| *[\t\r]")
_ZERO_FRACTION = re.compile(r"(?<=\d)[.,]0{1,2}$")


def cell_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    if value is None or value != value:
        return ""
    # One missing value turns a column of whole numbers into floats.
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def defused(text: str) -> str:
    """Put an apostrophe before a text that a spreadsheet would run as a formula. CSV has no other way to mark text."""
    return f"'{text}" if _FORMULA.match(text) and not NUMBER.fullmatch(text) else text


def undefused(text: str) -> str:
    """Remove the apostrophe that `defused` adds. A text in single quotes keeps both of them."""
    return text[1:] if text[:1] == "'" != text[-1] and defused(text[1:]) == text else text


def folded(text: str) -> str:
    """A key that is equal for spellings that differ only by case, spaces or Unicode form, and for `1` and `1.0`."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return _ZERO_FRACTION.sub("", text) if NUMBER.fullmatch(text) else text


def as_numbers(labels: Sequence[str]) -> dict[str, int | float]:
    """Each label's number, if they are all plain numbers. A code such as `007` is not: it would lose its zeros."""
    if not all(re.fullmatch(r"-?(0|[1-9]\d{0,13})(\.\d+)?", label) for label in labels):
        return {}
    return {label: float(label) if "." in label else int(label) for label in labels}


def loose_name(name: str) -> str:
    """A key that is equal for `text_pair`, `Text Pair` and `textPair`."""
    return re.sub(r"[ _-]", "", folded(undefused(name)))


def marks_of(text: str) -> list[bool] | None:
    """Parse a vector of 0 and 1 as JSON, Python or NumPy writes it, or with no brackets. Other text gives `None`."""
    text = re.sub("['\"]", "", text).strip().lower()
    return [mark[0] in "1t" for mark in re.findall(_MARK, text)] if _VECTOR.fullmatch(text) else None


def unnamed(position: int) -> str:
    """What a column with no name is called. Positions start at 0."""
    return f"column {position + 1}"


def distinct_names(names: Iterable[str]) -> list[str]:
    """Make names distinct. The first to use a name keeps it. Later ones get `_2`, `_3` and so on."""
    taken: dict[str, None] = {}
    for position, wanted in enumerate(names):
        name = wanted = wanted.strip() or unnamed(position)
        copy = 1
        while name in taken:
            copy += 1
            name = f"{wanted}_{copy}"
        taken[name] = None
    return list(taken)
