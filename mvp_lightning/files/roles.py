"""What each column could be: as its format or its name says, and only then by its contents."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import fmean, mode
from typing import Any

from mvp_lightning.files.cells import NUMBER, SPLIT_NAME, folded, marks_of
from mvp_lightning.files.table import Table
from mvp_lightning.files.texts import unpacked

LABEL_NAMES = ("label", "labels", "class", "target")
PAIR_NAMES = ("text_pair", "text2", "text_2", "text_b", "hypothesis")
SOURCE_NAMES = ("instruction", "prompt", "text", "source", "src", "input", "dialogue", "document", "article")
TARGET_NAMES = ("target", "tgt", "summary", "translation", "output", "completion", "response", "reference")
"""These two are for generation."""
NEARLY_EMPTY = 0.2
MOST_LONG_NAMES = 20
PROBED_ROWS = 200
"""Of the sample, where cells have to be parsed or searched."""
_COMMENT_NAME = re.compile(r"(.*[ _])?(comment|note|remark|reason|rationale|explanation|justification)s?([ _].*)?")
_INPUT_NAME = re.compile(r"(text|sentence|question|query|premise|hypothesis|context|passage|prompt|claim)[ _]?\w?")
_LABEL_LIKE_NAME = re.compile(r"(.*[ _])?(label|class|category|sentiment|intent|topic|emotion|rating|score)s?")
_BOOKKEEPING_NAME = re.compile(
    r"(.*[ _])?(split|k?fold|partition|annotator|confidence)([ _]id)?|(annotation_)?id|lead_time|was_cancelled|_.*"
)
_DATE = re.compile(r"\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4}|\d+:\d\d")
_CODE = re.compile(r"[!-~]*[\d@/][!-~]*")
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u9fff]{1,2}|\S+")  # Thai, Japanese and Chinese have no spaces.


@dataclass(frozen=True)
class Profile:
    column: str
    share: float
    """Of the rows in which it is filled."""
    distinct: int
    words: float
    is_prose: bool
    """Not numbers, dates, ids or addresses."""
    is_names: bool
    is_splits: bool
    is_fractions: bool
    repeats: bool

    @classmethod
    def of(cls, table: Table, column: str) -> "Profile":
        values = [value[:200] for value in table.values(column)]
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
    """Of the columns that hold plain values."""
    plain = [name for name in table.columns if not table.types[name] & {list, dict, bytes} and table.values(name)]
    return {name: Profile.of(table, name) for name in plain if not is_lists(table, name)}


def text_columns(table: Table, taken: Collection[str] = ()) -> list[str]:
    """`text` and its pair. Failing that, sentences, or else short phrases that vary, or else the wordiest column."""
    free = {name: profile for name, profile in profiles(table).items() if name not in taken}
    if by_name := [name for name in named(table, ["text"]) if name in free]:
        return by_name[:1] + [name for name in named(table, PAIR_NAMES) if name in free][:1]
    return prose_columns(table, taken)


def prose_columns(table: Table, taken: Collection[str] = ()) -> list[str]:
    """Those that could be texts by their contents alone."""
    least = NEARLY_EMPTY * max((profile.share for profile in profiles(table).values()), default=0)
    prose = [one for one in profiles(table).values() if one.is_prose and one.share > least and one.column not in taken]
    prose = [one for one in prose if not (_has_long_names(table, one) and one.distinct <= MOST_LONG_NAMES)]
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
    """A comment, or a column with many gaps, may be the text or its pair or neither."""
    shares = sorted(map(table.share, (first, second)))
    is_sure = shares[0] > 0.8 * shares[1] and not any(_COMMENT_NAME.fullmatch(folded(name)) for name in (first, second))
    return is_sure or folded(second) in PAIR_NAMES


def unread_texts(table: Table, taken: Collection[str]) -> list[str]:
    free = [profile for name, profile in profiles(table).items() if name not in taken and profile.share > NEARLY_EMPTY]
    return [one.column for one in free if one.is_prose and one.words >= 3 and one.distinct > 1]


def _has_long_names(table: Table, profile: Profile) -> bool:
    """Classes can have names as long as sentences, but there are far fewer of them than of texts."""
    most = max((other.distinct for other in profiles(table).values() if other.is_prose and other.words >= 2), default=0)
    return profile.repeats and 3 * profile.distinct <= most and not _INPUT_NAME.fullmatch(folded(profile.column))


def named_labels(table: Table, taken: Collection[str] = ()) -> list[str]:
    """Those that the format declares, or else the one called `label`, or else those with another of `LABEL_NAMES`."""
    tiers = (table.labels, named(table, LABEL_NAMES[:1]), named(table, LABEL_NAMES[1:2]), named(table, LABEL_NAMES[2:]))
    return next(filter(None, ([name for name in names if name not in taken] for names in tiers)), [])


def label_columns(table: Table, taken: Collection[str] = (), has_text: bool = False) -> list[str]:
    """All that could hold targets, however sparse: values that repeat, fractions, and lists.

    `has_text` says whether the text is among those `taken`.
    """
    texts = [] if has_text else text_columns(table, taken)
    words = [] if has_text or texts else table.texts or list_columns(table, taken)[:1]

    def could_be(name: str) -> bool:
        if dict in table.types[name]:  # A mark for each label, as spaCy writes them.
            cells = filled_cells(table, name)
            return all(
                isinstance(cell, dict) and all(mark in (0, 1) for mark in cell.values()) for cell in cells
            ) and any(cells)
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


def is_lists(table: Table, column: str) -> bool:
    """In JSON, a row's only label is often not put in a list."""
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
