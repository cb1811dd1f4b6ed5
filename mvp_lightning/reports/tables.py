"""A table, and its forms in Markdown, CSV and LaTeX."""

import csv
import io
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from tabulate import LATEX_ESCAPE_RULES, tabulate

from mvp_lightning.files.writing import defused

# tabulate leaves these as they are. A [ or * that begins a row would be read as an option of the \\ before it.
_MORE_LATEX_RULES = {"±": r"$\pm$", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}


def _one_line(text: str) -> str:
    return " ".join(text.split())


def markdown_text(text: str) -> str:
    """Text that stays text, whatever a user has put in a name."""
    return re.sub(r"([\\`*\[\]<>|&]|(?<!\w)_|_(?!\w))", r"\\\1", _one_line(text))


def figure(value: float | None) -> str:
    return "none" if value is None else str(value) if isinstance(value, int) else f"{value:.1f}"


@dataclass
class Table:
    name: str
    title: str
    header: list[str]
    rows: list[list[str]]
    labels: int = 2
    """How many columns, from the left, hold words and not figures."""
    notes: list[str] = field(default_factory=list)
    records: list[dict[str, object]] = field(default_factory=list)
    """For the CSV file, if it is to hold one figure a row, unrounded."""

    def markdown(self) -> str:
        body = self._formatted("pipe", markdown_text)
        return "\n\n".join([f"## {markdown_text(self.title)}", body, *map(markdown_text, self.notes)]) + "\n"

    def csv(self) -> str:
        rows: list[Iterable[object]] = [self.header, *self.rows]
        if self.records:
            rows = [self.records[0], *(record.values() for record in self.records)]
        text = io.StringIO()
        safe = [[defused(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
        csv.writer(text, lineterminator="\n").writerows(safe)
        return text.getvalue()

    def latex(self) -> str:
        """Needs the booktabs and graphicx packages."""
        body = self._formatted("latex_booktabs", _one_line).translate(str.maketrans(_MORE_LATEX_RULES))
        caption = _one_line(" ".join([f"{self.title.partition('. ')[2] or self.title}.", *self.notes]))
        caption = caption.translate(str.maketrans(LATEX_ESCAPE_RULES | _MORE_LATEX_RULES))
        lines = [r"\begin{table*}", r"\centering", r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"]
        return "\n".join([*lines, f"{body}}}", rf"\caption{{{caption}}}", r"\end{table*}", ""])

    def _formatted(self, style: str, text: Callable[[str], str]) -> str:
        header, *rows = ([text(cell) for cell in row] for row in (self.header, *self.rows))
        sides = ["left" if column < self.labels else "right" for column in range(len(header))]
        return tabulate(rows, header, style, colalign=sides, disable_numparse=True)
