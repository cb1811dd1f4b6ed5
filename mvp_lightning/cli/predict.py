"""`mvp predict`."""

import json
import logging
import sys
from collections.abc import Sequence

from tqdm import tqdm

from mvp_lightning.cli.arguments import Parser, positive, user_path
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
from mvp_lightning.files.writing import require_output
from mvp_lightning.packs.cuts import counting_cuts
from mvp_lightning.packs.outputs import line, write_predictions
from mvp_lightning.packs.tables import flags_raised, pack_inputs, pick_rows, predict_table
from mvp_lightning.progress import bar_or_lines

log = logging.getLogger(__name__)


@counting_cuts()
def predict(args: Sequence[str]) -> None:
    """Label a file with one pack or many. Prints one JSON line for each row, in order."""
    parser = Parser("predict", predict.__doc__)
    add_pack_flags(parser)
    parser.add_argument("--input", metavar="FILE", required=True, help=SOURCE_HELP)
    add_reading_flags(parser, label=False)
    parser.add_argument("--output", type=user_path, help="Write the rows with predictions: .csv, .xlsx, .parquet, ...")
    parser.add_argument("--overwrite", action="store_true", help="Replace the output if it exists.")
    add_abstention_flags(parser)
    parser.add_argument("--pick", metavar="N", type=positive, help="Give only the N rows most worth labelling next.")
    parser.add_argument("--branches", action="store_true", help="Add each branch's own scores to the printed lines.")
    parser.add_argument(
        "--explain", action="store_true", help="Add the words that counted for and against each answer."
    )
    add_decoding_flags(parser)
    options = parser.parse_args(args)
    packs, table = named_packs(options), open_input(options)
    decoding = asked_decoding(packs, options)
    for _, manifest in packs.values():
        manifest.require_abstention(options.min_precision)
        manifest.require_branches(options.branches)
        if options.pick:
            manifest.require_pickable(options.pick)
    if options.pick and len(packs) > 1:
        raise MVPError("--pick is for one pack. Run it once for each.")
    if options.branches and options.output:
        raise MVPError("--branches are printed as JSON. Leave out --output, and send the lines to a file with >.")
    output = require_output(options.output, table, options.overwrite) if options.output else None
    inputs = pack_inputs(table, packs, options.text, options.text_pair)
    predictor, [columns, *_] = load_predictor(packs, options), inputs.values()
    for pack in predictor.packs.values() if options.explain else ():
        pack.require_evidence()
    picked = pick_rows(predictor, table, columns, options.pick, options.batch_size) if options.pick else None
    rows = table if picked is None else picked
    asked = {
        name: getattr(options, name)
        for name in ("batch_size", "min_confidence", "min_precision", "branches", "explain")
    }
    answers = predict_table(predictor, table, inputs, rows, **asked, **vars(decoding))
    with bar_or_lines("Predicting", len(rows) * len(packs), "answers") as predictor.on_batch:
        if output:
            flags = flags_raised(predictor, table, inputs, rows)
            write_predictions(output, table, packs, answers, flags, options.explain, options.max_disagreement)
        else:
            write = tqdm.write if sys.stdout.isatty() else print  # It keeps the bar out of the lines.
            for at, (_, predictions) in enumerate(answers):
                write(json.dumps(({"line": picked[at][0]} if picked else {}) | line(predictions)))
    if output:
        log.info("Wrote %s rows to %s.", f"{len(rows):,}", options.output)
