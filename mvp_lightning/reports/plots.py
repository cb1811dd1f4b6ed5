"""The pictures of reports and analyses."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import cycle
from pathlib import Path
from textwrap import fill
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mvp_lightning.plotting import save_figure
from mvp_lightning.reports import paper
from mvp_lightning.reports.cells import Cell, Spread
from mvp_lightning.reports.comparison import columns_of
from mvp_lightning.reports.results import Found, average
from mvp_lightning.reports.variants import Variant

MOST_VARIANTS = 20
"""In one plot. More cannot be told apart."""
_Panels = Mapping[tuple[str, str], Mapping[str, tuple[float, Spread]]]
"""By a panel's title and its metric, and then by a point's label: the cost and the score."""


def _panels(titles: list[str], height: float = 3.0, width: float = 2.6, **options: Any) -> tuple[Figure, list[Any]]:
    figure = Figure(figsize=(max(5.5, width * len(titles) + 1), height), layout="constrained")
    panels = list(figure.subplots(1, len(titles), squeeze=False, **options)[0])
    for axes, title in zip(panels, titles, strict=True):
        axes.set_title(title, parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _benchmarks(found: Found) -> list[str]:
    return [benchmark for benchmark in paper.BENCHMARKS if any(benchmark == name for _, name in found)]


def by_method(found: Found, path: Path) -> None:
    """Table 3, with the paper's figures as rings."""
    rows, benchmarks = paper.TABLE_3.rows, _benchmarks(found)
    figure, panels = _panels([paper.BENCHMARKS[name] for name in benchmarks], height=4.2, width=2.3, sharey=True)
    marks = {}
    for axes, benchmark in zip(panels, benchmarks, strict=True):
        for place, row in enumerate(rows):
            if row.figures:
                theirs = row.figures[paper.FIVE.index(benchmark)]
                (marks["the paper's"],) = axes.plot(theirs, place, "o", color="dimgray", fillstyle="none")
            if cell := found.get((row.label, benchmark)):
                score = average({benchmark: cell})
                marks["ours"] = axes.errorbar(score.mean, place, xerr=score.deviation, fmt="o", color="tab:blue")
        axes.set(xlabel="Accuracy, %", ylim=(len(rows) - 0.5, -0.5), xmargin=0.1)
        axes.set_yticks(range(len(rows)), [row.label for row in rows])
        axes.grid(axis="y", color="0.92")
    figure.legend(marks.values(), marks, loc="outside lower center", ncols=2, frameon=False)
    save_figure(figure, path)


def by_time(found: Found, path: Path) -> None:
    """Table 3's accuracies against their training times, with a panel for each benchmark on each kind of hardware.

    A method that does not train has no place on it.
    """
    panels: dict[tuple[str, str], dict[str, tuple[float, Spread]]] = defaultdict(dict)
    for (label, benchmark), cell in sorted(found.items(), key=lambda item: paper.FIVE.index(item[0][1])):
        for hardware, part in cell.by_hardware().items() if cell.weights else ():
            title = f"{paper.BENCHMARKS[benchmark]}\n{fill(hardware, 36)}"
            panels[title, "Accuracy, %"][label] = part.seconds, average({benchmark: part})
    _against_cost(panels, [row.label for row in paper.TABLE_3.rows], "Training time, s", "linear", path)


def variants_by_time(variants: Sequence[Variant], path: Path) -> None:
    panels = _variants_panels(variants, Cell.by_hardware, lambda cell: cell.seconds)
    _against_cost(panels, [variant.label for variant in variants], "Training time, s", "linear", path)


def variants_by_weights(variants: Sequence[Variant], path: Path) -> None:
    panels = _variants_panels(variants, lambda cell: {"": cell}, lambda cell: cell.weights)
    _against_cost(panels, [variant.label for variant in variants], "Trained weights", "log", path)


def _variants_panels(
    variants: Sequence[Variant], parts: Callable[[Cell], dict[str, Cell]], cost: Callable[[Cell], float]
) -> _Panels:
    """For each benchmark's first split, and each of the `parts` whose costs can be compared."""
    panels: dict[tuple[str, str], dict[str, tuple[float, Spread]]] = defaultdict(dict)
    for column in reversed({column.benchmark: column for column in reversed(columns_of(variants))}.values()):
        for variant in variants:
            for name, part in parts(cell).items() if (cell := column.cell(variant)) and cell.weights else ():
                title = f"{fill(f'{column.benchmark} {column.split}', 36)}\n{fill(name, 36)}".strip()
                panels[title, column.metric][variant.label] = cost(part), column.score(part)
    return panels


def _against_cost(points: _Panels, labels: Sequence[str], cost: str, scale: str, path: Path) -> None:
    """A label has the same mark in every panel."""
    figure, panels = _panels([title for title, _ in points] or [""], height=3.8, width=3.6)
    marks = {}
    for place, (label, marker) in enumerate(zip(labels, cycle("osD^vPX"))):
        for axes, own in zip(panels, points.values(), strict=False):
            if label in own:
                amount, score = own[label]
                bar = axes.errorbar(amount, score.mean, score.deviation, fmt=marker, color=f"C{place}")
                marks[fill(label, 60)] = bar.lines[0]
    for axes, (_, metric) in zip(panels, points, strict=False):
        axes.set(xlabel=cost, ylabel=metric, xscale=scale, xmargin=0.1, ymargin=0.1)
        axes.set_xlim(left=0 if scale == "linear" else None)
        axes.grid(color="0.92")
    letters = max((len(line) for label in marks for line in label.splitlines()), default=0)
    across = max(1, int(figure.get_figwidth() / (0.7 + 0.08 * letters)))
    legend = figure.legend(marks.values(), marks, loc="outside lower center", ncols=across, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    figure.set_figheight(figure.get_figheight() + legend.get_window_extent().height / figure.dpi)
    save_figure(figure, path)


def by_length(found: Found, path: Path) -> None:
    """Figure 2."""
    benchmarks = _benchmarks(found)
    figure, panels = _panels([paper.BENCHMARKS[name] for name in benchmarks])
    for axes, benchmark in zip(panels, benchmarks, strict=True):
        cells = {place: found.get((str(length), benchmark)) for place, length in enumerate(paper.LENGTHS)}
        scores = {place: average({benchmark: cell}) for place, cell in cells.items() if cell}
        deviations = [score.deviation or 0 for score in scores.values()]
        axes.errorbar(list(scores), [score.mean for score in scores.values()], deviations, marker="o")
        axes.set_xticks(list(cells), map(str, paper.LENGTHS))
        axes.set(xlabel="Prompt length", xlim=(-0.4, len(cells) - 0.6))
    panels[0].set_ylabel("Accuracy, %")
    save_figure(figure, path)


def gate_weights(analyses: Mapping[str, Mapping[str, Any]], path: Path) -> None:
    """For each analysis, under its title, how each prompt's weight is distributed over rows."""
    figure, panels = _panels(list(analyses), height=3.3)
    for axes, analysis in zip(panels, analyses.values(), strict=True):
        for number, prompt in enumerate(analysis["prompts"], 1):
            counts = prompt["histogram"]
            edges = [edge / len(counts) for edge in range(len(counts) + 1)]
            about = prompt["pack"].replace("$", r"\$") if "pack" in prompt else f"length {prompt['length']}"
            axes.stairs(counts, edges, fill=True, alpha=0.55, label=f"prompt {number}, {about}")
        # A gate that hardly varies would be one thin line on an axis from 0 to 1.
        used = [place for prompt in analysis["prompts"] for place, count in enumerate(prompt["histogram"]) if count]
        axes.set(xlabel="Gate weight", xlim=(max(0, edges[min(used)] - 0.05), min(1, edges[max(used) + 1] + 0.05)))
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    panels[0].set_ylabel("Rows")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    save_figure(figure, path)
