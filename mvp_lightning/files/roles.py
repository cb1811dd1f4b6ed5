"""Finds which columns could be texts, labels or splits: by their format or name, and then by their contents."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import fmean, mode
from typing import Any

from mvp_lightning.files.cells import NO_LABEL, NUMBER, SPLIT_NAME, folded, marks_of
from mvp_lightning.files.table import Table
from mvp_lightning.files.texts import PROBED_ROWS, unpacked

LABEL_NAMES = ("label", "labels", "class", "target")
PAIR_NAMES = ("text_pair", "text2", "text_2", "text_b", "hypothesis")
SOURCE_NAMES = ("instruction", "prompt", "text", "source", "src", "input", "dialogue", "document", "article")
TARGET_NAMES = ("target", "tgt", "summary", "translation", "output", "completion", "response", "reference")
"""The usual names of a generation task's columns."""
TRAIN, VALIDATION, TEST = "train", "validation", "test"
NEARLY_EMPTY = 0.2
MAX_LONG_CLASS_NAMES = 20
_COMMENT_NAME = re.compile(r"(.*[ _])?(comment|note|remark|reason|rationale|explanation|justification)s?([ _].*)?")
_INPUT_NAME = re.compile(r"(text|sentence|question|query|premise|hypothesis|context|passage|prompt|claim)[ _]?\w?")
_TITLE_NAME = re.compile(r"(.*[ _])?(title|headline|heading|subject)")
_QUERY_NAME = re.compile(r"(.*[ _])?(query|claim|hypothesis|term|pair)")
_SPLIT_COLUMN_NAME = re.compile(r"(.*[ _])?(split|partition|subset|set)")
_LABEL_LIKE_NAME = re.compile(
    r"(.*[ _])?(label|class|category|sentiment|intent|topic|emotion|stance|polarity|rating|score)s?"
)
_BOOKKEEPING_NAME = re.compile(
    r"(.*[ _])?(split|k?fold|partition|annotator|confidence)([ _]id)?|(annotation_)?id|lead_time|was_cancelled|_.*"
)
_DATE = re.compile(r"\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4}|\d+:\d\d")
_CODE = re.compile(r"[!-~]*[\d@/][!-~]*")
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u9fff]{1,2}|\S+")  # Thai, Japanese and Chinese have no spaces.


@dataclass(frozen=True)
class Profile:
    """What a sample of a column's values looks like."""

    column: str
    share: float
    """The share of the rows in which it is filled."""
    distinct: int
    words: float
    is_prose: bool
    """Whether it holds words, and not numbers, dates, ids or addresses."""
    is_names: bool
    is_splits: bool
    is_fractions: bool
    repeats: bool

    @classmethod
    def of(cls, table: Table, column: str) -> "Profile":
        values = [value[:200] for value in table.values(column) if value not in NO_LABEL] or table.values(column)
        keys, filled = list(map(folded, values)), len(values)
        distinct, numbers = len(set(keys)), list(filter(NUMBER.fullmatch, keys))
        return cls(
            column,
            share=table.share(column),
            distinct=distinct,
            words=fmean(len(_WORD.findall(value)) for value in values),
            is_prose=fmean(map(_is_prose, values)) >= 0.5,
            is_names=fmean(value.istitle() and value.count(" ") < 2 for value in values) > 0.8,
            is_splits=all(map(SPLIT_NAME.fullmatch, keys)),
            # A few cells that are no numbers leave it so. They are then refused by line, not taken for classes.
            is_fractions=len(numbers) > 0.8 * filled and not all(key.lstrip("+-").isdecimal() for key in numbers),
            # In a handful of rows, one repeat is all that labels can show.
            repeats=fmean(bool(_DATE.match(key)) for key in keys) < 0.5
            and distinct <= max(filled / 2, min(filled - 1, 5)),
        )


def _is_prose(value: str) -> bool:
    letters, digits = sum(map(str.isalpha, value)), sum(map(str.isdigit, value))
    return letters > digits and not _CODE.fullmatch(value)


@lru_cache(maxsize=2)
def profiles(table: Table) -> dict[str, Profile]:
    """The profile of each column that holds plain values."""
    plain = [name for name in table.columns if not table.types[name] & {list, dict, bytes} and table.values(name)]
    return {name: Profile.of(table, name) for name in plain if not is_lists(table, name)}


def text_columns(table: Table, taken: Collection[str] = ()) -> list[str]:
    """The column called `text` and its pair, or else those that hold prose."""
    free = {name: profile for name, profile in profiles(table).items() if name not in taken}
    if by_name := [name for name in named(table, ["text"]) if name in free]:
        return by_name[:1] + [name for name in named(table, PAIR_NAMES) if name in free][:1]
    return prose_columns(table, taken)


def prose_columns(table: Table, taken: Collection[str] = ()) -> list[str]:
    """The columns of sentences, or else those of short phrases that vary, or else the wordiest one."""
    min_share = NEARLY_EMPTY * max((profile.share for profile in profiles(table).values()), default=0)
    free = [one for one in profiles(table).values() if one.column not in taken]
    prose = [one for one in free if one.is_prose and one.share > min_share]
    prose = [one for one in prose if not (_has_long_names(table, one) and one.distinct <= MAX_LONG_CLASS_NAMES)]
    varied = [profile for profile in prose if not profile.repeats]
    sentences = [
        profile
        for profile in prose
        if (profile.words >= 4 and profile.distinct > 1) or (profile in varied and profile.words >= 2)
        if not profile.is_names
    ]
    wordiest = sorted(prose, key=lambda profile: (profile.words, profile.distinct))[-1:]
    if len(prose) == 1 and prose[0].words < 2:
        wordiest = []  # A few words that repeat are the labels of a table that has lost its text.
    return [profile.column for profile in sentences or varied or wordiest]


def is_pair(table: Table, first: str, second: str) -> bool:
    """Whether two columns of prose are surely a pair. A comment, or a column with many gaps, may not be."""
    shares = sorted(map(table.share, (first, second)))
    is_sure = shares[0] > 0.8 * shares[1] and not any(_COMMENT_NAME.fullmatch(folded(name)) for name in (first, second))
    return is_sure or folded(second) in PAIR_NAMES


def title_first(first: str, second: str) -> list[str]:
    """The two columns, with the title first, if they are the title and the body of one text. Otherwise none."""
    titles = [name for name in (first, second) if _TITLE_NAME.fullmatch(folded(name))]
    bodies = [name for name in (first, second) if name not in titles and not _QUERY_NAME.fullmatch(folded(name))]
    return titles + bodies if len(titles) == len(bodies) == 1 else []


def split_column(table: Table, taken: Collection[str]) -> str | None:
    """The column that says which rows are for training and which for scoring, if there is one."""
    for name, profile in profiles(table).items():
        if name not in taken and (profile.is_splits or _SPLIT_COLUMN_NAME.fullmatch(folded(name))):
            values = set(table.values(name))
            if any("train" in folded(value) for value in values) and set(map(split_of, values)) - {TRAIN}:
                return name
    return None


@lru_cache(maxsize=100)
def split_of(value: str) -> str:
    """The split that a cell of such a column names. A row that is not set aside is for training."""
    match = SPLIT_NAME.search(folded(value))
    if not match or match[0].startswith(("train", "unsup")):
        return TRAIN
    return TEST if match[0].startswith("test") else VALIDATION


def rival_labels(table: Table, column: str, taken: Collection[str], has_text: bool) -> list[str]:
    """Other columns that could be the label, if `column` is called `target`. In stance data, that is the topic."""
    if folded(column) != "target":
        return []
    is_words = column in profiles(table) and profiles(table)[column].is_prose
    others = [name for name in label_columns(table, taken, has_text) if name != column]
    return [name for name in others if is_words or _LABEL_LIKE_NAME.fullmatch(folded(name))]


def unread_texts(table: Table, taken: Collection[str]) -> list[str]:
    """The columns of prose that are not among those `taken`."""
    free = [profile for name, profile in profiles(table).items() if name not in taken and profile.share > NEARLY_EMPTY]
    return [one.column for one in free if one.is_prose and one.words >= 3 and one.distinct > 1]


def _has_long_names(table: Table, profile: Profile) -> bool:
    """Whether a column of sentences holds classes, which are far fewer than the texts."""
    texts = max((one.distinct for one in profiles(table).values() if one.is_prose and one.words >= 2), default=0)
    return profile.repeats and 3 * profile.distinct <= texts and not _INPUT_NAME.fullmatch(folded(profile.column))


def named_labels(table: Table, taken: Collection[str] = ()) -> list[str]:
    """The label columns that the format declares, or else `label`, or else those with another of `LABEL_NAMES`."""
    tiers = (table.labels, named(table, LABEL_NAMES[:1]), named(table, LABEL_NAMES[1:2]), named(table, LABEL_NAMES[2:]))
    return next(filter(None, ([name for name in names if name not in taken] for names in tiers)), [])


def label_columns(table: Table, taken: Collection[str] = (), has_text: bool = False) -> list[str]:
    """The columns that could hold targets, however sparse: values that repeat, fractions, and lists.

    `has_text` says whether the text is among those `taken`.
    """
    texts = [] if has_text else text_columns(table, taken)
    words = [] if has_text or texts else table.texts or list_columns(table, taken)[:1]

    def could_be(name: str) -> bool:
        if dict in table.types[name]:
            cells = filled_cells(table, name)
            return all(map(is_marks, cells)) and any(cells)
        if not (profile := profiles(table).get(name)):
            return (
                is_lists(table, name) and any(filled_cells(table, name)) and not _COMMENT_NAME.fullmatch(folded(name))
            )
        if name in texts:
            return len(texts) > 1 and _has_long_names(table, profile)
        is_named = bool(_LABEL_LIKE_NAME.fullmatch(folded(name)))
        is_text = profile.words >= 2 and any(names.fullmatch(folded(name)) for names in (_COMMENT_NAME, _INPUT_NAME))
        is_few = len(table) <= 5 and profile.words < 2 and profile.is_prose
        fits = (profile.repeats and not is_text) or profile.is_fractions or is_named or is_few
        return fits and not profile.is_splits

    free = [name for name in table.columns if name not in (*taken, *words)]
    found = [name for name in free if not _BOOKKEEPING_NAME.fullmatch(folded(name)) and could_be(name)]
    # One that never varies counts only if there is no better.
    return [name for name in found if len(set(table.values(name))) > 1 or is_lists(table, name)] or found


def named(table: Table, names: Sequence[str]) -> list[str]:
    """The columns that have these names, whatever their case, in the names' order."""
    return [column for name in names for column in table.columns if folded(column) == name]


def filled_cells(table: Table, column: str) -> list[Any]:
    return list(map(unpacked, table.values(column)[:PROBED_ROWS]))


def is_marks(cell: Any) -> bool:
    """Whether a cell marks each label with 0 or 1, as spaCy's `cats` do. Arrow fills in a missing mark with null."""
    return isinstance(cell, dict) and all(mark in (0, 1, None) for mark in cell.values())


def is_lists(table: Table, column: str) -> bool:
    """Whether a column holds lists. One real list is enough, since JSON often gives a row's only label bare."""
    if list in table.types[column]:
        return True
    values = table.values(column)[:PROBED_ROWS]
    lists = sum(bool(isinstance(unpacked(value), list) or marks_of(value)) for value in values)
    return lists > 0.9 * len(values)


def vector_width(table: Table, column: str) -> int:
    """The length of the column's vectors of 0 and 1, or 0 if it holds something else.

    A few faulty cells leave it so, and are then refused by line. Only `[0, 1]` may also be the numbers of two labels.
    """
    vectors = [marks_of(value) or [] for value in table.values(column)]
    width = mode([*map(len, vectors)] or [0])
    is_sure = any(len(marks) > len(set(marks)) for marks in vectors) or all(len(marks) == width for marks in vectors)
    return width if is_sure else 0


def list_columns(table: Table, taken: Collection[str] = ()) -> list[str]:
    return [column for column in table.columns if column not in taken and is_lists(table, column)]
