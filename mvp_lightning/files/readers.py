"""How each kind of task is read from a table: which columns it takes, and what their cells mean."""

import math
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar, Literal

from mvp_lightning.errors import MVPError
from mvp_lightning.files import roles
from mvp_lightning.files.cells import NO_LABEL, NUMBER, cell_text, folded, undefused
from mvp_lightning.files.table import FaultyRow, Table
from mvp_lightning.files.tagged import (
    Span,
    Words,
    are_spans,
    as_bio,
    counts_utf16,
    located,
    span_of,
    taggable,
    tagged,
    word_spans,
)
from mvp_lightning.files.texts import PROBED_ROWS, exact, joined, passage, plain, tidy, unpacked
from mvp_lightning.kinds import OUTSIDE, Texts

Name = Callable[[Any], str]
"""From a label as written, or its number, to its name."""
Note = Callable[[str], None]
MAX_CHOICES = 64
MAX_GRADES = 20
"""Fractions with more distinct values than this are measurements, not classes."""
_YES, _NO = ("1", "1.0", "true", "yes", "x"), ("0", "0.0", "false", "no", "", "none", "nan")
_SEPARATOR = re.compile(r"[,;|]")
_BARE_TAGS = {"B", "I", "E", "S", "L", "U"}
UNTYPED_ENTITY = "ENTITY"
"""The type of the entities in a file whose tags are a bare B, I and O."""
_TEXT_NAMES = ("tokens", "words", "text")
_CHOICES = re.compile(r"choices|options|endings|candidates|candidate_answers")
_ONE_CHOICE = re.compile(r"(choice|option|ending)[ _-]?(\d+|[a-z])")


class Reader:
    """The reader of one kind of task. The defaults suit a kind that reads one text or a pair.

    The class finds the kind's columns. An instance cleans the cells of one table's target column.
    """

    slot_readers: ClassVar[Sequence[Callable[[list[Any]], Texts]]] = ()
    """For each of the kind's `slots`, the function that turns its cells into texts."""
    row_description: ClassVar[str | None] = None
    """What `slot_cells` takes, for messages, if not a string for each input."""
    target_names: ClassVar[Sequence[str]] = ()
    """Usual names of the targets' column, after `roles.LABEL_NAMES`."""
    has_missing_marks: ClassVar[bool] = False
    """Whether a cell such as `NA` means that the row has no label."""

    def __init__(self, table: Table, sample: Iterable[tuple[Texts, Any]], known: Sequence[str]) -> None:
        """`sample` holds some rows' texts and target cells, and `known` the labels if they are given."""

    def cleaned(self, texts: Texts, cell: Any, note: Note) -> Any:
        """The cell as `read_target` takes it. `note` is told of each thing that had to be mended."""
        return cell

    @staticmethod
    def slot_cells(parts: list[Any]) -> list[list[Any]] | None:
        """Each input's cells, from a row that does not name its fields. `None` if the row has the wrong form."""
        return [[part] for part in parts] if all(isinstance(part, str) for part in parts) else None

    @staticmethod
    def read_target(texts: Texts, cell: Any, name: Name) -> tuple[Texts, Any]:
        """A row's texts, and its target or `None`, from a cell that is not blank. It also accepts what it returns."""
        raise NotImplementedError

    @staticmethod
    def new_label(label: Any) -> str:
        """The name of a label in a file, where no list of names is given."""
        return cell_text(label)

    @staticmethod
    def label_order(name: str) -> Any:
        """The key that labels are sorted by, where no list of names gives their order."""
        return name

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
        """The columns whose contents could be texts, for a table in which `input_columns` finds none."""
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


class ClassificationReader(Reader):
    has_missing_marks = True

    def cleaned(self, texts: Texts, cell: Any, note: Note) -> Any:
        """Take the class out of the list that labelling tools put it in, or out of spaCy's marks."""
        labels = unpacked(cell)
        if roles.is_marks(labels):
            labels = [label for label, mark in labels.items() if mark]
        if not isinstance(labels, list):
            return cell
        return labels if len(labels) > 1 else next(iter(labels), None)

    @classmethod
    def target_columns(cls, table: Table, taken: list[str], has_text: bool) -> list[str]:
        columns = super().target_columns(table, taken, has_text)
        rivals = roles.rival_labels(table, columns[0], taken, has_text) if len(columns) == 1 else []
        return columns + rivals

    @staticmethod
    def read_target(texts: Texts, cell: Any, name: Name) -> tuple[Texts, str]:
        if isinstance(cell, list | dict):
            raise MVPError(f"{cell!r:.60} is not one label. Give each row one.")
        return texts, name(cell)

    @staticmethod
    def label_order(name: str) -> tuple[float, str]:
        """Sort numbers by their value, and after them words, whatever their case."""
        key = folded(name)
        return (int(key), "") if key.removeprefix("-").isdecimal() and len(key) < 20 else (math.inf, key)


class RegressionReader(Reader):
    has_missing_marks = True
    target_names = ("score", "value", "rating", "similarity")

    @staticmethod
    def read_target(texts: Texts, cell: Any, name: Name) -> tuple[Texts, float]:
        text = unicodedata.normalize("NFKC", str(cell)).strip()
        if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text):
            raise MVPError(f"The comma in {text!r} may mark thousands or decimals. Write a point, or no comma.")
        with suppress(ValueError):
            if abs(value := float(text.replace(",", "."))) < 1e30:
                return texts, value
        raise MVPError(f"The value {cell!r:.60} is not a number.")

    @classmethod
    def holds_targets(cls, table: Table, column: str) -> bool:
        profile = roles.profiles(table).get(column)
        max_classes = min(MAX_GRADES, len(table.values(column)) / 2)
        return profile is not None and profile.is_fractions and profile.distinct > max_classes


class MultiLabelReader(Reader):
    has_missing_marks = True
    target_names = ("tags", "categories", "topics")

    @staticmethod
    def read_target(texts: Texts, cell: Any, name: Name) -> tuple[Texts, list[str]]:
        """Read a list of labels, names with separators between them, or a mark under each label's name."""
        if isinstance(cell := unpacked(cell), Mapping):
            marks = {label: str(mark).strip().casefold() for label, mark in cell.items()}
            if odd := [label for label, mark in marks.items() if mark not in _YES + _NO]:
                raise MVPError(f"The column {odd[0]!r} must hold 0 or 1, not {cell[odd[0]]!r:.60}.")
            cell = [label for label, mark in marks.items() if mark in _YES]
        elif not isinstance(cell, list):
            cell = map(str.strip, _SEPARATOR.split(cell)) if isinstance(cell, str) else [cell]
        elif any(isinstance(label, list | dict) or (isinstance(label, float) and label % 1) for label in cell):
            raise MVPError(f"{cell!r:.60} is not a list of labels. Write their names, or a 0 or 1 for each.")
        return texts, list(dict.fromkeys(name(label) for label in cell if str(label).strip()))

    @classmethod
    def holds_targets(cls, table: Table, column: str) -> bool:
        """Whether a column holds vectors or joined names, or lists or marks that do not give each row one label."""
        if roles.vector_width(table, column):
            return True
        cells = (unpacked(row[column]) for _, row in table)
        if dict in table.types[column]:
            marks = (cell for cell in cells if isinstance(cell, dict) and cell)
            return not all(roles.is_marks(cell) and sum(map(bool, cell.values())) == 1 for cell in marks)
        if roles.is_lists(table, column):
            return any(isinstance(cell, list) and len(cell) > 1 for cell in cells)
        return joined_labels(table, column) == "surely"


def joined_labels(table: Table, column: str) -> Literal["surely", "perhaps", "no"]:
    """Whether a column's commas, semicolons or bars stand between labels, and are not part of classes' names.

    Joined labels recur in other combinations, so that there are fewer of them than different cells.
    """
    values = [folded(value) for value in table.values(column) if value not in NO_LABEL]
    parts = {value: set(filter(None, map(str.strip, _SEPARATOR.split(value)))) for value in values}
    uses = Counter(part for own in parts.values() for part in own)
    mixed = {value for value, own in parts.items() if len(own) > 1 and all(uses[part] > 1 for part in own)}
    if not mixed or all(map(NUMBER.fullmatch, values)) or len(uses) > max(len(values) / 2, 5):
        return "no"
    is_common = sum(value in mixed for value in values) >= 0.02 * len(values)
    return "surely" if is_common and len(uses) < len(parts) else "perhaps"


class _SpanReader(Reader):
    """The base of the kinds whose targets may be character spans in a row's last text."""

    def __init__(self, table: Table, sample: Iterable[tuple[Texts, Any]], known: Sequence[str]) -> None:
        is_doccano = "Comments" in table.columns
        rows = ((texts[-1], cell) for texts, cell in sample if are_spans(cell))
        self.is_utf16 = counts_utf16(rows, by_default=is_doccano)

    def spans(self, texts: Texts, entities: list[Any], note: Note) -> list[Span]:
        return located(texts[-1], entities, self.is_utf16, note)


def _words(cells: list[Any]) -> Texts:
    words = cells[0].words if isinstance(cells[0], Words) else plain(cells[0])
    return (Words.of(list(map(exact, words))),) if isinstance(words, list) else passage(cells)


def _tags(cell: Any) -> list[Any]:
    items = unpacked(cell)
    return items if isinstance(items, list) else str(cell).split()


class TaggingReader(_SpanReader):
    slot_readers = (_words,)
    target_names = ("ner_tags", "tags", "entities", "spans")

    def __init__(self, table: Table, sample: Iterable[tuple[Texts, Any]], known: Sequence[str]) -> None:
        super().__init__(table, rows := list(sample), known)
        tags = {str(tag) for _, cell in rows if cell for tag in _tags(cell)}
        self.is_untyped = {OUTSIDE} <= tags <= {OUTSIDE, "", *_BARE_TAGS} and "B" in tags and "B" not in known

    def cleaned(self, texts: Texts, cell: Any, note: Note) -> Any:
        tags = _tags(cell)
        if are_spans(tags):
            return taggable(texts[0], self.spans(texts, tags, note), note)
        return [f"{tag}-{UNTYPED_ENTITY}" if tag in _BARE_TAGS else tag for tag in tags] if self.is_untyped else tags

    @staticmethod
    def slot_cells(parts: list[Any]) -> list[list[Any]] | None:
        """Accept a text, or a list of its words."""
        if len(parts) == 1 and isinstance(parts[0], str | list):
            return [parts]
        return [[parts]] if all(isinstance(part, str) for part in parts) else None

    @staticmethod
    def read_target(texts: Texts, cell: Any, name: Name) -> tuple[Texts, list[str]]:
        """Read a tag for each word, or the entities' character spans."""
        text, tags = texts[0], _tags(cell)
        if are_spans(tags):
            text, tags = tagged(text, sorted(set(map(span_of, tags))))
        elif not isinstance(text, Words) and len(tags) == len(text.split()):
            text = Words.of(text.split())
        if len(tags) != (words := len(word_spans(text))):
            raise FaultyRow(f"There are {words} words but {len(tags)} tags.")
        if "" in tags:
            raise FaultyRow("A word has no tag.")
        return (text,), [name(as_bio(tag.strip()) if isinstance(tag, str) else tag) for tag in tags]

    @staticmethod
    def new_label(label: Any) -> str:
        if not isinstance(label, str):
            raise MVPError(
                "The tags are numbers. Write their names, or give them in order to `fit` with --data.labels."
            )
        return label

    @staticmethod
    def label_order(name: str) -> tuple[bool, str]:
        return name != OUTSIDE, name

    @classmethod
    def recognises(cls, table: Table, labels: list[str]) -> bool:
        """Whether a table has tags. Other lists may stand beside them, but no column that could hold classes."""
        columns = labels or roles.label_columns(table)
        are_lists = all(roles.is_lists(table, column) for column in columns)
        return are_lists and any(cls.holds_targets(table, column) for column in columns)

    @classmethod
    def holds_targets(cls, table: Table, column: str) -> bool:
        """Whether a column holds lists of spans, or lists of tags beside a column of words."""
        cells = [cell for cell in roles.filled_cells(table, column) if isinstance(cell, list)]
        if any(isinstance(item, list | dict) for cell in cells for item in cell):
            return True
        words = cls.input_columns(table)[0] or cls.text_columns(table, [column])[:1]
        has_words = bool(words) and words != [column] and roles.is_lists(table, words[0])
        tags = {str(tag) for cell in cells for tag in cell}
        return bool(cells) and (has_words or tags == {"B", "I", "O"} or any(tag[:2] in ("B-", "I-") for tag in tags))

    @staticmethod
    def input_columns(table: Table) -> tuple[list[str], list[str]]:
        """Find the words or the text. Tokens that are objects, as Prodigy's are, give way to the text."""
        named = [*table.texts, *roles.named(table, _TEXT_NAMES)]
        return [name for name in named if not any(cell.startswith("[{") for cell in table.values(name))][:1], []

    @staticmethod
    def text_columns(table: Table, taken: list[str]) -> list[str]:
        return Reader.text_columns(table, taken) or roles.list_columns(table, taken)[:1]


def _are_marked_answers(cell: Any) -> bool:
    """Whether a cell lists spans as a labelling tool marks them, and not answers as SQuAD quotes them."""
    return are_spans(cell) and all(not isinstance(item, Mapping) or item.keys() & {"label", "labels"} for item in cell)


class AnswerReader(_SpanReader):
    slot_readers = (joined, passage)
    target_names = ("answers", "answer", "answer_text")

    def cleaned(self, texts: Texts, cell: Any, note: Note) -> Any:
        if not _are_marked_answers(items := unpacked(cell)):
            return cell
        spans = self.spans(texts, items, note)
        return [{"text": texts[1][start:end], "answer_start": start} for start, end, _ in spans]

    @staticmethod
    def read_target(texts: Texts, cell: Any, name: Name) -> tuple[Texts, list[dict[str, Any]] | None]:
        """Read an answer's text, a list of answers, or SQuAD's lists of texts and of starts."""
        if isinstance(cell := unpacked(cell), Mapping) and isinstance(written := unpacked(cell.get("text")), list):
            starts = iter(list(unpacked(cell.get("answer_start")) or []))
            cell = [{"text": text, "answer_start": next(starts, None)} for text in written]
        answers = []
        for item in cell if isinstance(cell, list) else [cell]:
            text, hint = (item.get("text"), item.get("answer_start")) if isinstance(item, Mapping) else (item, 0)
            if not (text := "" if text is None else str(text).strip()):
                continue
            if not (found := [match.start() for match in re.finditer(f"(?={re.escape(text)})", texts[1])]):
                raise FaultyRow(f"The answer {text!r:.60} is not in its context.")
            near = hint if isinstance(hint, int) else 0
            answers.append({"text": text, "answer_start": min((abs(start - near), start) for start in found)[1]})
        return texts, answers or None

    @classmethod
    def recognises(cls, table: Table, labels: list[str]) -> bool:
        """A table is not of this kind where the answers are classes, such as yes and no."""
        questions, contexts = cls.input_columns(table)
        answers = [name for name in labels if cls.holds_targets(table, name)] or roles.named(table, cls.target_names)
        if not (questions and contexts and answers and set(labels) <= set(answers)):
            return False
        pairs = [(row.get(answers[0]), cell_text(row.get(contexts[0]))) for row in table.sample[:PROBED_ROWS]]
        inside = [isinstance(unpacked(cell), list | dict) or cell_text(cell) in context for cell, context in pairs]
        return sum(inside) > 0.8 * len(inside)

    @classmethod
    def holds_targets(cls, table: Table, column: str) -> bool:
        """Whether a column holds marked spans that all have the same label, such as "Answer"."""
        cells = roles.filled_cells(table, column)
        with suppress(FaultyRow):
            return all(map(_are_marked_answers, cells)) and len({span_of(at)[2] for cell in cells for at in cell}) == 1
        return False

    @staticmethod
    def input_columns(table: Table) -> tuple[list[str], list[str]]:
        questions = roles.named(table, ("question", "query"))[:1]
        contexts = roles.named(table, ("context", "passage", "paragraph"))
        return questions, contexts or (roles.named(table, ["text"])[:1] if questions else [])


def _choices(cells: list[Any]) -> Texts:
    """Read a row's choices from a cell each, or from one cell that holds a list or a choice on each line."""
    listed = plain(cells[0]) if len(cells) == 1 else cells
    choices = list(map(tidy, listed if isinstance(listed, list) else filter(str.strip, tidy(cells[0]).split("\n"))))
    while choices and not choices[-1]:
        choices.pop()
    if len(choices) == 1 or len(choices) > MAX_CHOICES:
        raise MVPError(f"A row needs from 2 to {MAX_CHOICES} choices, not {len(choices)}.")
    return tuple(choices)


class ChoiceReader(Reader):
    slot_readers = (joined, _choices)
    row_description = "a text and a list of choices"
    target_names = ("answer", "correct", "correct_answer_idx", "gold")

    @staticmethod
    def slot_cells(parts: list[Any]) -> list[list[Any]] | None:
        return [parts[:1], parts[1:]] if len(parts) > 1 and isinstance(parts[0], str) else None

    @staticmethod
    def read_target(texts: Texts, cell: Any, name: Name) -> tuple[Texts, int]:
        choices, text = texts[1:], str(cell).strip()
        by_place = {str(index): index for index in range(len(choices))}
        letters = dict(zip(string.ascii_uppercase, range(len(choices)), strict=False))
        by_text = {text: at for at, choice in enumerate(choices) for text in (undefused(choice), choice)}
        if isinstance(cell, str) and text in by_text and by_text[text] != (by_place | letters).get(text, by_text[text]):
            raise MVPError(
                f"The label {text!r} is one choice's text and another's place. "
                "Write places as letters or as numbers, whichever no choice is."
            )
        for known, key in ((by_place, text.removesuffix(".0")), (by_text, text), (letters, text.upper())):
            if key in known:
                return texts, known[key]
        raise MVPError(
            f"The label {text!r:.60} names none of {len(choices)} choices. Give a number from 0, a letter or the text."
        )

    @classmethod
    def recognises(cls, table: Table, labels: list[str]) -> bool:
        choices, labels = _choice_columns(table), labels or roles.named(table, cls.target_names)
        return bool(choices) and any(_names_choices(table, column, choices) for column in labels)

    @staticmethod
    def input_columns(table: Table) -> tuple[list[str], list[str]]:
        return roles.named(table, ("startphrase", "question", "text", "prompt"))[:1], _choice_columns(table)

    @staticmethod
    def completed_fields(table: Table, fields: list[list[str]]) -> list[list[str]]:
        """A table may have more choices than were trained on."""
        return [fields[0], more] if set(fields[1]) < set(more := _choice_columns(table)) else fields


def _choice_columns(table: Table) -> list[str]:
    """The columns of choices, in the order of their numbers or letters, which is what a label counts in."""
    places = {column: match[2] for column in table.columns if (match := _ONE_CHOICE.fullmatch(folded(column)))}
    numbered = sorted(places, key=lambda column: (len(places[column]), places[column]))
    in_one = [name for name in table.columns if _CHOICES.fullmatch(folded(name)) and roles.is_lists(table, name)]
    return in_one[:1] or (numbered if len(numbered) > 1 else [])


def _names_choices(table: Table, column: str, choices: list[str]) -> bool:
    """Whether a column mostly holds numbers, letters or the choices themselves. Any other labels are classes."""
    fitting = [
        len(text) == 1 or NUMBER.fullmatch(text) or any(text in cell_text(row.get(name)) for name in choices)
        for row in table.sample[:PROBED_ROWS]
        if (text := cell_text(row.get(column)).strip())
    ]
    return sum(map(bool, fitting)) > len(fitting) / 2


class GenerationReader(Reader):
    def cleaned(self, texts: Texts, cell: Any, note: Note) -> Any:
        """Take the target out of the list that labelling tools put it in, which is empty until one is written."""
        if not isinstance(cell, list):
            return cell
        if len(cell) > 1:
            note("kept the first of several targets")
        return next(iter(cell), None)

    @staticmethod
    def read_target(texts: Texts, cell: Any, name: Name) -> tuple[Texts, str]:
        return texts, tidy(cell_text(cell) if isinstance(cell, float) else cell)

    @classmethod
    def recognises(cls, table: Table, labels: list[str]) -> bool:
        """Generation is never guessed, since two columns of text could as well be a pair without its labels."""
        return False

    @staticmethod
    def text_columns(table: Table, taken: list[str]) -> list[str]:
        return _named_sources(table, taken) or roles.prose_columns(table, taken)

    @classmethod
    def target_columns(cls, table: Table, taken: list[str], has_text: bool) -> list[str]:
        """Find the target by its name, or else as a text after the source. Of two languages, neither comes first."""
        named = [name for name in (*table.targets, *roles.named(table, roles.TARGET_NAMES)) if name not in taken]
        if not named and roles.named_labels(table, taken) and list in table.types[roles.named_labels(table, taken)[0]]:
            return roles.named_labels(table, taken)  # As doccano writes them.
        first = [] if table.texts else roles.prose_columns(table, taken)[:1]
        sources = [] if has_text else _named_sources(table, taken) or first
        return named[:1] or roles.prose_columns(table, [*taken, *sources]) or roles.named_labels(table, taken)


def _named_sources(table: Table, taken: list[str]) -> list[str]:
    """The columns named as sources, except one whose few values repeat, which only says where a row is from."""
    prose, profiles = roles.prose_columns(table, taken), roles.profiles(table)
    named = [name for name in roles.named(table, roles.SOURCE_NAMES) if name in profiles and name not in taken]
    return [name for name in named if name in prose or not profiles[name].repeats]


READERS: dict[str, type[Reader]] = {
    "classification": ClassificationReader,
    "regression": RegressionReader,
    "multi_label": MultiLabelReader,
    "tagging": TaggingReader,
    "qa": AnswerReader,
    "multiple_choice": ChoiceReader,
    "generation": GenerationReader,
}
