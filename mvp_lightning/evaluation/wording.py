"""Scores in words, as `mvp fit` and `mvp evaluate` print them."""

from collections.abc import Mapping
from typing import Any

from tabulate import tabulate

from mvp_lightning.kinds import METRICS, NOT_METRICS

MAX_CLASSES_SHOWN = 30


def score_line(scores: Mapping[str, float], results: Mapping[str, Any]) -> str:
    """The scores in one line, with the intervals that `results` has."""
    intervals, figures = results.get("intervals", {}).get("metrics", {}), []
    for name in (name for name in scores if name not in NOT_METRICS):
        style, coarse = (".2%", ".1%") if name in METRICS and METRICS[name].is_share else (".3f", ".3f")
        ends = " to ".join(f"{end:{coarse}}" for end in intervals.get(name, ()))
        figures.append(f"{name} {scores[name]:{style}}" + (f" ({ends})" if ends else ""))
    return f"{', '.join(figures)} on {scores['rows']:,} rows" + (", with 95% intervals" if intervals else "")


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
        [repr(name)[1:-1][:40], *(cell(name, key) for key in keys), f"{classes[name]['rows']:,}"]
        for name in scored[:MAX_CLASSES_SHOWN]
    ]
    table = tabulate(
        rows, ["class", *keys, "rows"], "plain", disable_numparse=True, stralign="right", preserve_whitespace=True
    )
    rest = len(scored) - len(rows)
    return f"\n{table}\n" + (f"The {rest} better classes are in metrics.json.\n" if rest else "")
