"""A table, and its forms in Markdown, CSV and LaTeX."""

import csv
import io
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from matplotlib.figure import Figure
from tabulate import LATEX_ESCAPE_RULES, tabulate

from mvp_lightning.files.writing import defused

# tabulate leaves these as they are. A [ or * that begins a row would be read as an option of the \\ before it.
_MORE_LATEX_RULES = {"±": r"$\pm$", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
_NUMBER = r"^(Table|Figure) \d+\. "
"""The start of a title that gives its number in the paper. LaTeX numbers a caption itself."""


def _one_line(text: str) -> str:
    return " ".join(text.split())


def markdown_text(text: str) -> str:
    """Text that stays text, whatever a user has put in a name."""
    return re.sub(r"([\\`*\[\]<>|&]|(?<!\w)_|_(?!\w))", r"\\\1", _one_line(text))


def _latex_text(text: str) -> str:
    return _one_line(text).translate(str.maketrans(LATEX_ESCAPE_RULES | _MORE_LATEX_RULES))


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
    bold: set[tuple[int, int]] = field(default_factory=set)
    """The row and the column of each cell in bold."""
    hints: list[str] = field(default_factory=list)
    """Advice on using `mvp report`, which has no place in a paper's caption."""
    plots: dict[str, Figure] = field(default_factory=dict)
    """The pictures that follow the table, by the stems of their files."""

    def markdown(self, level: int = 2) -> str:
        """The table under a heading of this level, and then its notes and pictures."""
        title = markdown_text(self.title)
        notes = map(markdown_text, [*self.notes, *self.hints])
        images = (f"![{title}]({name}.png)" for name in self.plots)
        return "\n\n".join([f"{'#' * level} {title}", self.markdown_cells(), *notes, *images]) + "\n"

    def markdown_cells(self) -> str:
        return self._formatted("pipe", markdown_text, "**{}**")

    def data(self) -> tuple[list[str], list[list[Any]]]:
        """The names of the columns and the rows, with one number in each cell where the table has records."""
        if self.records:
            return list(self.records[0]), [list(record.values()) for record in self.records]
        return self.header, self.rows

    def csv(self) -> str:
        header, rows = self.data()
        text = io.StringIO()
        safe = [[defused(cell) if isinstance(cell, str) else cell for cell in row] for row in (header, *rows)]
        csv.writer(text, lineterminator="\n").writerows(safe)
        return text.getvalue()

    def latex(self) -> str:
        """The table as a float with the label `tab:NAME`. It needs the booktabs and graphicx packages."""
        body = self._formatted("latex_raw", _latex_text, r"\textbf{{{}}}")
        for rule in (r"\toprule", r"\midrule", r"\bottomrule"):  # tabulate's own booktabs style would escape the bold.
            body = body.replace(r"\hline", rule, 1)
        caption = " ".join([f"{re.sub(_NUMBER, '', self.title)}.", *self.notes])
        lines = [
            r"\begin{table*}",
            r"\centering",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            body + "}",
            rf"\caption{{{_latex_text(caption)}}}",
            rf"\label{{tab:{self.name}}}",
            r"\end{table*}",
        ]
        return "\n".join(lines) + "\n"

    def _formatted(self, style: str, escape: Callable[[str], str], bold: str) -> str:
        header, *rows = ([escape(cell) for cell in row] for row in (self.header, *self.rows))
        for row, column in self.bold:
            rows[row][column] = bold.format(rows[row][column])
        sides = ["left" if column < self.labels else "right" for column in range(len(header))]
        return tabulate(rows, header, style, colalign=sides, disable_numparse=True)
