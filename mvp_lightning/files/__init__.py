"""Users' files: one reader and one writer for every command. Nothing here imports torch."""

from mvp_lightning.files.opening import open_table
from mvp_lightning.files.table import Table
from mvp_lightning.files.writing import write_rows

__all__ = ["Table", "open_table", "write_rows"]
