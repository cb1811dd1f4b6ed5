"""Where a pack with exits stops some rows: accuracy against layers, and Table 7 by depth."""

from collections import defaultdict
from pathlib import Path
from statistics import mean
from typing import Any, cast

import torch
from matplotlib.figure import Figure

from mvp_lightning import atomic
from mvp_lightning.errors import MVPError
from mvp_lightning.model.method import Method
from mvp_lightning.packs.predictor import Predictor
from mvp_lightning.plotting import save_figure
from mvp_lightning.reports.gates import at_full_depth, words_and_flesch
from mvp_lightning.reports.rows import Rows
from mvp_lightning.reports.tables import Table, figure
from mvp_lightning.tasks.exits import Exits
from mvp_lightning.tasks.task_model import Output

DISAGREEMENTS = (0.0, 0.005, 0.01, 0.02, 0.03, 0.05, 0.1)
EXAMPLE_CHARACTERS = 100


def analyse(predictor: Predictor, rows: Rows) -> dict[str, Any]:
    """Every row goes to full depth once, which shows what it would answer under any setting."""
    model = predictor.pack().model
    exits = cast(Exits, model.exits)
    shown = exits.max_disagreement or Method.max_disagreement
    settings = sorted({*DISAGREEMENTS, shown})
    stops: dict[float, list[tuple[int, int]]] = defaultdict(list)
    alone, labels, styles = [], [], []
    examples: dict[int, tuple[int, str]] = {}  # For each depth, the place and the start of the first row to stop there.
    for result in at_full_depth(predictor, rows):
        output, requests = cast(Output, result.output), result.requests
        for setting in settings:
            outputs, _, layers, _ = model.answers(output, setting)
            stops[setting] += zip(layers or model.depths[-1:] * len(outputs), outputs.argmax(1).tolist(), strict=True)
        early = exits.every_output(model.task, cast(torch.Tensor, output.branches.exits))
        alone += torch.cat([early, output.mixed[:, None]], 1).argmax(-1).tolist()
        labels += [request.key[1] for request in requests]
        styles += [words_and_flesch(request.texts) for request in requests]
        for request, (layer, _) in zip(requests, stops[shown][-len(requests) :], strict=True):
            example = request.key[0], " | ".join(request.texts)[:EXAMPLE_CHARACTERS]
            examples[layer] = min(examples.get(layer, example), example)
    if not labels:
        raise MVPError("There are no rows to analyse.")

    def accuracy(guesses: dict[int, int]) -> float | None:
        return _mean([guess == labels[row] for row, guess in guesses.items() if labels[row] >= 0])

    def at_depth(at: int, layers: int) -> dict[str, Any]:
        own = {row: guess for row, (layer, guess) in enumerate(stops[shown]) if layer == layers}
        return {
            "layers": layers,
            "rows": len(own),
            "words": _mean([styles[row][0] for row in own]),
            "flesch": _mean([score for row in own if (score := styles[row][1]) is not None]),
            "accuracy": accuracy(own),
            "accuracy_alone": accuracy({row: guesses[at] for row, guesses in enumerate(alone)}),
            "example": examples[layers][1] if own else "",
        }

    return {
        "rows": len(labels),
        "max_disagreement": shown,
        "depths": [at_depth(at, layers) for at, layers in enumerate([*exits.layers, model.backbone.depth])],
        "settings": [
            {
                "max_disagreement": setting,
                "layers": _mean([layer for layer, _ in found]),
                "disagreement": _mean([guess != each[-1] for (_, guess), each in zip(found, alone, strict=True)]),
                "accuracy": accuracy({row: guess for row, (_, guess) in enumerate(found)}),
            }
            for setting, found in stops.items()
        ],
    }


def write(analysis: dict[str, Any], out: Path) -> str:
    """Returns the tables in Markdown."""
    atomic.write_json(out / "depths.json", analysis)
    atomic.write_text(out / "depths.md", text := "\n".join(table.markdown() for table in _tables(analysis)))
    _plot(analysis, out / "depths.png")
    return text


def _tables(analysis: dict[str, Any]) -> list[Table]:
    depths = [
        [
            *(figure(depth[key]) for key in ("layers", "rows", "words", "flesch")),
            *(_percent(depth["accuracy"]), _percent(depth["accuracy_alone"]), depth["example"]),
        ]
        for depth in analysis["depths"]
    ]
    settings = [
        [f"{row['max_disagreement']:g}", figure(row["layers"]), *map(_percent, (row["disagreement"], row["accuracy"]))]
        for row in analysis["settings"]
    ]
    header = ["Layers", "Rows that stop", "Words", "Flesch score", "Their accuracy", "If all stopped", "Example"]
    title = f"Where {analysis['rows']:,} rows stop, at --max_disagreement {analysis['max_disagreement']:g}"
    columns = ["--max_disagreement", "Mean layers", "Answers that differ", "Accuracy"]
    return [
        Table("depths", title, header, depths, labels=1),
        Table("settings", "Other settings", columns, settings, labels=1),
    ]


def _plot(analysis: dict[str, Any], path: Path) -> None:
    """With no labels, agreement with the full depth stands in for accuracy."""
    settings, has_labels = analysis["settings"], analysis["settings"][0]["accuracy"] is not None
    drawing = Figure(figsize=(5.5, 3.6), layout="constrained")
    axes = drawing.subplots()
    heights = [100 * (row["accuracy"] if has_labels else 1 - row["disagreement"]) for row in settings]
    axes.plot([row["layers"] for row in settings], heights, "o-", label="Each row stops when it is safe")
    if has_labels:
        points = [(depth["layers"], 100 * depth["accuracy_alone"]) for depth in analysis["depths"]]
        axes.plot(*zip(*points, strict=True), "s--", color="gray", label="All rows stop at one depth")
    axes.set(xlabel="Mean layers", ylabel="Accuracy, %" if has_labels else "Answers as at full depth, %")
    axes.legend(frameon=False)
    save_figure(drawing, path, path.with_suffix(".pdf"))


def _mean(values: list[Any]) -> float | None:
    return float(mean(values)) if values else None


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"
