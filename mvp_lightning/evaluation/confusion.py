"""A picture of a confusion matrix."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from torch import Tensor

from mvp_lightning.plotting import save_figure

MAX_CLASSES_DRAWN = 150


def draw_confusion(matrix: Tensor, labels: Sequence[str], path: Path) -> None:
    mistakes = matrix.sum(0) + matrix.sum(1) - 2 * matrix.diag()
    shown = mistakes.argsort(descending=True, stable=True)[:MAX_CLASSES_DRAWN].sort().values
    counts = matrix[shown][:, shown]
    shares = counts / matrix.sum(1)[shown, None].clamp(min=1)
    names = [" ".join(labels[at].split())[:32] for at in shown.tolist()]
    side, size = 4 + 0.14 * len(names), 9 if len(names) <= 20 else 6
    figure = Figure(figsize=(side + 0.8, side), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(shares.numpy(), cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(image, label="Share of the label's rows", shrink=0.7)
    axes.set_xticks(range(len(names)), names, rotation=90, size=size, parse_math=False)
    axes.set_yticks(range(len(names)), names, size=size, parse_math=False)
    which = f", the {len(names)} most confused classes" if len(names) < len(labels) else ""
    axes.set(xlabel="Prediction", ylabel="Label", title=f"{int(matrix.sum()):,} scored rows{which}")
    for row, column in counts.nonzero().tolist():
        colour = "white" if shares[row, column] > 0.55 else "black"
        axes.text(column, row, str(int(counts[row, column])), ha="center", va="center", size=size, color=colour)
    save_figure(figure, path)
