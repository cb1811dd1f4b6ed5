"""The flags that say how to read a file, the same for `inspect`, `predict` and `evaluate`."""

from argparse import Namespace, _ActionsContainer

from mvp_lightning.cli.arguments import Parser
from mvp_lightning.files.opening import open_table
from mvp_lightning.files.table import Table

SOURCE_HELP = (
    "CSV, TSV, a spreadsheet, JSON, JSON Lines, Parquet or a text a line, perhaps in a .gz or .zip; a folder for each "
    "class; or the hub's NAMESPACE/NAME[:SUBSET][@SPLIT]."
)
_ANSWERS = {"yes": True, "no": False, "true": True, "false": False}


def add_reading_flags(parser: Parser, label: bool) -> None:
    group = parser.add_argument_group("reading", "COL is a column's name or its number from 1. Default: by contents.")
    columns = {"--text": "The text. Several columns are joined.", "--text_pair": "The second text of a pair."}
    for flag, summary in (columns | ({"--label": "The label."} if label else {})).items():
        group.add_argument(flag, metavar="COL", nargs="+", action="extend", help=summary)
    add_format_flags(group)


def add_format_flags(group: _ActionsContainer) -> None:
    group.add_argument(
        "--sheet", help="A workbook's sheet, a JSON file's key or a zipped file, by name or number from 1."
    )
    group.add_argument("--header", choices=_ANSWERS, help="Whether the file names its columns.")
    group.add_argument("--encoding", help="That of a text file, such as cp1251. Default: by contents.")


def open_input(options: Namespace) -> Table:
    return open_table(options.input, options.sheet, _ANSWERS.get(options.header), options.encoding)
