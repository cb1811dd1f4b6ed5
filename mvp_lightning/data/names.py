"""Labels' names as texts, from which a head knows something of a class before it has seen a row."""

import re
from collections.abc import Sequence

from mvp_lightning.files.labels import spoken

PHRASES = ("The topic is {}.", "This text expresses {}.", "This text is about {}.")


def are_words(labels: Sequence[str]) -> bool:
    """Numbers and single letters say nothing of a class."""
    return all(sum(map(str.isalpha, label)) > 1 or not label.isascii() for label in labels)


def differ_in_words(labels: Sequence[str]) -> bool:
    """`LABEL_0` and `LABEL_1` do not, nor `class a` and `class b`."""
    return len({re.sub(r"\d|\b[a-z]\b", "", spoken(label).lower()) for label in labels}) > 1


def phrases(labels: Sequence[str]) -> list[dict[str, str]]:
    return [{"text": phrase.format(spoken(label)), "label": label} for label in labels for phrase in PHRASES]
