"""The half of a task kind that needs no model: its inputs, its targets, its columns in a table, and its outputs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from mvp_lightning.data.examples import Example
from mvp_lightning.data.template import Encoder
from mvp_lightning.data.texts import Texts
from mvp_lightning.files import roles
from mvp_lightning.files.cells import cell_text
from mvp_lightning.files.table import Table

Name = Callable[[Any], str]
"""From a label as written, or its number, to its name."""
Prediction = dict[str, Any]
Cell = tuple[str, type, Any]
"""An output column's name and type, and its value in one row."""
Bars = list[tuple[str, float]]
"""Scores from 0 to 1, each with its caption."""
Mark = tuple[int, int, str]
"""A start and an end in a row's last text, and a caption."""


class TaskFormat:
    """The defaults are for a kind that reads one text or a pair."""

    kind: ClassVar[str]
    has_labels: ClassVar[bool] = True
    """Whether targets come out of a fixed list of names. A row then has a list of them, unless `single_label`."""
    single_label: ClassVar[bool] = False
    """Whether a row has exactly one of them, so that rows can be stratified and scores calibrated."""
    multi_label: ClassVar[bool] = False
    """Whether each label is a yes or no of its own, which a file may give a column each."""
    has_scores: ClassVar[bool] = False
    """Whether a row gets a score for each label, so that answers can be held back to reach a precision."""
    pools_windows: ClassVar[bool] = False
    """Whether a long text can be read in windows, whose states the head takes the mean of."""
    generates: ClassVar[bool] = False
    """Whether the answer is a text, which takes a backbone with a decoder."""
    slots: ClassVar[Mapping[str, Callable[[list[Any]], Texts]]] = {}
    """In place of a text or a pair: each input's usual name, and how its cells are read."""
    list_slot: ClassVar[int | None] = None
    """Which of them may be a list."""
    row_description: ClassVar[str | None] = None
    """What `slot_cells` takes, for messages, if not a string for each input."""
    target_names: ClassVar[Sequence[str]] = ()
    """Usual names of the targets' column, after `roles.LABEL_NAMES`."""
    empty_prediction: ClassVar[Prediction]
    """A prediction's keys, with their values for a row that has no text."""
    title: ClassVar[str] = ""
    """The kind in words, for the server's page, where `kind` is not."""
    captions: ClassVar[Sequence[str]] = ()
    """What the page calls the inputs. Default: "Text", or a pair's own column names."""

    # Inputs

    @classmethod
    def required_slot(cls) -> str | None:
        """The second of `slots`, without which a row cannot be answered."""
        return list(cls.slots)[1] if len(cls.slots) > 1 else None

    @staticmethod
    def slot_cells(parts: list[Any]) -> list[list[Any]] | None:
        """Each input's cells, from a row that does not name its fields. `None` if the row has the wrong form."""
        return [[part] for part in parts] if all(isinstance(part, str) for part in parts) else None

    @staticmethod
    def has_text(texts: Texts) -> bool:
        """Whether there is anything to answer from."""
        return any(map(str.strip, texts))

    @staticmethod
    def examples(encoder: Encoder, rows: Sequence[Texts]) -> list[Example]:
        return [Example(*row) for row in encoder.in_windows(rows)]

    @staticmethod
    def characters_read(encoder: Encoder, example: Example, texts: Texts) -> list[int]:
        """How much of each text is in an example that was cut."""
        return encoder.characters_kept(texts)

    @staticmethod
    def shared_texts(texts: Sequence[str]) -> Sequence[str]:
        """Rows that have these in common are never divided between training and scoring."""
        return texts

    # Targets

    @staticmethod
    def read_target(texts: Texts, cell: Any, name: Name) -> tuple[Texts, Any]:
        """A row's texts, and its target or `None`, from a cell that is not blank. It also accepts what it returns."""
        raise NotImplementedError

    @staticmethod
    def with_target(encoder: Encoder, example: Example, target: Any) -> Example:
        return example._replace(target=target)

    @staticmethod
    def is_cut(example: Example) -> bool:
        """Of an example that has its target."""
        return example.cut

    @staticmethod
    def new_label(label: Any) -> str:
        """The name of a label in a file, where no list of names is given."""
        return cell_text(label)

    @staticmethod
    def label_order(name: str) -> Any:
        """The key that such names are sorted by."""
        return name

    # Tables

    @classmethod
    def recognises(cls, table: Table, labels: list[str]) -> bool:
        """Whether a table is of this kind. `labels` are the target columns, if a flag or their names say so."""
        columns = labels or roles.label_columns(table)
        return bool(columns) and all(cls.holds_targets(table, column) for column in columns)

    @classmethod
    def holds_targets(cls, table: Table, column: str) -> bool:
        """Whether a column's contents are the mark of this kind."""
        return False

    @staticmethod
    def input_columns(table: Table) -> tuple[list[str], list[str]]:
        """The columns of the first input and of the second, where their names say so."""
        return [], []

    @staticmethod
    def text_columns(table: Table, taken: list[str]) -> list[str]:
        """Failing that, those whose contents could be texts."""
        return roles.text_columns(table, taken)

    @staticmethod
    def completed_fields(table: Table, fields: list[list[str]]) -> list[list[str]]:
        """The columns to read from a table that has all the `fields` that were trained on."""
        return fields

    @classmethod
    def target_columns(cls, table: Table, taken: list[str], has_text: bool) -> list[str]:
        """The columns that could hold the targets. `has_text` says whether the text is among those `taken`."""
        named = roles.named_labels(table, taken)
        usual = [name for name in roles.named(table, cls.target_names) if name not in taken][:1]
        found = named or usual or roles.label_columns(table, taken, has_text)
        fitting = ([name for name in names if cls.holds_targets(table, name)] for names in (found, usual))
        return next(filter(None, fitting), found)

    # Outputs

    @staticmethod
    def output_cells(found: Prediction, labels: Sequence[str]) -> list[Cell]:
        """What a prediction, or the empty one, adds to a row of a table."""
        raise NotImplementedError

    @staticmethod
    def answered(found: Prediction) -> list[str]:
        """The labels that a prediction gives. This and the next are for a kind with `has_scores`."""
        raise NotImplementedError

    @staticmethod
    def answer_of(labels: list[str]) -> Prediction:
        """The part of a prediction that gives these labels."""
        raise NotImplementedError

    # The server's page

    @staticmethod
    def view(found: Prediction, texts: Texts) -> tuple[str, Bars]:
        """The answer in words, and its scores."""
        raise NotImplementedError

    @staticmethod
    def marks(found: Prediction) -> list[Mark]:
        """What the answer points at, in order."""
        return []

    @staticmethod
    def possible_answers(labels: Sequence[str]) -> list[str]:
        return list(labels)
