"""`mvp export`."""

import logging
from collections.abc import Sequence

from mvp_lightning.cli.arguments import Parser, user_path
from mvp_lightning.cli.pack_flags import add_dialect_flag, add_pack_flags, named_packs
from mvp_lightning.export.formats import FORMATS, export_packs

log = logging.getLogger(__name__)


def export(args: Sequence[str]) -> None:
    """Write packs and their backbone to a folder that needs no network, or one pack as an ONNX model."""
    parser = Parser("export", export.__doc__)
    add_pack_flags(parser, runs=False)
    add_dialect_flag(parser)
    parser.add_argument("--out", "--output", metavar="DIR", type=user_path, required=True, help="A new folder.")
    parser.add_argument("--format", choices=FORMATS, default="folder", help="Default: folder.")
    options = parser.parse_args(args)
    packs = named_packs(options)
    export_packs(packs, options.out, options.format, options.backbone, options.plugin, options.dialect)
    log.info("Wrote %s to %s.", ", ".join(packs), options.out)
