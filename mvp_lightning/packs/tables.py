"""Packs applied to a table. Columns and labels are checked without torch, which takes seconds to import."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from mvp_lightning.data.examples import examples_of
from mvp_lightning.errors import MVPError
from mvp_lightning.files.columns import Named, own_inputs, task_inputs
from mvp_lightning.files.inputs import Inputs
from mvp_lightning.files.labelled import row_texts, unlabelled_rows
from mvp_lightning.files.table import Table, Tally
from mvp_lightning.packs.outputs import PredictedRows, located, no_prediction
from mvp_lightning.packs.places import Found
from mvp_lightning.progress import bar_or_lines

if TYPE_CHECKING:
    from mvp_lightning.packs.predictor import Predictor

log = logging.getLogger(__name__)
FIRST_ROWS, ROWS_IN_MEMORY = 32, 2048
"""Rows are answered in chunks that grow from the one to the other, so that the first answers come soon."""
NumberedRow = tuple[int, dict[str, Any]]
"""A row's line in its file, and its cells."""


def pack_inputs(
    table: Table, packs: Mapping[str, Found], text: Named, text_pair: Named, labels: Sequence[str] = ()
) -> dict[str, Inputs]:
    """Named columns decide for a single pack. Among several, they are for those whose own columns are missing."""
    inputs = {}
    for name, (_, manifest) in packs.items():
        trained, named = manifest.inputs, [text, text_pair]
        if len(packs) > 1:
            named = [None, None] if own_inputs(table, trained) else [text, text_pair if trained.fields[1:] else None]
        try:
            inputs[name] = task_inputs(table, trained, named[0], named[1], [*labels, manifest.label_field], name)
        except MVPError as error:
            raise MVPError(f"For the pack '{name}': {error}") from error
    return inputs


def predict_table(
    predictor: "Predictor", table: Table, inputs: Mapping[str, Inputs], rows: Iterable[NumberedRow], **options: Any
) -> PredictedRows:
    """`inputs` are each pack's columns, `rows` some of the table's, and `options` those of `Predictor.predict`."""
    no_text, packs = {name: Tally(table.unit) for name in inputs}, predictor.packs
    rows, explain, size = iter(rows), options.get("explain", False), FIRST_ROWS
    blank = partial(no_prediction, explain=explain, max_disagreement=predictor.max_disagreement)
    while chunk := list(islice(rows, size)):
        usable, size = {}, min(4 * size, ROWS_IN_MEMORY)
        for index, (number, cells) in enumerate(chunk):
            for name, columns in inputs.items():
                if columns.has_text(texts := row_texts(table, columns, number, cells)):
                    usable[index, name] = texts
                else:
                    no_text[name].add(number)
        tasks = [name for _, name in usable]
        found = predictor.predict(list(usable.values()), tasks, **options)
        by_row = dict(zip(usable, found, strict=True))
        for (index, name), prediction in by_row.items() if explain else ():
            prediction["evidence"] = located(prediction["evidence"], inputs[name].as_given(chunk[index][1]))
        for index, (_, cells) in enumerate(chunk):
            yield cells, {name: by_row.get((index, name)) or blank(packs[name].manifest) for name in inputs}
    for name, tally in no_text.items():
        if tally:
            log.warning("%s: '%s' gave no label to %s with no text.", table.source, name, tally)


def flags_raised(
    predictor: "Predictor", table: Table, inputs: Mapping[str, Inputs], rows: Iterable[NumberedRow]
) -> dict[str, list[str]]:
    """For each pack, the flags such as `cut` that some row has. An output's columns are needed before its first row."""
    raised, rows = {name: set[str]() for name in inputs}, iter(rows)
    while chunk := list(islice(rows, ROWS_IN_MEMORY)):
        for name, flags in raised.items():
            pack = predictor.pack(name)
            texts = (pack.inputs.texts(row_texts(table, inputs[name], *row)) for row in chunk)
            for example in examples_of(pack.encoder, list(filter(pack.inputs.has_text, texts))):
                flags.update(example.flags)
    return {name: sorted(flags) for name, flags in raised.items()}


def pick_rows(
    predictor: "Predictor", table: Table, inputs: Inputs, count: int, batch_size: int | None
) -> list[NumberedRow]:
    """Return the rows most worth labelling, the best first. Rows that have a label already are left out."""
    manifest = predictor.pack().manifest
    candidates = partial(unlabelled_rows, table, inputs, manifest.label_field, manifest.labels)
    if not (total := sum(1 for _ in candidates())):
        raise MVPError(f"Every row of {table.source} has a label already. Give --pick a file with unlabelled rows.")
    texts = (row_texts(table, inputs, *row) for row in candidates())
    with bar_or_lines("Reading the rows to pick from", total) as predictor.on_batch:
        ranks = {place: rank for rank, place in enumerate(predictor.pick(texts, count, batch_size=batch_size))}
    picked = {ranks[place]: row for place, row in enumerate(candidates()) if place in ranks}
    return [picked[rank] for rank in sorted(picked)]
