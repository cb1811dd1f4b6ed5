"""`mvp dialect`."""

import logging
from collections.abc import Sequence

from mvp_lightning.cli.arguments import Parser, user_path
from mvp_lightning.cli.file_flags import SOURCE_HELP, add_format_flags, open_input
from mvp_lightning.files.cells import cell_text
from mvp_lightning.files.columns import resolve

log = logging.getLogger(__name__)


def dialect(args: Sequence[str]) -> None:
    """Learn, from parallel texts with no labels, a dialect pack that goes in front of any task's pack."""
    parser = Parser("dialect", dialect.__doc__)
    add = parser.add_argument
    add("--input", metavar="FILE", required=True, help=SOURCE_HELP)
    add("--standard", metavar="COL", default="standard", help="The standard texts. Default: standard.")
    add("--dialect", metavar="COL", default="dialect", help="The same texts in the dialect. Default: dialect.")
    add("--backbone", required=True, help="That of the packs which it will go in front of.")
    add("--out", "--output", metavar="DIR", type=user_path, required=True, help="A new folder.")
    add("--device", help="Default: CUDA if there is one.")
    add("--seed", type=int, default=0, help="Default: 0.")
    add_format_flags(parser)
    options = parser.parse_args(args)
    table = open_input(options)
    columns = [*resolve(table, options.standard), *resolve(table, options.dialect)]
    standard, theirs = ([cell_text(cells[column]) for _, cells in table] for column in columns)

    from mvp_lightning.packs.dialect_fit import learn_dialect

    learn_dialect(
        standard, theirs, backbone=options.backbone, out=options.out, device=options.device, seed=options.seed
    )
    log.info("Wrote %s. Give it to predict, evaluate, serve or export as --dialect.", options.out)
