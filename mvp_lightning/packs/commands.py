"""`mvp predict` and `mvp evaluate`. They check the files first: importing torch takes seconds."""

import json
import logging
from argparse import ArgumentTypeError, Namespace
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, tee
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from tqdm import tqdm

from mvp_lightning.arguments import Parser, positive
from mvp_lightning.data.files import Table, labelled_rows, trained_inputs, trained_label, write_rows
from mvp_lightning.data.files.cells import distinct_names
from mvp_lightning.data.files.columns import own_inputs
from mvp_lightning.data.files.flags import SOURCE_HELP, add_reading_flags, open_input
from mvp_lightning.data.files.labelled import row_texts
from mvp_lightning.data.files.table import Tally
from mvp_lightning.data.files.writing import JSON_LINES, check_output, column_types
from mvp_lightning.data.inputs import Inputs
from mvp_lightning.errors import MVPError
from mvp_lightning.packs.manifest import Manifest, pack_folder, read_manifest

if TYPE_CHECKING:
    from mvp_lightning.packs.predictor import Prediction, Predictor

log = logging.getLogger(__name__)
CHUNK_ROWS = 2048
NO_PREDICTION: dict[str, Any] = {"label": None, "scores": {}, "gate": []}
Packs = dict[str, tuple[Path, Manifest]]
Answers = Iterator[tuple[dict[str, Any], dict[str, "Prediction"]]]
"""Each input row's cells, and each pack's prediction for it."""


def predict(args: Sequence[str]) -> None:
    """Label a file with one pack or many. Prints one JSON line for each row, in order."""
    parser = _parser("predict", predict.__doc__, label=False)
    parser.add_argument("--output", type=Path, help="Write the rows with their predictions: .csv, .xlsx, .parquet, ...")
    parser.add_argument("--overwrite", action="store_true", help="Replace the output if it exists.")
    parser.add_argument("--min_confidence", type=_probability, default=0.0, help="Give no label below this score.")
    options = parser.parse_args(args)
    packs, table = _packs(options.pack), open_input(options)
    if options.output:
        options.output = options.output.expanduser()
        _check_target(options.output, table, options.overwrite)
    inputs = {name: _inputs(table, name, packs, options) for name in packs}
    answers = _answers(_load(packs, options), table, inputs, options)
    if not options.output:
        for _, predictions in answers:
            print(json.dumps(_line(predictions)))
        return
    write = _write_lines if options.output.suffix.lower() in JSON_LINES else _write_columns
    write(options.output, table, packs, answers)
    log.info("Wrote %s rows to %s.", f"{len(table):,}", options.output)


def evaluate(args: Sequence[str]) -> None:
    """Score a pack on a labelled file. Prints one JSON object."""
    options = _parser("evaluate", evaluate.__doc__, label=True).parse_args(args)
    if len(options.pack) > 1:
        raise MVPError("`mvp evaluate` scores one pack. Run it once for each.")
    packs, table = _packs(options.pack), open_input(options)
    [(name, (_, manifest))] = packs.items()
    inputs = _inputs(table, name, packs, options)
    column = trained_label(table, manifest.label_field, inputs, options.label)
    rows = labelled_rows(table, inputs, column, manifest.labels)
    predictor = _load(packs, options)
    for_texts, for_labels = tee(iter(tqdm(rows, unit=" rows", disable=None, leave=False)))
    texts, labels = (texts for _, texts, _ in for_texts), (label for *_, label in for_labels)
    print(json.dumps(predictor.evaluate(texts, labels, batch_size=options.batch_size)))


def _parser(command: str, description: str | None, label: bool) -> Parser:
    parser = Parser(command, description)
    add = parser.add_argument
    add("--pack", metavar="[NAME=]DIR", action="append", required=True, help="A pack, or the run that holds it.")
    add("--input", metavar="FILE", required=True, help=SOURCE_HELP)
    add("--batch_size", metavar="N", type=positive, default=32, help="Rows through the model at once.")
    add("--plugin", metavar="MODULE", nargs="+", action="extend", default=[], help="Your code that a pack may import.")
    add("--backbone", metavar="DIR", help="Where the backbone is now, if it has moved.")
    add("--device", help="Default: CUDA if there is one.")
    add("--mixed_precision", action="store_true", help="Use bf16 or fp16 where the device has it.")
    add_reading_flags(parser, label)
    return parser


def _probability(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal() or float(text) > 1:
        raise ArgumentTypeError(f"must be a number from 0 to 1, not {text!r}")
    return float(text)


def _packs(arguments: Sequence[str]) -> Packs:
    packs: Packs = {}
    for argument in arguments:
        # A sweep's folders have `=` in their names.
        name, _, path = (
            argument.partition("=") if "=" in argument and not Path(argument).exists() else ("", "", argument)
        )
        folder = pack_folder(Path(path).expanduser())
        manifest = read_manifest(folder)
        if (name := name or manifest.name) in packs:
            raise MVPError(f"Two packs are named '{name}'. Rename one: --pack NAME=DIR.")
        packs[name] = folder, manifest
    return packs


def _check_target(output: Path, table: Table, overwrite: bool) -> None:
    check_output(output, len(table))
    if output.exists() and Path(table.source).exists() and output.samefile(table.source):
        raise MVPError(f"The output {output} is the input. Give --output another name.")
    if output.exists() and not overwrite:
        raise MVPError(f"{output} exists. Pass --overwrite to replace it, or give --output another name.")


def _inputs(table: Table, name: str, packs: Packs, options: Namespace) -> Inputs:
    """Flags decide for a single pack. Among several, they are for those whose own columns are missing."""
    manifest = packs[name][1]
    trained, text, text_pair = Inputs(manifest.fields), options.text, options.text_pair
    if len(packs) > 1:
        if own_inputs(table, trained):
            text = text_pair = None
        elif len(trained.fields) == 1:
            text_pair = None
    labels = [*(getattr(options, "label", None) or ()), manifest.label_field]
    try:
        return trained_inputs(table, trained, text, text_pair, labels=labels, task=name)
    except MVPError as error:
        raise MVPError(f"For the pack '{name}': {error}") from error


def _load(packs: Packs, options: Namespace) -> "Predictor":
    from mvp_lightning.packs.predictor import Predictor

    return Predictor.load(
        {name: folder for name, (folder, _) in packs.items()},
        backbone=options.backbone,
        plugins=options.plugin,
        device=options.device,
        mixed_precision=options.mixed_precision,
    )


def _answers(predictor: "Predictor", table: Table, inputs: Mapping[str, Inputs], options: Namespace) -> Answers:
    no_text = {name: Tally(table.unit) for name in inputs}
    rows = iter(tqdm(table, unit=" rows", disable=None, leave=False))
    while chunk := list(islice(rows, CHUNK_ROWS)):
        predictions = [dict.fromkeys(inputs, NO_PREDICTION) for _ in chunk]
        for name, columns in inputs.items():
            usable = {}
            for index, (line, cells) in enumerate(chunk):
                if any(texts := row_texts(table, columns, line, cells)):
                    usable[index] = texts
                else:
                    no_text[name].add(line)
            found = predictor.predict(list(usable.values()), name, options.batch_size, options.min_confidence)
            for index, prediction in zip(usable, found, strict=True):
                predictions[index][name] = prediction
        yield from zip((cells for _, cells in chunk), predictions, strict=True)
    for name, tally in no_text.items():
        if tally:
            log.warning("%s: '%s' gave no label to %s with no text.", table.source, name, tally)


def _line(predictions: dict[str, "Prediction"]) -> dict[str, Any]:
    return predictions if len(predictions) > 1 else next(iter(predictions.values()))


def _write_lines(path: Path, table: Table, packs: Packs, answers: Answers) -> None:
    """The keys of standard output keep their meaning, so an input column of the same name becomes `input_NAME`."""
    keys = list(_line(dict.fromkeys(packs, NO_PREDICTION)))
    kept = [column for column in table.columns if column not in keys]
    clashing = [column for column in table.columns if column in keys]
    renamed = distinct_names([*keys, *kept, *(f"input_{column}" for column in clashing)])[len(keys) :]
    names = dict(zip([*kept, *clashing], renamed, strict=True))
    rows = ({names[column]: value for column, value in cells.items()} | _line(found) for cells, found in answers)
    write_rows(path, [*map(names.__getitem__, table.columns), *keys], rows)


def _write_columns(path: Path, table: Table, packs: Packs, answers: Answers) -> None:
    """The input's columns keep their names, so a new column of the same name gets a number."""
    added: list[tuple[str, pa.DataType]] = []
    for name, (_, manifest) in packs.items():
        prefix = f"{name}_" if len(packs) > 1 else ""
        numbers = ["confidence", *(f"score_{label}" for label in manifest.labels)]
        added += [(f"{prefix}prediction", pa.string()), *((prefix + column, pa.float64()) for column in numbers)]
    names = distinct_names([*table.columns, *(name for name, _ in added)])[len(table.columns) :]

    def values(predictions: dict[str, "Prediction"]) -> Iterator[Any]:
        for name, prediction in predictions.items():
            scores = prediction["scores"]
            yield from (prediction["label"], max(scores.values(), default=None))
            yield from map(scores.get, packs[name][1].labels)

    rows = (cells | dict(zip(names, values(predictions), strict=True)) for cells, predictions in answers)
    types = column_types(table) | {name: kind for name, (_, kind) in zip(names, added, strict=True)}
    write_rows(path, [*table.columns, *names], rows, types)
