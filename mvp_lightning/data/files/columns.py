"""Which columns hold the text and the label: those that are named, and otherwise those that look the part."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass

from mvp_lightning.data.files.cells import folded
from mvp_lightning.data.files.roles import label_columns, profiles, text_columns
from mvp_lightning.data.files.table import Table, listed
from mvp_lightning.data.inputs import SLOTS, Inputs
from mvp_lightning.errors import MVPError

log = logging.getLogger(__name__)
Named = str | int | Sequence[str | int] | None
"""One column or several, each by its name or its number from 1."""
LABEL_NAMES = ("label", "labels", "class", "target")
_POSITION = re.compile(r"column \d+")


@dataclass(frozen=True)
class Columns:
    inputs: Inputs
    labels: list[str]

    @property
    def targets(self) -> list[list[str]]:
        """The label columns of each task. With several labels a row, they are one task's columns of 0 and 1."""
        is_one_task = self.inputs.kind == "multi_label" and self.labels
        return [self.labels] if is_one_task else [[column] for column in self.labels]


def choose_columns(
    table: Table,
    text: Named = None,
    text_pair: Named = None,
    label: Named = None,
    *,
    flags: str = "--data.",
    needs_label: bool = True,
) -> Columns:
    """Fill in whichever columns are not named. `flags` is how the caller's flags begin, for messages."""
    first, second, labels = (resolve(table, named) for named in (text, text_pair, label))
    if both := [column for column in labels if column in first + second]:
        raise MVPError(f"The column {both[0]!r} cannot be both text and label. Change {flags}label.")
    if not labels:
        labels = _label_candidates(table, first + second, has_text=bool(first))
        if len(labels) > 1 or (needs_label and not labels):
            raise unsettled(table, "label", labels, f"{flags}label")
    if not first:
        found = text_columns(profiles(table, second + labels))
        if (matching(table, SLOTS[0]) in found and len(found) > 2) or all(
            matching(table, slot) in found for slot in SLOTS
        ):
            found = [column for slot in SLOTS if (column := matching(table, slot)) and column in found]
        if not 1 <= len(found) <= (1 if second else 2):
            raise unsettled(table, "text", found, f"{flags}text (and {flags}text_pair for a pair)")
        first, second = found[:1], second or found[1:]
    columns = Columns(Inputs.of(first, second), labels)
    log.info("%s: %s; label %s.", table.source, _described(columns.inputs), listed(labels) or "not found")
    return columns


def trained_inputs(
    table: Table,
    trained: Inputs,
    text: Named = None,
    text_pair: Named = None,
    *,
    labels: Sequence[str] = (),
    task: str = "",
    flags: str = "--",
) -> Inputs:
    """This table's columns for a task that was trained on `trained`, which may have had other names.

    `labels` are names of columns that are not the text, and `task` is the task's name, for the log.
    """
    slots = len(trained.fields)
    cure = f"{flags}text" + f" and {flags}text_pair" * (slots - 1)
    if text or text_pair:
        inputs = Inputs.of(resolve(table, text), resolve(table, text_pair))
        if not text or len(inputs.fields) != slots:
            raise MVPError(f"This task reads {'a pair of texts' if slots == 2 else 'one text'}. Pass just {cure}.")
    elif own := own_inputs(table, trained):
        inputs = own
    else:
        taken = [matching(table, name) or "" for name in labels if not _POSITION.fullmatch(name)]
        found = text_columns(profiles(table, taken)) if len(table.columns) > 1 else table.columns
        missing = [name for name in trained.columns if not matching(table, name)]
        # With one of the trained columns in the file, the order of the others would be a guess.
        if len(found) != slots or (0 < len(missing) < len(trained.columns) and not _is_positional(trained)):
            raise _missing(table, (missing or trained.columns)[0], f"Name the text with {cure}.")
        inputs = Inputs([[column] for column in found])
    log.info("%s: %s%s.", table.source, f"'{task}' reads " * bool(task), _described(inputs))
    return inputs


def own_inputs(table: Table, trained: Inputs) -> Inputs | None:
    """The trained columns, or `text` and `text_pair`, if the table has them."""
    for spelling in trained.spellings():
        inputs = Inputs([[matching(table, name) or "" for name in slot] for slot in spelling.fields], trained.kind)
        # In files with no header, columns move when the labels are left out.
        known = text_columns(profiles(table)) if _is_positional(spelling) else table.columns
        if all(column in known for column in inputs.columns):
            return inputs
    return None


def trained_label(table: Table, trained: str, inputs: Inputs, label: Named = None, *, flags: str = "--") -> str:
    """This table's column for the labels that were in the column `trained`."""
    own = None if _POSITION.fullmatch(trained) else matching(table, trained)
    found = resolve(table, label) or ([own] if own else _label_candidates(table, inputs.columns, has_text=True))
    if len(found) != 1:
        raise unsettled(table, "label", found, f"{flags}label")
    log.info("%s: label %r.", table.source, found[0])
    return found[0]


def _label_candidates(table: Table, taken: list[str], has_text: bool) -> list[str]:
    candidates = profiles(table, taken)
    found = label_columns(candidates, [] if has_text else text_columns(candidates))
    by_name = [column for column in table.columns if folded(column) in LABEL_NAMES and column not in taken]
    # A name settles a tie, and finds labels too few or too varied to be seen repeating.
    filled = [profile.column for profile in candidates if profile.column in by_name]
    nested = [column for column in by_name if list in table.types[column]]
    if not found and not filled and not nested and len(table) <= 5:
        texts = [] if has_text else text_columns(candidates)
        return [profile.column for profile in candidates if profile.column not in texts and profile.words < 2]
    return [column for column in found if column in by_name] or filled or nested or found


def _is_positional(inputs: Inputs) -> bool:
    return all(map(_POSITION.fullmatch, inputs.columns))


def matching(table: Table, name: str) -> str | None:
    if name in table.columns:
        return name
    alike = [column for column in table.columns if _loose(column) == _loose(name)]
    return alike[0] if len(alike) == 1 else None


def _loose(name: str) -> str:
    return re.sub(r"[ _-]", "", folded(name))


def resolve(table: Table, named: Named) -> list[str]:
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


def unsettled(table: Table, role: str, found: list[str], flags: str) -> MVPError:
    cause = f"the {role} could be any of {listed(found)}" if found else f"no column looks like the {role}"
    return MVPError(
        f"{table.source}: {cause}. Its columns are {listed(table.columns)}. "
        f"Choose with {flags}, by name or by number from 1."
    )
