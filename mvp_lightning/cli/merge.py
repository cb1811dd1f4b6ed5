"""`mvp merge`."""

import logging
from collections.abc import Sequence

from mvp_lightning.cli.arguments import Parser, user_path
from mvp_lightning.cli.file_flags import add_reading_flags, open_input
from mvp_lightning.cli.pack_flags import add_pack_flags, pack_places
from mvp_lightning.errors import MVPError
from mvp_lightning.files.columns import task_inputs, trained_targets
from mvp_lightning.files.labelled import TargetRows

log = logging.getLogger(__name__)


def merge(args: Sequence[str]) -> None:
    """Make one pack of several that were trained apart for one task. Their labels may differ."""
    parser = Parser("merge", merge.__doc__)
    add_pack_flags(parser, runs=False)
    parser.add_argument("--out", "--output", metavar="DIR", type=user_path, required=True, help="A new folder.")
    parser.add_argument("--name", help="The new pack's name. Default: the first pack's.")
    parser.add_argument("--input", metavar="FILE", help="A few labelled rows to fit the gate on. Default: none.")
    add_reading_flags(parser, label=True)
    options = parser.parse_args(args)
    if not options.input and (options.text or options.text_pair or options.label):
        raise MVPError("--text, --text_pair and --label name the columns of --input. Give that too.")
    table = open_input(options) if options.input else None

    from mvp_lightning.packs.merging import Merger

    merger, rows = Merger(pack_places(options.pack, "merge"), options.out, options.name, options.plugin), None
    manifest = merger.manifest
    if table is not None:
        named = [*(options.label or ()), manifest.label_field]
        inputs = task_inputs(table, manifest.inputs, options.text, options.text_pair, named, manifest.name)
        columns = trained_targets(table, manifest.task, manifest.label_field, manifest.labels, inputs, options.label)
        rows = ((texts, target) for _, texts, target in TargetRows(table, inputs, columns, manifest.labels))
    merger.write(rows, options.backbone)
    log.info("Merged %s into %s.", ", ".join(member.name for member in manifest.members), options.out)
