"""Scores in words, as `mvp fit` and `mvp evaluate` print them, and as a model card shows them."""

from collections.abc import Mapping, Sequence
from typing import Any

from tabulate import tabulate

from mvp_lightning.kinds import METRICS, NOT_METRICS

MAX_CLASSES_SHOWN, MAX_CLASSES_IN_MATRIX = 30, 10
_IN_WORDS = {
    "f1": "F1",
    "f1_macro": "F1, mean of the labels",
    "f1_micro": "F1 over all labels",
    "exact_match": "exact match",
    "mae": "mean absolute error",
    **{name: f"{name.title()} correlation" for name in ("matthews", "pearson", "spearman")},
}


def score_line(scores: Mapping[str, float], results: Mapping[str, Any]) -> str:
    """The scores in one line, with the intervals that `results` has."""
    intervals, figures = results.get("intervals", {}).get("metrics", {}), []
    for name in (name for name in scores if name not in NOT_METRICS):
        style, coarse = (".2%", ".1%") if name in METRICS and METRICS[name].is_share else (".3f", ".3f")
        ends = " to ".join(f"{end:{coarse}}" for end in intervals.get(name, ()))
        figures.append(f"{name} {scores[name]:{style}}" + (f" ({ends})" if ends else ""))
    return f"{', '.join(figures)} on {scores['rows']:,} rows" + (", with 95% intervals" if intervals else "")


def score_table(split: str, scores: Mapping[str, float], results: Mapping[str, Any]) -> str:
    """A table of one split's rounded scores, with the intervals and the baselines that `results` has."""
    intervals, rows = results.get("intervals", {}).get("metrics", {}), []

    def cell(name: str, score: float, ends: Sequence[float] = ()) -> str:
        style = ".1%" if name in METRICS and METRICS[name].is_share else ",.0f" if abs(score) >= 100 else "#.3g"
        return f"{score:{style}}" + (f" ({ends[0]:{style}} to {ends[1]:{style}})" if ends else "")

    for name in (name for name in scores if name not in NOT_METRICS):
        rows.append([_IN_WORDS.get(name, name), cell(name, scores[name], intervals.get(name, ()))])
    if tfidf := results.get("tfidf"):
        rows.append(["accuracy of TF-IDF", cell("accuracy", tfidf["accuracy"], tfidf["interval"])])
    if majority := results.get("majority"):
        rows.append([f"accuracy of always answering {majority['label']!r:.40}", cell("accuracy", majority["accuracy"])])
    return tabulate(rows, [f"{_shown(split)}, {scores['rows']:,} rows", "score"], disable_numparse=True)


def confusion_table(results: Mapping[str, Any]) -> str:
    """A classifier's confusion matrix, or with many classes, its commonest confusions. Otherwise it is empty."""
    if "confusions" not in results:
        return ""
    classes, confusions = results["classes"], results["confusions"]
    if len(classes) > MAX_CLASSES_IN_MATRIX:
        rows = [[_shown(one["label"]), _shown(one["prediction"]), f"{one['rows']:,}"] for one in confusions]
        headers = ["label", "mistaken for", "rows"]
        return tabulate(rows[:MAX_CLASSES_SHOWN], headers, disable_numparse=True) if rows else ""
    counts = {(one["label"], one["prediction"]): one["rows"] for one in confusions}
    for label, own in classes.items():
        counts[label, label] = own["rows"] - sum(counts.get((label, other), 0) for other in classes)
    rows = [[_shown(label), *(f"{counts.get((label, other), 0):,}" for other in classes)] for label in classes]
    return tabulate(rows, ["label \\ answer", *map(_shown, classes)], disable_numparse=True, stralign="right")


def class_table(results: Mapping[str, Any]) -> str:
    """A table of the classes' figures, the weakest first. It is empty if `results` has no classes."""
    classes, keys = results.get("classes", {}), ("precision", "recall", "f1")
    scored = sorted((name for name in classes if classes[name]["rows"]), key=lambda name: classes[name]["f1"])
    if not scored:
        return ""

    def cell(name: str, key: str) -> str:
        low, high = results["intervals"]["classes"][name][key]
        return f"{classes[name][key]:.1%} " + f"({100 * low:.0f}-{100 * high:.0f})".ljust(8)

    rows = [
        [_shown(name), *(cell(name, key) for key in keys), f"{classes[name]['rows']:,}"]
        for name in scored[:MAX_CLASSES_SHOWN]
    ]
    headers = ["class", *keys, "rows"] if "calibration" in results else ["entity", *keys, "count"]
    table = tabulate(rows, headers, "plain", disable_numparse=True, stralign="right", preserve_whitespace=True)
    rest = len(scored) - len(rows)
    return f"\n{table}\n" + (f"The {rest} better classes are in metrics.json.\n" if rest else "")


def _shown(name: str) -> str:
    """A user's name for something, on one short line and without control characters."""
    return repr(name)[1:-1][:40]
