"""Finished runs, laid out as the paper's tables."""

import json
from collections.abc import Mapping, Sequence
from statistics import mean
from typing import Any

from mvp_lightning import configs
from mvp_lightning.config.comparing import result_settings
from mvp_lightning.reports import paper
from mvp_lightning.reports.cells import Cell, Cells, Spread, hardware_of
from mvp_lightning.reports.paper import BENCHMARKS, Layout, Row
from mvp_lightning.reports.tables import Table, figure

OURS, PAPERS = "ours", "the paper's"
_MNLI = {"validation_matched": "MNLI-m", "validation_mismatched": "MNLI-mm"}
_SAME_METHOD = ("data.name", "data.dialect", "model.method.name", "model.method.read_only")
Found = dict[tuple[str, str], Cell]
"""By row label and benchmark."""


def find_cells(cells: Cells, layout: Layout) -> Found:
    pairs = ((row, benchmark) for row in layout.rows for benchmark in layout.benchmarks)
    return {(row.label, benchmark): cell for row, benchmark in pairs if (cell := cells.find(layout, row, benchmark))}


def columns(benchmarks: Sequence[str]) -> list[tuple[str, str, str]]:
    """Each column's title, benchmark and split."""
    return [
        (_MNLI.get(split, BENCHMARKS[benchmark]), benchmark, split)
        for benchmark in benchmarks
        for split in configs.read_yaml(configs.find(f"configs/{benchmark}"))["data"].get("splits", ["validation"])
    ]


def accuracy_table(layout: Layout, found: Found, cells: Cells) -> Table:
    titles = columns(layout.benchmarks)
    header = ["Length" if layout is paper.FIGURE_2 else "Method", "Figures", *(title for title, _, _ in titles)]
    table = Table(layout.name, layout.title, [*header, "Average", "Parameters", "Training, s"], [])
    for row in layout.rows:
        own = {
            benchmark: found[row.label, benchmark] for benchmark in layout.benchmarks if (row.label, benchmark) in found
        }
        papers = dict(zip(layout.benchmarks, row.figures, strict=False))
        scores = [
            own[b].score(split, "accuracy") if b in own and split in own[b].splits else None for _, b, split in titles
        ]
        table.rows.append([row.label, OURS, *(str(score or "") for score in scores), *_totals(own, layout)])
        if papers:
            figures = [str(papers[benchmark]) for _, benchmark, _ in titles]
            table.rows.append([row.label, PAPERS, *figures, f"{mean(row.figures):.1f}", row.share, ""])
        for (title, benchmark, _), score in zip(titles, scores, strict=True):
            table.records.append(_record(row, title, score, own.get(benchmark), papers.get(benchmark), cells))
    table.notes = [_conditions(list(found.values()), cells), *filter(None, [layout.note])]
    if len(hardware := hardware_of(found.values())) > 1:
        table.notes.append(f"The times are from different hardware, and cannot be compared: {'; '.join(hardware)}.")
    if any(row.figures for row in layout.rows):
        table.notes.append(
            "The paper gives one MNLI figure and does not name the split; it stands under both. "
            "Its rows' averages are computed here from its figures."
        )
    return table


def average(own: Mapping[str, Cell]) -> Spread:
    """Over benchmarks, with MNLI's two splits as one. The deviation needs the same seeds on all of them."""
    by_seed = [
        {run.seed: mean(run.results["metrics"][s]["accuracy"] for s in cell.splits) for run in cell.runs}
        for cell in own.values()
    ]
    if all(scores.keys() == by_seed[0].keys() for scores in by_seed):
        return Spread.of([100 * mean(scores[seed] for scores in by_seed) for seed in by_seed[0]])
    return Spread(100 * mean(mean(scores.values()) for scores in by_seed), None, min(map(len, by_seed)))


def _totals(own: Mapping[str, Cell], layout: Layout) -> list[str]:
    if not own:
        return ["", "", ""]
    share = f"{100 * mean(cell.share for cell in own.values()):.3g}%"
    if len(own) < len(layout.benchmarks):
        return ["", share, ""]
    return [str(average(own)), share, f"{sum(cell.seconds for cell in own.values()):,.1f}"]


def _record(
    row: Row, column: str, score: Spread | None, cell: Cell | None, papers: float | None, cells: Cells
) -> dict[str, object]:
    return {
        "row": row.label,
        "column": column,
        "accuracy": score and round(score.mean, 4),
        "deviation": score and score.deviation and round(score.deviation, 4),
        "seeds": score and score.seeds,
        "parameter_share": cell and cell.share,
        "train_seconds": cell and round(cell.seconds, 3),
        "tuned": cell and cells.winners.used_by(cell.settings),
        "paper_accuracy": papers,
        "hardware": cell and "; ".join(hardware_of([cell])),
    }


def _conditions(shown: Sequence[Cell], cells: Cells) -> str:
    seeds = sorted({len(cell.runs) for cell in shown})
    tuned = sum(cells.winners.used_by(cell.settings) for cell in shown)
    rates = f"tuned on selection rows in {tuned} of {len(shown)} cells" if tuned else "not tuned"
    return (
        f"Seeds a cell: {' to '.join(map(str, dict.fromkeys([seeds[0], seeds[-1]])))}; ± is the sample deviation over "
        f"seeds. Rates: {rates}. Parameters are the trained share of the backbone, head and gate included, and "
        "training time is the sum over the benchmarks."
    )


def conditions_table(shown: Sequence[Cell]) -> Table:
    """The budget, the rows and the hardware."""
    runs = [run for cell in shown for run in cell.runs]
    rows = {
        (
            run.settings["data"]["dialect"] or run.settings["data"]["name"],
            split,
            f"{used:,}",
            f"{sizes[split]['size']:,}",
        )
        for run in runs
        if (sizes := run.results["splits"])
        for split, used in [
            ("train", run.results["train"]["rows"]),
            ("selection", (run.results["selection"] or {}).get("rows", 0)),
            *((s, m["rows"]) for s, m in run.results["metrics"].items()),
        ]
        if used
    }
    hardware = hardware_of(shown)

    def values(key: str) -> str:
        return (
            ", ".join(sorted({str(value) for run in runs if (value := configs.flatten(run.settings)[key])})) or "none"
        )

    backbones = {cell.settings["model"]["backbone"] for cell in shown if not cell.settings["model"]["start_from_head"]}
    note = (
        f"Budget: {values('protocol')}. Backbone: {', '.join(sorted(backbones)) or 'fine-tuned'}. "
        f"Epochs: {values('trainer.max_epochs')}. "
        f"Batch size: {values('data.batch_size')}. Hardware: {'; '.join(hardware)}. The paper trains RoBERTa-base on "
        "whole data sets for 5 or 10 epochs on 8 V100s."
    )
    notes = [note] + ["The smoke budget only checks the plumbing: its scores mean nothing."] * (
        values("protocol") == "smoke"
    )
    header = ["Benchmark", "Split", "Rows used", "Rows in the split that was read"]
    return Table("conditions", "Conditions", header, sorted(map(list, rows)), notes=notes)


def every_run_table(cells: Cells) -> Table:
    """Also the runs that no table of the paper has a place for."""
    settings = [result_settings(cell.settings) for cell in cells.everything]
    keys = {key: None for flat in settings for key in flat if key not in ("seed_everything", "model.method.name")}
    columns = ["Benchmark", "Method", "Settings", "Split", "Accuracy", "Selection", "Seeds", "Other metrics"]
    table = Table("runs", "Every run", columns, [], 4)
    for cell, flat in zip(cells.everything, settings, strict=True):
        peers = [other for other in settings if all(other.get(key) == flat.get(key) for key in _SAME_METHOD)]
        varied = [key for key in keys if key in flat and any(other.get(key) != flat[key] for other in peers)]
        told = " ".join(
            f"{key.removeprefix('model.').removeprefix('method.')}={json.dumps(flat[key])}" for key in varied
        )
        held_out = [run.results["selection"] for run in cell.runs]
        metric = next((name for name in held_out[0] if name != "epoch"), None)
        selection = Spread.of_metric(metric, held_out) if metric else ""
        names = [
            flat.get("data.dialect") or flat["data.name"],
            flat["model.method.name"] + ", read-only" * flat.get("model.method.read_only", False),
            told,
        ]
        for split, scores in (cell.runs[0].results["metrics"] or {"": {}}).items():
            shown = {name: str(cell.score(split, name)) for name in scores if name != "rows"}
            accuracy, others = shown.pop("accuracy", ""), ", ".join(map(" ".join, shown.items()))
            table.rows.append([*names, split, accuracy, str(selection), str(len(cell.runs)), others])
    table.rows.sort()
    table.notes = ["Settings are those that vary between runs of one method on one benchmark."]
    return table


def gate_table(analyses: Mapping[str, Mapping[str, Any]]) -> Table:
    """Table 7, from the first seed of each benchmark: which prompt a row favours does not carry over seeds."""
    header = ["Benchmark", "Figures", "Rows, 50", "Rows, 25", "Words, 50", "Words, 25", "Flesch, 50", "Flesch, 25"]
    table = Table("table7", "Table 7. The rows that favour each prompt, by its length", header, [])
    for benchmark, title in BENCHMARKS.items():
        prompts = analyses[benchmark]["prompts"] if benchmark in analyses else []
        ours = [figure(prompt[key]) for key in ("rows", "words", "flesch") for prompt in prompts] or [""] * 6
        papers = [str(value) for pair in zip(*paper.TABLE_7[benchmark], strict=True) for value in pair]
        table.rows += [[title, OURS, *ours], [title, PAPERS, *papers]]
    table.notes = ["The first seed, on MNLI's mismatched split. 'none' means that no row favours the prompt."]
    if flat := [BENCHMARKS[name] for name, found in analyses.items() if found["hardly_varies"]]:
        table.notes.append(f"The gate hardly varies on {', '.join(flat)}, so the division of rows means little there.")
    return table
