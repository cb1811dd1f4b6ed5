"""Draws the README's table and picture from `results/headline.yaml`: `python -m benchmarks.headline`."""

import re
from dataclasses import dataclass
from pathlib import Path

import yaml
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mvp_lightning import atomic
from mvp_lightning.plotting import save_figure

ROOT = Path(__file__).parents[1]
TABLE = re.compile(r"(?<=<!-- benchmarks.headline -->\n).*?(?=\n<!-- end -->)", re.S)
COLUMNS = 2


@dataclass(frozen=True)
class Comparison:
    """One row of the table, and one panel of the picture."""

    goal: str
    measure: str
    source: str
    """The page that reports the measurement."""
    ours: dict[str, float]
    """The values of this project, by the name of the config or method, in Markdown."""
    others: dict[str, float]
    unit: str = ""


def read_comparisons() -> list[Comparison]:
    return [Comparison(**entry) for entry in yaml.safe_load((ROOT / "results/headline.yaml").read_text("utf-8"))]


def table(comparisons: list[Comparison]) -> str:
    lines = ["| Goal | Measure | mvp-lightning | Compared with |", "| --- | --- | --- | --- |"]
    for row in comparisons:
        ours = "<br>".join(f"{name}: **{value}{row.unit}**" for name, value in row.ours.items())
        others = "<br>".join(f"{name}: {value}{row.unit}" for name, value in row.others.items())
        lines.append(f"| [{row.goal}]({row.source}) | {row.measure} | {ours} | {others} |")
    return "\n".join(lines)


def picture(comparisons: list[Comparison]) -> Figure:
    rows = [comparisons[at : at + COLUMNS] for at in range(0, len(comparisons), COLUMNS)]
    bars = [max(len(comparison.ours) + len(comparison.others) for comparison in row) for row in rows]
    figure = Figure(figsize=(11, 0.7 * len(rows) + 0.3 * sum(bars)))
    figure.set_layout_engine("constrained", h_pad=0.12, w_pad=0.12)
    grid = figure.add_gridspec(len(rows), COLUMNS, height_ratios=bars)
    for at, comparison in enumerate(comparisons):
        _draw_bars(figure.add_subplot(grid[at]), comparison, bars[at // COLUMNS])
    return figure


def _draw_bars(axes: Axes, comparison: Comparison, most_bars: int) -> None:
    values = {f"Ours: {name.replace('`', '')}": value for name, value in comparison.ours.items()} | comparison.others
    colours = ["tab:blue"] * len(comparison.ours) + ["darkgray"] * len(comparison.others)
    bars = axes.barh(list(values), list(values.values()), color=colours, height=0.7)
    axes.bar_label(bars, [f"{value}{comparison.unit}" for value in values.values()], padding=3)
    axes.set_title(comparison.goal, loc="left", fontsize=11, fontweight="bold", pad=18)
    measure = axes.text(0, 1.02, comparison.measure, transform=axes.transAxes, va="bottom", fontsize=9, color="dimgray")
    measure.set_in_layout(False)  # A long line would narrow every panel, and push a title off the picture.
    axes.set(xticks=[], xmargin=0.2, ylim=(most_bars - 0.5, -0.5))
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def main() -> None:
    comparisons, readme = read_comparisons(), ROOT / "README.md"
    atomic.write_text(readme, TABLE.sub(lambda _: table(comparisons), readme.read_text("utf-8")))
    save_figure(picture(comparisons), ROOT / "docs/headline.png")


if __name__ == "__main__":
    main()
