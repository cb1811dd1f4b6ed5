"""The tables that compare any runs: their scores, their differences from a baseline, and their costs."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from mvp_lightning.reports import bootstrap
from mvp_lightning.reports.cells import Cell, Spread, hardware_of
from mvp_lightning.reports.tables import Table
from mvp_lightning.reports.variants import REPEAT, Variant, spelt, usual_conditions, varied

_OBSTACLES = {
    bootstrap.NO_ANSWERS: "a run has no answers.npz, as runs from an earlier release, a .jsonl file or W&B do not",
    bootstrap.OTHER_ROWS: "the runs did not score the same rows",
}


class Column(NamedTuple):
    """A reported split, with the metric that its runs name first."""

    benchmark: str
    split: str
    metric: str

    def __str__(self) -> str:
        return f"{self.benchmark} {self.split} ({self.metric})"

    def cell(self, variant: Variant) -> Cell | None:
        entry = variant.entries.get(self.benchmark)
        return (
            entry.cell if entry and self.metric in entry.cell.runs[0].results["metrics"].get(self.split, ()) else None
        )

    def score(self, cell: Cell) -> Spread:
        return cell.score(self.split, self.metric)


def columns_of(variants: Sequence[Variant]) -> list[Column]:
    columns = (
        Column(benchmark, split, next(iter(scores)))
        for variant in variants
        for benchmark, entry in variant.entries.items()
        for split, scores in entry.cell.runs[0].results["metrics"].items()
    )
    return sorted(dict.fromkeys(columns), key=lambda column: column.benchmark)


def scores_table(variants: Sequence[Variant]) -> Table:
    columns, keys = columns_of(variants), varied(variants)
    table = Table("comparison", "Comparison", ["Method", "Settings", *map(str, columns), "Seeds"], [])
    for variant in variants:
        scores = [column.score(cell) if (cell := column.cell(variant)) else None for column in columns]
        seeds = sorted({score.seeds for score in scores if score})
        seed_range = " to ".join(map(str, dict.fromkeys([seeds[0], seeds[-1]])))
        table.rows.append([variant.method, variant.differences, *(str(score or "") for score in scores), seed_range])
        table.records.append(record := _described(variant, keys))
        for column, score in zip(columns, scores, strict=True):
            record[str(column)] = score and _rounded(score.mean)
            record[f"{column} deviation"] = score and _rounded(score.deviation)
            record[f"{column} seeds"] = score and score.seeds
    table.notes = [
        "Scores are times 100, except errors, and ± is the sample deviation over seeds. A method is named after the "
        "closest shipped config, and its settings are those that depart from that or vary between its rows."
    ]
    if usual := usual_conditions(variants):
        table.notes.append(f"The conditions differ. Unless a row says otherwise: {spelt(usual)}.")
    if any(entry.rates_tried for variant in variants for entry in variant.entries.values()):
        table.notes.append("Where several rates were tried, the row has the one that did best on the selection rows.")
    if REPEAT in keys:
        table.notes.append(f"'{REPEAT}' numbers runs whose settings agree and whose data does not, oldest first.")
    return table


def differences_table(variants: Sequence[Variant], baseline: Variant) -> Table:
    columns, keys = [column for column in columns_of(variants) if column.cell(baseline)], varied(variants)
    table = Table("differences", f"Difference from {baseline.label}", ["Method", "Settings", *map(str, columns)], [])
    resampling, obstacles = bootstrap.Bootstrap(), set()
    for variant in (variant for variant in variants if variant is not baseline):
        table.rows.append(row := [variant.method, variant.differences])
        table.records.append(record := _described(variant, keys))
        for column in columns:
            text, difference, low, high, obstacle = "", None, None, None, None
            if (ours := column.cell(variant)) and (theirs := column.cell(baseline)):
                difference = (score := column.score(ours)).mean - column.score(theirs).mean
                if obstacle := bootstrap.obstacle(ours, theirs, column.split):
                    text = f"{difference:+{score.style}} ({obstacle})"
                    obstacles.add(obstacle)
                else:
                    low, high = resampling.interval(ours, theirs, column.split, column.metric)
                    text = f"{difference:+{score.style}} ({low:+{score.style}} to {high:+{score.style}})"
            row.append(text)
            record |= {str(column): _rounded(difference), f"{column} low": _rounded(low)}
            record |= {f"{column} high": _rounded(high), f"{column} no interval": obstacle}
    table.notes = [
        f"Each row's score less the baseline's, with a {bootstrap.CONFIDENCE:.0%} interval from a paired bootstrap: "
        f"{bootstrap.RESAMPLES:,} resamples of the scored rows and of the seeds. With one seed, it covers the choice "
        "of rows alone. It is not corrected for the number of comparisons.",
        *(f"'{name}': there is no interval, since {_OBSTACLES[name]}." for name in sorted(obstacles)),
    ]
    return table


def costs_table(variants: Sequence[Variant]) -> Table:
    header = ["Benchmark", "Method", "Settings", "Rate", "Rates tried", "Trained weights", "Training, s"]
    table, keys = Table("costs", "Rates and costs", header, [], 3), varied(variants)
    for benchmark in sorted({benchmark for variant in variants for benchmark in variant.entries}):
        for variant in (variant for variant in variants if benchmark in variant.entries):
            cell, tried = variant.entries[benchmark]
            rates = [f"{cell.rate:g}" if cell.weights else "", ", ".join(f"{rate:g}" for rate in tried)]
            costs = [f"{cell.weights:,}", f"{cell.seconds:,.1f}"]
            table.rows.append([benchmark, variant.method, variant.differences, *rates, *costs])
            table.records.append(
                {"benchmark": benchmark, **_described(variant, keys), "rate": cell.rate, "rates_tried": len(tried) or 1}
                | {"trained_weights": cell.weights, "train_seconds": round(cell.seconds, 3)}
                | {"hardware": "; ".join(hardware_of([cell]))}
            )
    hardware = hardware_of(entry.cell for variant in variants for entry in variant.entries.values())
    table.notes = ["Weights include the head and the gate. The time is that of one run, as a mean over seeds."]
    if len(hardware) > 1:
        table.notes.append(f"The times are from different hardware, and cannot be compared: {'; '.join(hardware)}.")
    return table


def _described(variant: Variant, keys: Sequence[str]) -> dict[str, object]:
    return {"method": variant.method} | {key: _plain(variant.settings.get(key)) for key in keys}


def _plain(value: Any) -> object:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value


def _rounded(value: float | None) -> float | None:
    """Six digits are what fp32 holds."""
    return None if value is None else float(f"{value:.6g}")
