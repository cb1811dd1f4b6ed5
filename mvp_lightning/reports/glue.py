"""The GLUE table, which the paper does not have."""

from collections.abc import Mapping
from statistics import mean

from mvp_lightning.reports.cells import Cell, Cells, Spread
from mvp_lightning.reports.paper import Layout, Row
from mvp_lightning.reports.tables import Table

TASKS = {
    "cola": "CoLA",
    "sst2": "SST-2",
    "mrpc": "MRPC",
    "stsb": "STS-B",
    "qqp": "QQP",
    "mnli": "MNLI",
    "qnli": "QNLI",
    "rte": "RTE",
    "wnli": "WNLI",
}
_METHODS = {
    "full": "Full fine-tuning",
    "classifier": "Classifier only",
    "adapter": "Adapter",
    "lora": "LoRA",
    "zero_shot": "Written prompt, no training",
    "mvp": "MVP",
    "fast": "MVP, fast recipe",
}
_ROWS = [Row(label, f"--config=method/{name}") for name, label in _METHODS.items()]
_LAYOUT = Layout("glue", "GLUE", list(TASKS), _ROWS)


def find_cells(cells: Cells) -> dict[tuple[str, str], Cell]:
    """Nothing, if the only runs are on the three tasks that the paper's tables show."""
    found = {(row.label, task): cell for row in _ROWS for task in TASKS if (cell := cells.find(_LAYOUT, row, task))}
    return found if {task for _, task in found} - {"sst2", "mnli", "qnli"} else {}


def table(found: Mapping[tuple[str, str], Cell]) -> Table:
    rows = []
    for row in _ROWS:
        scores = {task: _scores(found[row.label, task]) for task in TASKS if (row.label, task) in found}
        cells = [" / ".join(map(str, scores.get(task, []))) for task in TASKS]
        average = mean(mean(score.mean for score in own) for own in scores.values()) if all(cells) else None
        rows.append([row.label, *cells, "" if average is None else f"{average:.1f}"])
    note = (
        "Validation splits. CoLA: Matthews correlation. MRPC and QQP: F1 / accuracy. STS-B: Pearson / Spearman. "
        "MNLI: matched / mismatched accuracy. The others: accuracy. The average takes each task's mean first. "
        "± is the sample deviation over seeds."
    )
    return Table("glue", "GLUE", ["Method", *TASKS.values(), "Average"], rows, 1, [note])


def _scores(cell: Cell) -> list[Spread]:
    metrics = cell.runs[0].results["metrics"]
    names = [name for name in metrics[cell.splits[0]] if name != "rows"]
    shown = names[:1] if names[0] == "matthews" else names
    return [cell.score(split, name) for split in cell.splits for name in shown]
