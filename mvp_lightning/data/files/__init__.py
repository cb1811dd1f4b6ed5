"""Users' files: one reader and one writer for every command. Nothing here imports torch."""

from mvp_lightning.data.files.columns import Columns, choose_columns, trained_inputs, trained_label
from mvp_lightning.data.files.labelled import LabelledRows, labelled_rows
from mvp_lightning.data.files.opening import open_table
from mvp_lightning.data.files.table import Table
from mvp_lightning.data.files.writing import write_rows

__all__ = [
    "Columns",
    "LabelledRows",
    "Table",
    "choose_columns",
    "labelled_rows",
    "open_table",
    "trained_inputs",
    "trained_label",
    "write_rows",
]
