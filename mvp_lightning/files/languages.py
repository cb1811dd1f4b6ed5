"""Tells whether texts are in English. Their letters cannot, since Indonesian, for one, is plain ASCII."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

MIN_PROBABILITY = 0.5
"""Below this the language counts as unknown, as it is for most codes, names and texts of one or two words."""
MAX_CHARACTERS = 500
_NOT_OTHER = ("en", "zxx")
"""The codes of English, and of text that is in no language."""


def other_languages(texts: Sequence[str]) -> Counter[str]:
    """Count the texts that are clearly in a language other than English, by that language's ISO 639 code."""
    guesses = (_identifier().classify(text[:MAX_CHARACTERS].encode(errors="ignore")) for text in texts)
    return Counter(code for code, chance in guesses if code not in _NOT_OTHER and chance > MIN_PROBABILITY)


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
