"""Input columns that give the label away, on which a model scores well and learns nothing."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from mvp_lightning.files.cells import cell_text, folded
from mvp_lightning.files.table import Table

MIN_ROWS = 8
_WORD = re.compile(r"[^\W_]+")


def leaking_columns(table: Table, inputs: Sequence[str], label: str) -> list[str]:
    def leaks(column: str) -> bool:
        pairs = [(_words(row.get(column)), _words(row.get(label))) for row in table.sample]
        pairs = [pair for pair in pairs if all(map(str.strip, pair))]
        if len(pairs) < MIN_ROWS or len({name for _, name in pairs}) < 2:
            return False
        return _names_label(pairs) or (len(inputs) > 1 and _fixes_label(pairs))

    return list(filter(leaks, inputs))


def _words(cell: object) -> str:
    return f" {' '.join(_WORD.findall(folded(cell_text(cell))))} "


def _names_label(pairs: list[tuple[str, str]]) -> bool:
    """Whether nearly every cell holds its own label's name, and few hold that of the next row."""
    others = [
        other in cell for (cell, name), (_, other) in zip(pairs, pairs[1:] + pairs[:1], strict=True) if other != name
    ]
    return sum(name in cell for cell, name in pairs) >= 0.9 * len(pairs) and sum(others) <= len(others) / 2


def _fixes_label(pairs: list[tuple[str, str]]) -> bool:
    """Whether the column's values repeat, and each goes with one label."""
    labels: dict[str, Counter[str]] = defaultdict(Counter)
    for cell, name in pairs:
        labels[cell][name] += 1
    return len(labels) <= len(pairs) / 4 and sum(max(seen.values()) for seen in labels.values()) >= 0.98 * len(pairs)
