"""Report folders from before format 4, which have no list of the files that the report wrote."""

import re
from pathlib import Path

_PAGE = b"# Results\n\nA cell with no run is empty. Any row marked 'the paper's' has the paper's figures.\n"
_LATEX = b"\\begin{table*}\n\\centering\n\\resizebox{\\ifdim\\width>\\linewidth\\linewidth\\else\\width\\fi}{!}{%\n"
_BY_ROW = b"row,column,accuracy,deviation,seeds,"
_TABLES: dict[str, bytes | tuple[bytes, ...]] = {
    "conditions": b"Benchmark,Split,Rows used,",
    "comparison": b"method,",
    "differences": (b"method,", b"Method,Settings,"),
    "costs": b"benchmark,method,",
    "runs": b"Benchmark,Method,Settings,Split,Accuracy,Selection,",
    "glue": b"Method,CoLA,SST-2,",
    "table7": b'Benchmark,Figures,"Rows, 50",',
    **dict.fromkeys(["table3", "table4", "table5", "table6", "figure2", "regularisers"], _BY_ROW),
}
"""How the CSV file of each table began."""


def unlisted_report_files(folder: Path) -> list[Path]:
    """The page, the pictures that it shows, and the tables, each only if it begins as those releases wrote it."""
    if not _begins_with(page := folder / "report.md", _PAGE):
        return []
    pictures = re.findall(r"^!\[.*\]\((\w+\.png)\)$", page.read_text("utf-8", "replace"), re.MULTILINE)
    files = [page, *(folder / name for name in pictures if _is_our_picture(folder / name))]
    for name, header in _TABLES.items():
        starts = {folder / f"{name}.csv": header, folder / f"{name}.tex": _LATEX}
        files += [file for file, start in starts.items() if _begins_with(file, start)]
    return files


def _is_our_picture(file: Path) -> bool:
    names = ("table3", "time", "figure2", "table7", "comparison_time", "comparison_weights")
    return file.stem in names and _begins_with(file, b"\x89PNG")


def _begins_with(file: Path, start: bytes | tuple[bytes, ...]) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as opened:
        return opened.read(200).startswith(start)
