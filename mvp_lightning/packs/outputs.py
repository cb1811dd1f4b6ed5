"""Predictions as `mvp predict` writes them: beside the input's columns, as JSON or as cells."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from copy import deepcopy
from itertools import islice
from pathlib import Path
from typing import Any

from mvp_lightning.files import Table, write_rows
from mvp_lightning.files.cells import as_numbers, distinct_names
from mvp_lightning.files.writing import JSON_LINES, arrow_type, column_types
from mvp_lightning.kinds import Cell
from mvp_lightning.packs.manifest import Manifest
from mvp_lightning.packs.places import Found

Predictions = dict[str, dict[str, Any]]
"""One row's predictions, by the name of the pack."""
PredictedRows = Iterator[tuple[dict[str, Any], Predictions]]
"""Each input row's cells, and the predictions for it."""
WORDS_IN_A_CELL = 5
SHEET_DIGITS = 4
"""The decimal places of a score in a workbook."""
_FACTS = {"layers": int, "unfamiliar": bool, "cut": bool, "unreadable": bool}


def no_prediction(manifest: Manifest, explain: bool = False, max_disagreement: float | None = None) -> dict[str, Any]:
    """Return the prediction for a row with no text."""
    facts: dict[str, Any] = {"layers": 0} if manifest.stops_early(max_disagreement) else {}
    facts |= {"unfamiliar": None} if manifest.unfamiliar else {}
    return deepcopy(manifest.task_class.empty_prediction) | {"gate": []} | facts | ({"evidence": []} if explain else {})


def located(evidence: list[dict[str, Any]], given: str) -> list[dict[str, Any]]:
    """Move the spans of evidence from the tidied text to the text as it was given, which has more white space."""
    starts, end = {}, 0
    for word in sorted(evidence, key=lambda word: word["start"]):
        starts[word["start"]] = start = max(given.find(word["text"], max(end, word["start"])), end)
        end = start + len(word["text"])
    return [word | {"start": (start := starts[word["start"]]), "end": start + len(word["text"])} for word in evidence]


def line(predictions: Predictions) -> dict[str, Any]:
    return predictions if len(predictions) > 1 else next(iter(predictions.values()))


def write_predictions(
    path: Path,
    table: Table,
    packs: Mapping[str, Found],
    answers: PredictedRows,
    flags: Mapping[str, Collection[str]],
    explain: bool = False,
    max_disagreement: float | None = None,
) -> None:
    """`flags` has, for each pack, those such as `cut` that some row has. Every row then gets a value for them."""

    def marked(predictions: Predictions) -> Predictions:
        return {name: row | {flag: flag in row for flag in flags[name]} for name, row in predictions.items()}

    blank = marked({name: no_prediction(pack.manifest, explain, max_disagreement) for name, pack in packs.items()})
    rows = ((cells, marked(predictions)) for cells, predictions in answers)
    if path.suffix.lower() in JSON_LINES:
        _write_lines(path, table, blank, rows)
    else:
        _write_columns(path, table, packs, blank, rows)


def _write_lines(path: Path, table: Table, blank: Predictions, answers: PredictedRows) -> None:
    """The keys of standard output keep their meaning, so an input column of the same name becomes `input_NAME`."""
    keys = list(line(blank))
    kept = [column for column in table.columns if column not in keys]
    clashing = [column for column in table.columns if column in keys]
    renamed = distinct_names([*keys, *kept, *(f"input_{column}" for column in clashing)])[len(keys) :]
    names = dict(zip([*kept, *clashing], renamed, strict=True))
    rows = ({names[column]: value for column, value in cells.items()} | line(found) for cells, found in answers)
    write_rows(path, [*map(names.__getitem__, table.columns), *keys], rows, private=table.is_private)


def _write_columns(
    path: Path, table: Table, packs: Mapping[str, Found], blank: Predictions, answers: PredictedRows
) -> None:
    """The input's columns keep their names, so a new column of the same name gets a number."""
    added = [
        (f"{name}_" * (len(packs) > 1) + column, arrow_type({kind}))
        for name, (_, manifest) in packs.items()
        for column, kind, _ in _cells(manifest, blank[name])
    ]
    names = distinct_names([*table.columns, *(name for name, _ in added)])[len(table.columns) :]

    is_workbook = path.suffix.lower() == ".xlsx"
    numbers = {
        name: as_numbers(manifest.labels) if is_workbook and manifest.task_class.single_label else {}
        for name, (_, manifest) in packs.items()
    }

    def values(predictions: Predictions) -> Iterator[Any]:
        for name, prediction in predictions.items():
            for column, _, value in _cells(packs[name].manifest, prediction):
                if column == "prediction":
                    yield numbers[name].get(value, value) if numbers[name] else value
                else:
                    yield round(value, SHEET_DIGITS) if is_workbook and isinstance(value, float) else value

    rows = (cells | dict(zip(names, values(predictions), strict=True)) for cells, predictions in answers)
    types = column_types(table) | {name: kind for name, (_, kind) in zip(names, added, strict=True)}
    write_rows(path, [*table.columns, *names], rows, types, private=table.is_private)


def _listed(words: Iterable[dict[str, Any]]) -> str:
    return "; ".join(f"{word['text']} ({word['weight']:+.2g})" for word in islice(words, WORDS_IN_A_CELL))


def _cells(manifest: Manifest, found: dict[str, Any]) -> list[Cell]:
    facts: list[Cell] = [(key, kind, found[key]) for key, kind in _FACTS.items() if key in found]
    if "evidence" in found:
        words = found["evidence"]
        facts.append(("words_for", str, _listed(word for word in words if word["weight"] > 0)))
        facts.append(("words_against", str, _listed(word for word in reversed(words) if word["weight"] < 0)))
    return [*manifest.task_class.output_cells(found, manifest.labels), *facts]
