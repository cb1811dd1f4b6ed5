"""Reads a report's files back."""

import csv
import re


def rows(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def cells(path):
    """One of the paper's tables, by row and column."""
    return {(row["row"], row["column"]): row for row in rows(path)}


def page(folder):
    """Without the spaces that line the columns up, and without the marks of bold."""
    return re.sub(" +", " ", (folder / "report.md").read_text(encoding="utf-8").replace("**", ""))
