"""Chooses a table's kind of task and its text and target columns, from flags or else from its contents."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from mvp_lightning.errors import MVPError
from mvp_lightning.files import roles
from mvp_lightning.files.cells import folded, loose_name
from mvp_lightning.files.inputs import Inputs
from mvp_lightning.files.readers import READERS, joined_labels
from mvp_lightning.files.table import Table, listed
from mvp_lightning.files.texts import SLOTS
from mvp_lightning.kinds import DEFAULT_KIND, KINDS, Kind

log = logging.getLogger(__name__)
Named = str | int | Sequence[str | int] | None
"""One column or several, each by its name or its number from 1."""
_POSITION = re.compile(r"column \d+")


@dataclass(frozen=True)
class Columns:
    """The columns that hold a task's inputs and its labels."""

    inputs: Inputs
    labels: list[str]

    @property
    def targets(self) -> list[list[str]]:
        """The label columns of each task. With several labels a row, they are one task's columns of 0 and 1."""
        is_one_task = self.inputs.task.multi_label and self.labels
        return [self.labels] if is_one_task else [[column] for column in self.labels]


def kind_of(table: Table, label: Named = None) -> Kind:
    """The kind of task that a table's contents show. Where they could as well be another, the user is asked."""
    labels = resolve(table, label) or roles.named_labels(table)
    kind = next((kind for kind in reversed(KINDS) if READERS[kind].recognises(table, labels)), DEFAULT_KIND)
    columns = labels or roles.label_columns(table)
    if kind == DEFAULT_KIND and len(columns) == 1:
        _require_classes(table, columns[0])
    return kind


def _require_classes(table: Table, column: str) -> None:
    values, flag = table.values(column), f"{table.flags}task"
    if joined_labels(table, column) == "perhaps":
        example = next(value for value in values if re.search("[,;|]", value))
        raise MVPError(
            f"{table.source}: {listed([example])} in {column!r} could be one class or several labels. "
            f"Pass {flag} classification or {flag} multi_label."
        )
    values = [value for value in values if value != "[]"]
    if len(set(values)) > max(0.8 * len(values), 7) and sum(" " in value for value in values) > len(values) / 2:
        raise MVPError(
            f"{table.source}: nearly every row has another text in {column!r}. To learn to write them, pass "
            f"{flag} generation. If they are classes, pass {flag} classification."
        )


def task_columns(
    table: Table,
    kind: Kind = DEFAULT_KIND,
    text: Named = None,
    text_pair: Named = None,
    label: Named = None,
    *,
    flags: str = "--data.",
    needs_label: bool = True,
) -> Columns:
    """Fill in whichever columns are not named. `flags` is how the caller's flags begin, for messages."""
    if kind != DEFAULT_KIND:
        log.info("%s: read as a task of the kind %s. %stask names another.", table.source, kind, flags)
    columns = _chosen(table, kind, text, text_pair, label, flags, needs_label)
    if not text and len(joined := columns.inputs.fields[0]) > 1:
        log.info(
            "%s: %s are one text. For a pair, pass %stext and %stext_pair.", table.source, listed(joined), flags, flags
        )
    log.info("%s: %s; label %s.", table.source, _described(columns.inputs), listed(columns.labels) or "not found")
    if not columns.labels:
        log.info("%s", _no_label(table, [], columns.inputs.columns, f"{flags}label", kind == DEFAULT_KIND))
    return columns


def _chosen(
    table: Table, kind: Kind, text: Named, text_pair: Named, label: Named, flags: str, needs_label: bool
) -> Columns:
    task, labels = KINDS[kind], resolve(table, label)
    usual_first, usual_second = READERS[kind].input_columns(table)
    first, second = resolve(table, text) or usual_first, resolve(table, text_pair) or usual_second
    if not second and len(task.slots) > 1:
        raise _unsettled(table, task.slots[1], [], f"{flags}text_pair", taken=first + labels)
    if both := [column for column in labels if column in first + second]:
        raise MVPError(f"The column {both[0]!r} cannot be both text and label. Change {flags}label.")
    if not first and (empty := [name for name in roles.named(table, ["text"]) if not table.values(name)]):
        raise MVPError(f"{table.source}: the column {empty[0]!r} is empty. Fill it, or name another with {flags}text.")
    if not labels:
        labels = READERS[kind].target_columns(table, first + second, has_text=bool(first))
        if len(labels) > 1 or (needs_label and not labels):
            texts = first + second or READERS[kind].text_columns(table, [])[:1]
            raise _no_label(table, labels, texts, f"{flags}label", kind == DEFAULT_KIND)
        labels = [column for column in labels if needs_label or table.values(column)]
    if not first:
        found = READERS[kind].text_columns(table, second + labels)
        max_texts = 1 if second or task.slots else 2
        if len(found) == max_texts == 2 and (parts := roles.title_first(*found)):
            return Columns(Inputs.of(parts, None, kind), labels)
        if not 1 <= len(found) <= max_texts or (len(found) == 2 and not roles.is_pair(table, *found)):
            pair = "" if task.slots else f" (and {flags}text_pair for a pair)"
            raise _unsettled(table, "text", found, f"{flags}text{pair}", taken=second + labels)
        first, second = found[:1], second or found[1:]
        if not task.slots and (unread := roles.unread_texts(table, first + second + labels)):
            cure = "" if second else f" To read a second text, pass {flags}text_pair."
            log.warning("%s: not read as text: %s.%s", table.source, listed(unread), cure)
    return Columns(Inputs.of(first, second, kind), labels)


def task_inputs(
    table: Table,
    trained: Inputs,
    text: Named = None,
    text_pair: Named = None,
    labels: Sequence[str] = (),
    task: str = "",
) -> Inputs:
    """This table's columns for a task that was trained on `trained`, which may have had other names.

    `labels` are names of columns that are not the text, and `task` is the task's name, for the log.
    """
    slots = len(trained.fields)
    cure = "--text" if slots == 1 else "--text and --text_pair"
    if not (text or text_pair) and (own := own_inputs(table, trained)):
        inputs = replace(own, fields=trained.reader.completed_fields(table, own.fields))
    elif trained.task.slots:
        inputs = _chosen(table, trained.kind, text, text_pair, None, "--", needs_label=False).inputs
    elif text or text_pair:
        inputs = Inputs.of(resolve(table, text), resolve(table, text_pair), trained.kind)
        if not text or len(inputs.fields) != slots:
            raise MVPError(f"This task reads {'a pair of texts' if slots == 2 else 'one text'}. Pass just {cure}.")
    else:
        taken = [matching(table, name) or "" for name in labels if not _POSITION.fullmatch(name)]
        found = trained.reader.text_columns(table, taken) if len(table.columns) > 1 else table.columns
        found = found if len(found) == slots else roles.prose_columns(table, taken)
        fields = [[column] for column in found]
        if slots == 1 and len(found) == 2 and len(trained.columns) == 1 and (parts := roles.title_first(*found)):
            fields = [parts]
        missing = [name for name in trained.columns if not matching(table, name)]
        # With one of the trained columns in the file, the order of the others would be a guess.
        if len(fields) != slots or (0 < len(missing) < len(trained.columns) and not _is_positional(trained)):
            advice = (
                f"Name the text with {cure}." if len(table.columns) >= slots else "This task reads a pair of texts."
            )
            raise _missing(table, (missing or trained.columns)[0], advice)
        inputs = replace(trained, fields=fields)
    log.info("%s: %s%s.", table.source, f"'{task}' reads " if task else "", _described(inputs))
    return inputs


def own_inputs(table: Table, trained: Inputs) -> Inputs | None:
    """The trained columns, or `text` and `text_pair`, if the table has them."""
    for spelling in trained.spellings():
        inputs = replace(trained, fields=[[matching(table, name) or "" for name in slot] for slot in spelling.fields])
        # In files with no header, columns move when the labels are left out.
        known = roles.prose_columns(table) if _is_positional(spelling) else table.columns
        if all(column in known for column in inputs.columns):
            return inputs
    return None


def trained_targets(
    table: Table, kind: Kind, trained: str, labels: Sequence[str], inputs: Inputs, label: Named = None
) -> list[str]:
    """This table's target columns for a pack with these `labels`, whose targets were in the column `trained`."""
    task = KINDS[kind]
    if found := resolve(table, label):
        if len(found) > 1 and not task.multi_label:
            raise MVPError("A pack is scored on one label column. Name one with --label.")
    elif task.multi_label and (trained in labels or all(matching(table, name) for name in labels)):
        found = resolve(table, labels)  # A column for each label, of which none may be missing.
    else:
        # A column of classes shows by its contents, which are surer than its position.
        own = None if task.single_label and _POSITION.fullmatch(trained) else matching(table, trained)
        found = [own] if own else READERS[kind].target_columns(table, inputs.columns, has_text=True)
        names = set(map(folded, labels))
        found = [column for column in found if set(map(folded, table.values(column))) <= names] or found
        if len(found) != 1:
            raise _no_label(table, found, inputs.columns, "--label")
    log.info("%s: label %s.", table.source, listed(found))
    return found


def _is_positional(inputs: Inputs) -> bool:
    return all(map(_POSITION.fullmatch, inputs.columns))


def matching(table: Table, name: str) -> str | None:
    """The column with this name, or else the only one whose name differs from it just by case or separators."""
    if name in table.columns:
        return name
    alike = [column for column in table.columns if loose_name(column) == loose_name(name)]
    return alike[0] if len(alike) == 1 else None


def resolve(table: Table, named: Named) -> list[str]:
    """The names of the columns that a flag gives by name or by number."""
    columns = []
    for item in [] if named is None else [named] if isinstance(named, str | int) else named:
        if column := matching(table, name := str(item)):
            columns.append(column)
        elif name.isdecimal() and 1 <= int(name) <= len(table.columns):
            columns.append(table.columns[int(name) - 1])
        else:
            raise _missing(table, name, f"Give a name, or a number from 1 to {len(table.columns)}.")
    return list(dict.fromkeys(columns))


def _described(inputs: Inputs) -> str:
    slots = zip(SLOTS, inputs.fields, strict=False)
    return "; ".join(f"{slot} {' + '.join(map(repr, columns))}" for slot, columns in slots)


def _missing(table: Table, name: str, cure: str) -> MVPError:
    return MVPError(f"{table.source} has no column {name!r}. Its columns are {listed(table.columns)}. {cure}")


def _no_label(table: Table, found: list[str], texts: list[str], flag: str, may_generate: bool = False) -> MVPError:
    if len(table.columns) > 1:
        error = _unsettled(table, "label", found, flag, texts)
        if may_generate and not found and len(roles.prose_columns(table)) > 1:
            return MVPError(f"{error} To learn to write one text from the other, pass {table.flags}task generation.")
        return error
    return MVPError(
        f"{table.source} has one column, and so no labels. Add a column of them, or if each line holds its label, "
        "put a tab between that and the text."
    )


def _unsettled(table: Table, role: str, found: list[str], flags: str, taken: list[str]) -> MVPError:
    cause = f"the {role} could be any of {listed(found)}" if found else f"no column looks like the {role}"
    firsts = [value for name in table.columns if name not in taken for value in table.values(name)[:1]]
    is_spare = found or any(role == "label" or not value.startswith(("{", "[{")) for value in firsts)
    cure = f"Choose with {flags}, by name or by number from 1." if is_spare else "Add one."
    return MVPError(f"{table.source}: {cause}. Its columns are {listed(table.columns)}. {cure}")
