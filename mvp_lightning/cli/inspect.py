"""`mvp inspect`."""

import json
import sys
from collections.abc import Sequence

from mvp_lightning.cli.arguments import Parser
from mvp_lightning.cli.file_flags import SOURCE_HELP, add_reading_flags, open_input
from mvp_lightning.files.columns import kind_of, task_columns
from mvp_lightning.files.summary import summarise
from mvp_lightning.kinds import KINDS


def inspect(args: Sequence[str]) -> None:
    """Show what would be read from a file, without loading a model."""
    parser = Parser("inspect", inspect.__doc__)
    parser.add_argument("input", metavar="FILE", help=SOURCE_HELP)
    add_reading_flags(parser, label=True)
    parser.add_argument("--task", choices=KINDS, help="The kind of task. Default: by the file's contents.")
    parser.add_argument(
        "--labels", metavar="NAME", nargs="+", help="All the labels, in order. Default: those in the file."
    )
    options = parser.parse_args(args)
    table = open_input(options)
    kind = options.task or kind_of(table, options.label)
    columns = task_columns(table, kind, options.text, options.text_pair, options.label, flags="--", needs_label=False)
    is_unicode = (sys.stdout.encoding or "utf").lower().startswith("utf")
    print(json.dumps(summarise(table, columns, options.labels), indent=2, ensure_ascii=not is_unicode))
