"""Which row of a grid, if any, names its columns."""

import re
from collections import Counter
from itertools import chain
from statistics import median

from mvp_lightning.files.cells import NUMBER, folded
from mvp_lightning.files.roles import SOURCE_NAMES, TARGET_NAMES

MAX_TITLE_ROWS = 10
USUAL_NAME = re.compile(
    r"(text|sentence|review|comment|message|tweet|title|body|content|question|premise|hypothesis|description"
    r"|label|class|category|target|sentiment|intent|topic|id|idx|index|word|token|tag"
    rf"|{'|'.join((*SOURCE_NAMES, *TARGET_NAMES))})s?([ _]?(\d|pair|text|id))?"
)
NAME_SHAPE = re.compile(r"[^\s.!?]+( [^\s.!?]+){0,2}")


def find_header(head: list[list[str]]) -> int | None:
    """The row least like those under it, among the rows above the first that looks like data."""
    rows = [[folded(cell[:1000]) for cell in row] for row in head]
    if len(rows[0]) > 1 and rows[0] == [str(number) for number in range(len(rows[0]))]:
        return 0  # As pandas writes a frame whose columns have no names.
    is_wide = median(sum(map(bool, row)) for row in rows) > 1
    found, most = None, 1
    for index, row in enumerate(rows[: MAX_TITLE_ROWS + 1]):
        if is_wide and not any(row[1:]):
            continue
        below = [other for other in rows[index + 1 :] if other != row]
        votes = sum(
            _vote(cell, [other[place] for other in below if other[place : place + 1] not in ([], [""])])
            for place, cell in enumerate(row)
            if cell
        )
        if votes > most or (votes == most and (found is None or len(row) > len(rows[found]))):
            found, most = index, votes
        elif votes < 0 and len(row) == len(rows[-1]) and sum(map(bool, row)) > 1:
            break
        if not is_wide and found is None and not any(map(USUAL_NAME.fullmatch, chain(*rows[index + 1 : index + 4]))):
            break  # In a single column, a short text further down says nothing.
    return found


def _vote(cell: str, column: list[str]) -> int:
    """Above 0 if the cell reads as the name of this column, below if as one of its values."""
    counts = Counter(column)
    if cell in counts or NUMBER.fullmatch(cell):
        return -3
    if USUAL_NAME.fullmatch(cell):
        return 4
    if not column:
        return 0
    if sum(bool(NUMBER.fullmatch(value)) for value in column) >= 0.9 * len(column):
        return 3
    if sum(count == 1 for count in counts.values()) <= 0.02 * len(column):
        return 2  # A new value would be a surprise here.
    if not NAME_SHAPE.fullmatch(cell):
        return -1
    if sum(bool(NAME_SHAPE.fullmatch(value)) for value in column) <= 0.2 * len(column):
        return 1
    return int(not re.search(r"\d", cell) and all(re.search(r"\d", value) for value in column))  # Ids and dates.
