"""`mvp evaluate`."""

import json
import logging
from collections.abc import Sequence
from functools import partial

from mvp_lightning.atomic import require_writable
from mvp_lightning.cli.arguments import Parser
from mvp_lightning.cli.file_flags import SOURCE_HELP, add_reading_flags, open_input
from mvp_lightning.cli.pack_flags import (
    add_abstention_flags,
    add_decoding_flags,
    add_pack_flags,
    asked_decoding,
    load_predictor,
    named_packs,
)
from mvp_lightning.errors import MVPError
from mvp_lightning.evaluation.wording import class_table, score_line
from mvp_lightning.files.columns import trained_targets
from mvp_lightning.files.labelled import TargetRows
from mvp_lightning.packs.tables import pack_inputs
from mvp_lightning.progress import bar_or_lines

log = logging.getLogger(__name__)


def evaluate(args: Sequence[str]) -> None:
    """Score a pack on a labelled file. Prints one JSON object, and logs the intervals and each class's scores."""
    parser = Parser("evaluate", evaluate.__doc__)
    add_pack_flags(parser)
    parser.add_argument("--input", metavar="FILE", required=True, help=SOURCE_HELP)
    add_reading_flags(parser, label=True)
    add_abstention_flags(parser)
    parser.add_argument("--out", metavar="DIR", help="A new folder for all scores, and for mistakes or samples.")
    add_decoding_flags(parser)
    options = parser.parse_args(args)
    if len(options.pack) > 1 or len(packs := named_packs(options)) > 1:
        raise MVPError("`mvp evaluate` scores one pack. Run it once for each.")
    table, [(_, manifest)] = open_input(options), packs.values()
    manifest.require_abstention(options.min_precision, options.min_confidence)
    decoding = asked_decoding(packs, options)
    out = require_writable(options.out, "Name a new folder.") if options.out else None
    [inputs] = pack_inputs(table, packs, options.text, options.text_pair, options.label or ()).values()
    columns = trained_targets(table, manifest.task, manifest.label_field, manifest.labels, inputs, options.label)
    rows = TargetRows(table, inputs, columns, manifest.labels).to_score()
    predictor = load_predictor(packs, options)
    from mvp_lightning.packs.evaluation import Evaluation
    from mvp_lightning.packs.pack import require_decoding

    pack = predictor.pack()
    require_decoding([pack], decoding)
    evaluation = Evaluation(pack, options.min_confidence, options.min_precision, out)
    with bar_or_lines("Scoring", len(rows)) as predictor.on_batch:
        scores = evaluation.run(rows, partial(predictor.run, batch_size=options.batch_size, decoding=decoding))
    log.info("%s\n%s", class_table(evaluation.results), score_line(scores, evaluation.results))
    print(json.dumps(scores))
