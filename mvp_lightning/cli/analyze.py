"""`mvp analyze`."""

from collections.abc import Sequence

from mvp_lightning.cli.arguments import Parser, positive, user_path
from mvp_lightning.cli.file_flags import SOURCE_HELP, add_reading_flags, open_input
from mvp_lightning.cli.pack_flags import pack_places
from mvp_lightning.errors import MVPError
from mvp_lightning.packs.artifacts import artifact_name
from mvp_lightning.packs.manifest import pack_folder
from mvp_lightning.packs.places import find_packs


def analyze(args: Sequence[str]) -> None:
    """Show which rows or tasks a gate gives to which prompt, or at which layer a staged pack stops them."""
    options = _parser().parse_args(args)

    from mvp_lightning.reports.analysis import GateAnalysis, task_packs, write_tasks
    from mvp_lightning.reports.rows import file_rows

    folder = pack_folder(options.pack)
    if artifact_name(options.pack):
        [(folder, _)] = find_packs(pack_places([options.pack], "analyze")).values()
    if tasks := task_packs(folder):
        if options.input or options.benchmark or options.split:
            raise MVPError(f"Each task is analysed on its own rows. For other rows, name one, as in {tasks[0].parent}.")
        analyses = [GateAnalysis(pack, options.backbone, options.plugin) for pack in tasks]
        table, out = write_tasks(analyses, [own.split_rows(rows=options.rows) for own in analyses], options.out)
    else:
        analysis = GateAnalysis(folder, options.backbone, options.plugin)
        if options.input:
            rows = file_rows(open_input(options), analysis.manifest, options.text, options.text_pair, options.label)
        else:
            rows = analysis.split_rows(options.benchmark, options.split, options.rows)
        table, out = analysis.write(rows, options.out)
    print(f"{table}\nThe table, its figures and a plot are in {out}.")


def _parser() -> Parser:
    parser = Parser("analyze", analyze.__doc__)
    parser.add_argument(
        "--pack", metavar="DIR", required=True, help="A pack, the run that holds it, or a W&B artifact."
    )
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--input", metavar="FILE", help=SOURCE_HELP)
    source.add_argument("--benchmark", help="A benchmark's config. Default: that of the pack's run.")
    parser.add_argument("--split", help="The benchmark's split. Default: the last that it reports.")
    parser.add_argument("--rows", type=positive, help="Use a sample of the split.")
    parser.add_argument("--out", type=user_path, help="Default: a new folder under analysis/.")
    parser.add_argument(
        "--plugin", metavar="MODULE", action="append", default=[], help="Your code that the pack needs."
    )
    parser.add_argument("--backbone", metavar="DIR", help="Where the backbone is now, if it has moved.")
    add_reading_flags(parser, label=True)
    return parser
