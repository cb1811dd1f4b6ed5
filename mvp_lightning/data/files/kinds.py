"""Which kind of task a table holds, and its columns for the kinds that are not classification."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from mvp_lightning.data.files.cells import NUMBER, cell_text, folded
from mvp_lightning.data.files.columns import (
    LABEL_NAMES,
    Columns,
    Named,
    choose_columns,
    matching,
    own_inputs,
    resolve,
    trained_inputs,
    unsettled,
)
from mvp_lightning.data.files.roles import label_columns, profiles, text_columns
from mvp_lightning.data.files.table import Table, listed
from mvp_lightning.data.inputs import Inputs, Kind, unpacked
from mvp_lightning.errors import MVPError

log = logging.getLogger(__name__)
MOST_GRADES = 20
"""Fractions with more distinct values than this are measurements, not classes."""
_CHOICES = re.compile(r"choices|options|endings|candidates|candidate_answers")
_ONE_CHOICE = re.compile(r"(choice|option|ending)[ _-]?(\d+|[a-z])")
_LABEL_NAMES: dict[Kind, tuple[str, ...]] = {
    "regression": ("score", "value", "rating", "similarity"),
    "multi_label": ("tags", "categories", "topics"),
    "tagging": ("ner_tags", "tags", "entities", "spans"),
    "qa": ("answers", "answer", "answer_text"),
    "multiple_choice": ("answer", "correct", "correct_answer_idx", "gold"),
}
_TEXT_NAMES: dict[Kind, tuple[str, ...]] = {
    "tagging": ("tokens", "words", "text"),
    "qa": ("question", "query"),
    "multiple_choice": ("startphrase", "question", "text", "prompt"),
}
_CONTEXT_NAMES = ("context", "passage", "paragraph")


def kind_of(table: Table, label: Named = None) -> Kind:
    """Classification, unless the table's shape rules that out."""
    named = resolve(table, label)
    labels = named or _named(table, LABEL_NAMES)
    if not labels or set(labels) <= set(_named(table, _LABEL_NAMES["qa"])):
        parts = (_TEXT_NAMES["qa"], _CONTEXT_NAMES, _LABEL_NAMES["qa"])
        if all(_named(table, names) for names in parts) and not _choice_columns(table) and _answers_are_spans(table):
            return "qa"
    if any(_names_choices(table, column) for column in labels or _named(table, _LABEL_NAMES["multiple_choice"])):
        return "multiple_choice"
    lists = [column for column in labels or table.columns if _is_lists(table, column)]
    if lists and (labels or not label_columns(found := profiles(table, lists), text_columns(found))):
        has_spans = any(isinstance(item, list | dict) for cell in _cells(table, lists[-1]) for item in cell)
        has_words = any(_is_lists(table, column) for column in _named(table, _TEXT_NAMES["tagging"]))
        return "tagging" if has_spans or has_words or len(lists) > 1 else "multi_label"
    candidates = [] if labels else label_columns(found := profiles(table), text_columns(found))
    if any(len(set(_values(table, column))) > 1 for column in candidates):
        return "classification"
    return "regression" if any(_is_measured(table, column) for column in labels or table.columns) else "classification"


def task_columns(
    table: Table,
    kind: Kind,
    text: Named = None,
    text_pair: Named = None,
    label: Named = None,
    *,
    flags: str = "--data.",
    needs_label: bool = True,
) -> Columns:
    """Like `choose_columns`, for any kind."""
    if kind == "classification":
        return choose_columns(table, text, text_pair, label, flags=flags, needs_label=needs_label)
    log.info("%s: read as a task of the kind %s. %stask names another.", table.source, kind, flags)
    return _columns(table, kind, text, text_pair, label, flags, needs_label)


def _columns(
    table: Table, kind: Kind, text: Named, text_pair: Named, label: Named, flags: str, needs_label: bool
) -> Columns:
    first, second = resolve(table, text), resolve(table, text_pair)
    if kind in _TEXT_NAMES:
        first = first or _named(table, _TEXT_NAMES[kind])[:1]
        if kind != "tagging":
            second = second or (_named(table, _CONTEXT_NAMES) if kind == "qa" else _choice_columns(table))
            if not second:
                raise unsettled(table, "context" if kind == "qa" else "choices", [], f"{flags}text_pair")
    labels = resolve(table, label) or target_columns(table, kind, first + second)
    if (len(labels) > 1 and not label) or (needs_label and not labels):
        raise unsettled(table, "label", labels, f"{flags}label")
    if kind not in _TEXT_NAMES:
        found = choose_columns(table, first, second, labels, flags=flags, needs_label=False)
        return Columns(replace(found.inputs, kind=kind), labels)
    if not first:
        lists = [column for column in table.columns if column not in labels + second and _is_lists(table, column)]
        if len(first := (kind == "tagging" and lists) or text_columns(profiles(table, labels + second))) != 1:
            raise unsettled(table, "text", first, f"{flags}text")
    log.info("%s: reads %s; label %s.", table.source, listed(first + second), listed(labels) or "not found")
    return Columns(Inputs.of(first, second, kind), labels)


def task_inputs(
    table: Table, trained: Inputs, text: Named, text_pair: Named, labels: Sequence[str], task: str
) -> Inputs:
    """Like `trained_inputs`, for any kind."""
    own = None if text or text_pair else own_inputs(table, trained)
    if own and trained.kind == "multiple_choice" and set(own.fields[1]) < set(more := _choice_columns(table)):
        text, text_pair = own.fields[0], more
    elif own or trained.kind not in _TEXT_NAMES:
        return replace(trained_inputs(table, trained, text, text_pair, labels=labels, task=task), kind=trained.kind)
    return _columns(table, trained.kind, text, text_pair, None, "--", needs_label=False).inputs


def target_columns(table: Table, kind: Kind, taken: Sequence[str]) -> list[str]:
    """The columns that could hold the targets: by name, or else by contents."""
    if named := [column for column in _named(table, (*LABEL_NAMES, *_LABEL_NAMES[kind])) if column not in taken]:
        return named[:1]
    free = [column for column in table.columns if column not in taken]
    fitting = [column for column in free if (_is_measured if kind == "regression" else _is_lists)(table, column)]
    if not fitting and kind in ("regression", "multi_label"):
        return label_columns(found := profiles(table, taken), text_columns(found))
    return fitting[-1:] if kind == "tagging" else fitting


def _named(table: Table, names: Sequence[str]) -> list[str]:
    return [column for name in names for column in table.columns if folded(column) == name]


def _cells(table: Table, column: str) -> list[Any]:
    return [unpacked(row[column]) for row in table.sample[:200] if cell_text(row.get(column)).strip()]


def _is_lists(table: Table, column: str) -> bool:
    cells = _cells(table, column)
    return bool(cells) and all(isinstance(cell, list) for cell in cells)


def _is_measured(table: Table, column: str) -> bool:
    """A few cells that are no numbers leave it so. They are then refused by line, not taken for classes."""
    values = _values(table, column)
    numbers = list(filter(NUMBER.fullmatch, values))
    has_fractions = len(numbers) > 0.8 * len(values) and not all(text.lstrip("+-").isdecimal() for text in numbers)
    return has_fractions and len(set(numbers)) > min(MOST_GRADES, len(numbers) / 2)


def _values(table: Table, column: str) -> list[str]:
    return [folded(text) for row in table.sample if (text := cell_text(row.get(column)).strip())]


def _answers_are_spans(table: Table) -> bool:
    """Not so where the answers are classes, such as yes and no."""
    context, answer = (_named(table, names)[0] for names in (_CONTEXT_NAMES, _LABEL_NAMES["qa"]))
    inside = [
        isinstance(unpacked(row.get(answer)), list | dict) or cell_text(row.get(answer)) in cell_text(row.get(context))
        for row in table.sample[:200]
    ]
    return sum(inside) > 0.8 * len(inside)


def _names_choices(table: Table, column: str) -> bool:
    """Mostly numbers, letters or the choices themselves. Other labels are classes, whatever stands beside them."""
    choices = _choice_columns(table)
    answers = [(text, row) for row in table.sample[:200] if (text := cell_text(row.get(column)).strip())]
    fitting = [
        len(text) == 1 or NUMBER.fullmatch(text) or any(text in cell_text(row.get(name)) for name in choices)
        for text, row in answers
    ]
    return bool(choices) and sum(map(bool, fitting)) > len(fitting) / 2


def _choice_columns(table: Table) -> list[str]:
    """In the order of their numbers or letters, which is what a label counts in."""
    places = {column: match[2] for column in table.columns if (match := _ONE_CHOICE.fullmatch(folded(column)))}
    numbered = sorted(places, key=lambda column: (len(places[column]), places[column]))
    in_one = [column for column in table.columns if _CHOICES.fullmatch(folded(column)) and _is_lists(table, column)]
    return in_one[:1] or (numbered if len(numbered) > 1 else [])


def trained_targets(
    table: Table, kind: Kind, trained: str, labels: Sequence[str], inputs: Inputs, label: Named
) -> list[str]:
    """This table's target columns for a pack with these `labels`, whose targets were in the column `trained`."""
    if named := resolve(table, label):
        if len(named) > 1 and kind != "multi_label":
            raise MVPError("A pack is scored on one label column. Name one with --label.")
        return named
    if kind == "multi_label" and (trained in labels or all(matching(table, name) for name in labels)):
        return resolve(table, labels)  # A column for each label, of which none may be missing.
    found = [trained] if trained in table.columns else target_columns(table, kind, inputs.columns)
    if len(found) != 1:
        raise unsettled(table, "label", found, "--label")
    return found
