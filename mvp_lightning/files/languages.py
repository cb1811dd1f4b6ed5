"""Translation sets in the hub's layout, which keep all their languages in one column."""

from collections.abc import Iterator

from mvp_lightning.files.table import Row, Table

_COLUMN = "translation"


def as_languages(table: Table) -> Table:
    """With a column for each language. Any other table as it is."""
    if set(table.columns) - {"id"} != {_COLUMN} or table.types[_COLUMN] - {type(None)} != {dict}:
        return table

    def rows() -> Iterator[Row]:
        for line, cells in table:
            languages = cells.pop(_COLUMN) or {}
            yield line, cells | languages

    return table.reshaped(rows, texts=sorted({name for row in table.sample for name in row.get(_COLUMN) or ()}))
