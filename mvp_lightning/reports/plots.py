"""The pictures of reports and analyses."""

import math
from collections.abc import Mapping, Sequence
from itertools import cycle
from textwrap import fill
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter

from mvp_lightning.reports import paper
from mvp_lightning.reports.comparison import Comparison
from mvp_lightning.reports.paper_tables import accuracies, average, reading_of
from mvp_lightning.reports.runs import Spread

MAX_VARIANTS = 20
"""The most rows in one plot. More cannot be told apart."""
_MAX_TICKS = 4
"""The most intervals on a horizontal axis, which leaves room for each label in the narrowest panel."""


def _panels(titles: list[str], height: float = 3.0, width: float = 2.6, **options: Any) -> tuple[Figure, list[Any]]:
    figure = Figure(figsize=(max(5.5, width * len(titles) + 1), height), layout="constrained")
    panels = list(figure.subplots(1, len(titles), squeeze=False, **options)[0])
    for axes, title in zip(panels, titles, strict=True):
        axes.set_title(title, parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
        axes.xaxis.set_major_locator(MaxNLocator(_MAX_TICKS, steps=[1, 2, 5, 10]))
    return figure, panels


def _benchmarks(runs: pd.DataFrame) -> list[str]:
    return [benchmark for benchmark in paper.BENCHMARKS if benchmark in set(runs.column)]


def _by_place(runs: pd.DataFrame) -> dict[tuple[str, str], Spread]:
    return {place: average(cell) for place, cell in runs.groupby(["row", "column"])}


def by_method(runs: pd.DataFrame) -> Figure:
    """Table 3, with the paper's figures as rings."""
    rows, benchmarks, scores = paper.TABLE_3.rows, _benchmarks(runs), _by_place(runs)
    figure, panels = _panels([paper.BENCHMARKS[name] for name in benchmarks], height=4.2, width=2.3, sharey=True)
    marks = {}
    for axes, benchmark in zip(panels, benchmarks, strict=True):
        for place, row in enumerate(rows):
            if row.figures:
                theirs = row.figures[paper.FIVE.index(benchmark)]
                (marks["the paper's"],) = axes.plot(theirs, place, "o", color="dimgray", fillstyle="none")
            if score := scores.get((row.label, benchmark)):
                marks["ours"] = axes.errorbar(score.mean, place, xerr=score.deviation, fmt="o", color="tab:blue")
        axes.set(xlabel="Accuracy, %", ylim=(len(rows) - 0.5, -0.5), xmargin=0.1)
        axes.set_yticks(range(len(rows)), [row.label for row in rows])
        axes.grid(axis="y", color="0.92")
    figure.legend(marks.values(), marks, loc="outside lower center", ncols=2, frameon=False)
    return figure


def by_time(runs: pd.DataFrame) -> Figure:
    """Table 3's accuracies against their training times, with a panel for each benchmark on each kind of hardware."""
    scores = accuracies(runs).sort_values("column", key=lambda names: names.map(paper.FIVE.index), kind="stable")
    scores = scores.groupby(["column", "hardware", "row", "seed"], sort=False)[["score", "seconds", "weights"]].mean()
    scores = scores.reset_index()
    titles = [f"{paper.BENCHMARKS[run.column]}\n{fill(run.hardware, 36)}" for run in scores.itertuples()]
    points = scores.assign(panel=titles, metric="Accuracy, %", label=scores.row)
    return _against_cost(points, [row.label for row in paper.TABLE_3.rows], "seconds")


def variants_by_cost(comparison: Comparison, cost: str) -> Figure:
    """The score on each benchmark's first split against `seconds` or `weights`. Hardware has a bearing on the first."""
    first = {column.benchmark: column for column in reversed(comparison.columns)}
    scores, labels = comparison.scores, [variant.label for variant in comparison.variants]
    scores = scores[[first[run.benchmark] == (run.benchmark, run.split, run.metric) for run in scores.itertuples()]]
    titles = [
        fill(f"{run.benchmark} {run.split}", 36) + (f"\n{fill(run.hardware, 36)}" if cost == "seconds" else "")
        for run in scores.itertuples()
    ]
    points = scores.assign(panel=titles, label=scores.row.map(labels.__getitem__))
    return _against_cost(points.sort_values("benchmark", kind="stable"), labels, cost)


def _against_cost(points: pd.DataFrame, labels: Sequence[str], cost: str) -> Figure:
    """Plots each `label` with the same mark in every `panel`. A method that does not train has no cost to show."""
    by_panel = list(points[points.weights > 0].groupby(["panel", "metric"], sort=False))
    figure, panels = _panels([title for (title, _), _ in by_panel] or [""], height=3.8, width=3.6)
    marks = {}
    for place, (label, marker) in enumerate(zip(labels, cycle("osD^vPX"))):
        for axes, (_, in_panel) in zip(panels, by_panel, strict=False):
            if len(seeds := in_panel[in_panel.label == label]):
                score = Spread.of(seeds.score)
                bar = axes.errorbar(seeds[cost].mean(), score.mean, score.deviation, fmt=marker, color=f"C{place}")
                marks[fill(label, 60)] = bar.lines[0]
    for axes, ((_, metric), in_panel) in zip(panels, by_panel, strict=False):
        axes.set(ylabel=metric, xmargin=0.1, ymargin=0.1)
        axes.grid(color="0.92")
        if cost == "seconds":
            axes.set(xlabel="Training time, s", xlim=(0, None))
        else:
            _weights_axis(axes, in_panel.weights)
    letters = max((len(line) for label in marks for line in label.splitlines()), default=0)
    across = max(1, int(figure.get_figwidth() / (0.7 + 0.08 * letters)))
    legend = figure.legend(marks.values(), marks, loc="outside lower center", ncols=across, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    figure.set_figheight(figure.get_figheight() + legend.get_window_extent().height / figure.dpi)
    return figure


def _weights_axis(axes: Any, weights: pd.Series) -> None:
    """Spans whole powers of ten. Within one, matplotlib labels the minor ticks too, and those labels overlap."""
    low, high = math.floor(math.log10(weights.min() / 1.2)), math.ceil(math.log10(weights.max() * 1.2))
    axes.set(xlabel="Trained weights", xscale="log", xlim=(10.0**low, 10.0**high))
    axes.xaxis.set_major_locator(LogLocator(numticks=_MAX_TICKS + 2))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.xaxis.set_minor_formatter(NullFormatter())


def by_length(runs: pd.DataFrame) -> Figure:
    """Figure 2."""
    benchmarks, scores = _benchmarks(runs), _by_place(runs)
    lengths = list(map(str, paper.LENGTHS))
    figure, panels = _panels([paper.BENCHMARKS[name] for name in benchmarks])
    for axes, benchmark in zip(panels, benchmarks, strict=True):
        own = {lengths.index(length): score for (length, column), score in scores.items() if column == benchmark}
        places = sorted(own)
        deviations = [own[place].deviation or 0 for place in places]
        axes.errorbar(places, [own[place].mean for place in places], deviations, marker="o")
        axes.set_xticks(range(len(lengths)), lengths)
        axes.set(xlabel="Prompt length", xlim=(-0.4, len(lengths) - 0.6))
    panels[0].set_ylabel("Accuracy, %")
    return figure


def by_gate(runs: pd.DataFrame) -> Figure:
    """Table 7's gate weights, with a panel for each of these analysed runs."""
    titles = [paper.BENCHMARKS[run.column] + reading_of(run) for run in runs.itertuples()]
    return gate_weights({title: record.analysis for title, record in zip(titles, runs.record, strict=True)})


def tasks_by_prompt(analyses: Mapping[str, Mapping[str, Any]]) -> Figure:
    """Each task's mean gate weight for each prompt, as a grid."""
    weights = [[prompt["weight_mean"] for prompt in analysis["prompts"]] for analysis in analyses.values()]
    prompts = range(len(weights[0]))
    figure = Figure(figsize=(3 + 0.6 * len(prompts), 1.3 + 0.45 * len(weights)), layout="constrained")
    axes = figure.subplots()
    figure.colorbar(axes.imshow(weights, cmap="Blues", vmin=0, vmax=1, aspect="auto"), label="Mean gate weight")
    for row, own in enumerate(weights):
        for prompt, weight in enumerate(own):
            axes.text(prompt, row, f"{weight:.2f}", ha="center", va="center", color="w" if weight > 0.6 else "k")
    axes.set_xticks(prompts, [str(prompt + 1) for prompt in prompts])
    axes.set_yticks(range(len(weights)), list(analyses), parse_math=False)
    axes.set_xlabel("Prompt")
    return figure


def gate_weights(analyses: Mapping[str, Mapping[str, Any]]) -> Figure:
    """For each analysis, under its title, how each prompt's weight is distributed over rows."""
    figure, panels = _panels(list(analyses), height=3.3)
    for axes, analysis in zip(panels, analyses.values(), strict=True):
        for number, prompt in enumerate(analysis["prompts"], 1):
            counts = prompt["histogram"]
            edges = [edge / len(counts) for edge in range(len(counts) + 1)]
            about = prompt["pack"].replace("$", r"\$") if "pack" in prompt else f"length {prompt['length']}"
            label = f"prompt {number}, {about}" if "pack" in prompt or prompt["length"] else f"prompt {number}"
            axes.stairs(counts, edges, fill=True, alpha=0.55, label=label)
        # A gate that hardly varies would be one thin line on an axis from 0 to 1.
        used = [place for prompt in analysis["prompts"] for place, count in enumerate(prompt["histogram"]) if count]
        axes.set(xlabel="Gate weight", xlim=(max(0, edges[min(used)] - 0.05), min(1, edges[max(used) + 1] + 0.05)))
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    panels[0].set_ylabel("Rows")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure
