"""The deletion test of a classifier's evidence: `python -m benchmarks.evidence PACK FILE`.

It deletes the three words of each text that count most for the answer, and then three at random, and prints how far the
answer's score falls on average. FILE is a CSV file with the column `text`. Texts of under six words are left out.
"""

import random
import sys
from statistics import fmean
from typing import Any

import pandas as pd

from mvp_lightning import Predictor

DELETED = 3


def without(text: str, words: list[dict[str, Any]]) -> str:
    for word in sorted(words, key=lambda word: -word["start"]):
        text = text[: word["start"]] + text[word["end"] :]
    return " ".join(text.split())


def deletion_test(predictor: Predictor, texts: list[str]) -> str:
    explained = zip(texts, predictor.predict(texts, explain=True), strict=True)
    rows = [(text, row) for text, row in explained if len(row["evidence"]) >= 2 * DELETED]
    sample, falls = random.Random(0).sample, []
    for choose in (lambda words: words[:DELETED], lambda words: sample(words, DELETED)):
        after = predictor.predict([without(text, choose(row["evidence"])) for text, row in rows])
        pairs = zip((row for _, row in rows), after, strict=True)
        falls.append(fmean(old["scores"][old["label"]] - new["scores"][old["label"]] for old, new in pairs))
    weightiest, at_random = falls
    return f"{len(rows)} texts: {weightiest:.3f} against {at_random:.3f} at random, {weightiest / at_random:.1f} times"


if __name__ == "__main__":
    pack, file = sys.argv[1:]
    print(deletion_test(Predictor.load(pack), pd.read_csv(file, keep_default_na=False).text.tolist()))
