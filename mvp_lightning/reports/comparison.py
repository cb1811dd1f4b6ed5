"""The tables of any runs: their scores, their differences from a baseline, their costs and their conditions."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

from mvp_lightning.reports import bootstrap
from mvp_lightning.reports.runs import (
    BACKBONE,
    EPOCHS,
    Spread,
    as_key,
    as_text,
    best_rows,
    hardware_notes,
    hardware_of,
    pivot,
    scale,
    score_table,
    span,
    spell,
)
from mvp_lightning.reports.tables import Table
from mvp_lightning.reports.variants import REPEAT, Variant, shared_overrides, usual_conditions, varied

_OBSTACLES = {
    bootstrap.NO_ANSWERS: "a run has no answers.npz. W&B keeps none, and a .jsonl file only what accuracy needs",
    bootstrap.OTHER_ROWS: "the runs did not score the same rows",
    bootstrap.OWN_METRIC: "a report does not import the class of a metric",
}


class Column(NamedTuple):
    """A reported split, with the metric that its runs name first."""

    benchmark: str
    split: str
    metric: str

    def __str__(self) -> str:
        return f"{self.benchmark} {self.split} ({self.metric})"


class Comparison:
    """The scores of some variants, with a row for each variant and a column for each reported split."""

    def __init__(self, variants: Sequence[Variant]) -> None:
        self.variants, self.keys = variants, varied(variants)
        self.runs = pd.concat(variant.runs.assign(row=row) for row, variant in enumerate(variants))
        self.scores = score_table(self.runs)
        main = self.scores[self.scores.main][list(Column._fields)].drop_duplicates()
        self.columns = [Column(*column) for column in main.sort_values("benchmark", kind="stable").to_numpy()]
        self._spreads = pivot(self.scores, "row", *Column._fields)

    def score(self, row: int, column: Column) -> Spread | None:
        return self._spreads.get((row, *column))

    def scores_table(self) -> Table:
        header = [*self._label_header, *map(str, self.columns), "Trained weights", "Seeds"]
        table = Table("comparison", "Comparison", header, [], len(self._label_header), self._notes())
        for row, variant in enumerate(self.variants):
            scores = [self.score(row, column) for column in self.columns]
            weights = round(variant.runs.groupby("benchmark").weights.mean().mean())
            seeds = span(score.seeds for score in scores if score)
            table.rows.append([*self._labels(variant), *(str(score or "") for score in scores), f"{weights:,}", seeds])
            record = self._record(variant)
            for column, score in zip(self.columns, scores, strict=True):
                record[str(column)] = score and _rounded(score.mean)
                record[f"{column} deviation"] = score and _rounded(score.deviation)
                record[f"{column} seeds"] = score and score.seeds
            table.records.append(record | {"trained_weights": weights})
        for place, column in enumerate(self.columns, table.labels):
            scores = [self.score(row, column) for row in range(len(self.variants))]
            table.bold |= {(row, place) for row in best_rows(scores)}
        return table

    def differences_table(self, baseline: Variant) -> Table:
        base = self.variants.index(baseline)
        columns = [column for column in self.columns if self.score(base, column)]
        header = [*self._label_header, *map(str, columns)]
        table = Table("differences", f"Difference from {baseline.label}", header, [], len(self._label_header))
        resampling, obstacles = bootstrap.Bootstrap(), set()
        for row, variant in enumerate(self.variants):
            if variant is baseline or not any(self.score(row, column) for column in columns):
                continue
            cells, record = self._labels(variant), self._record(variant)
            for column in columns:
                text, difference, low, high, obstacle = "", None, None, None, None
                if (ours := self.score(row, column)) and (theirs := self.score(base, column)):
                    difference, style = ours.mean - theirs.mean, f"+{ours.style}"
                    sides = [list(_on(side, column.benchmark).record) for side in (variant, baseline)]
                    if obstacle := bootstrap.obstacle(sides[0], sides[1], column.split, column.metric):
                        text = f"{difference:{style}} ({obstacle})"
                        obstacles.add(obstacle)
                    else:
                        low, high = resampling.interval(sides[0], sides[1], column.split, column.metric)
                        text = f"{difference:{style}} ({low:{style}} to {high:{style}})"
                cells.append(text)
                record |= {str(column): _rounded(difference), f"{column} low": _rounded(low)}
                record |= {f"{column} high": _rounded(high), f"{column} no interval": obstacle}
            table.rows.append(cells)
            table.records.append(record)
        table.notes = [
            f"Each row's score less the baseline's, with a {bootstrap.CONFIDENCE:.0%} interval from a paired "
            f"bootstrap: {bootstrap.RESAMPLES:,} resamples of the scored rows and of the seeds. With one seed, it "
            "covers the choice of rows alone. It is not corrected for the number of comparisons.",
            *(f"'{name}': there is no interval, since {_OBSTACLES[name]}." for name in sorted(obstacles)),
        ]
        return table

    def costs_table(self) -> Table:
        header = ["Benchmark", *self._label_header, "Rate", "Rates tried", "Trained weights", "Training, s"]
        table = Table("costs", "Rates and costs", header, [], 1 + len(self._label_header))
        for (benchmark, row), runs in self.runs.groupby(["benchmark", "row"]):
            variant, run, seconds = self.variants[row], next(runs.itertuples()), float(runs.seconds.mean())
            rates = [f"{run.rate:g}" if run.weights else "", ", ".join(f"{rate:g}" for rate in run.rates_tried)]
            table.rows.append([benchmark, *self._labels(variant), *rates, f"{run.weights:,}", f"{seconds:,.1f}"])
            table.records.append(
                {"benchmark": benchmark, **self._record(variant), "rate": run.rate}
                | {"rates_tried": len(run.rates_tried) or 1, "trained_weights": run.weights}
                | {"train_seconds": round(seconds, 3), "hardware": hardware_of(runs)}
            )
        table.notes = ["Weights include the head and the gate. The time is that of one run, as a mean over seeds."]
        table.notes += hardware_notes(self.runs)
        return table

    @property
    def _label_header(self) -> list[str]:
        has_settings = any(variant.shown and not variant.name for variant in self.variants)
        return ["Method", "Settings"] if has_settings else ["Method"]

    def _labels(self, variant: Variant) -> list[str]:
        labels = [variant.name, ""] if variant.name else [variant.method, variant.differences]
        return labels[: len(self._label_header)]

    def _record(self, variant: Variant) -> dict[str, object]:
        name = {"name": variant.name} if any(one.name for one in self.variants) else {}
        return name | {"method": variant.method} | {key: _as_cell(variant.value(key)) for key in self.keys}

    def _notes(self) -> list[str]:
        notes = [
            "Scores are times 100, except errors, and ± is the sample standard deviation over seeds. The best of each "
            "column is bold. Trained weights include the head and the gate, as a mean over the benchmarks."
        ]
        if shared := shared_overrides(self.variants):
            notes.append(f"All rows have {spell(shared)}.")
        if usual := usual_conditions(self.variants):
            notes.append(f"The conditions differ. Unless a row says otherwise: {spell(usual)}.")
        for variant in self.variants:
            if variant.name and (unusual := {key: variant.value(key) for key in variant.shown if key in usual}):
                notes.append(f"{variant.name} has {spell(unusual)}.")
        if any(len(rates) > 1 for rates in self.runs.rates_tried):
            notes.append("Where several rates were tried, the row has the one that did best on the selection rows.")
        if REPEAT in self.keys:
            notes.append(f"'{REPEAT}' numbers runs with the same settings and other data or plugin code, oldest first.")
        return notes


def conditions_table(runs: pd.DataFrame) -> Table:
    """The rows that the runs trained and scored on, with their budgets, backbones and hardware."""
    rows = set()
    for record in runs.record:
        results = record.results
        used = {"train": results["train"]["rows"], "selection": (results["selection"] or {}).get("rows", 0)}
        used |= {split: metrics["rows"] for split, metrics in results["metrics"].items()}
        for split, count in used.items():
            if count and split in results["splits"]:
                rows.add((record.identity.benchmark, split, f"{count:,}", f"{results['splits'][split]['size']:,}"))

    def values(key: str) -> str:
        return ", ".join(sorted({as_text(settings[key]) for settings in runs.settings if settings[key]})) or "none"

    notes = [
        f"Budget: {values('budget')}. Backbone: {values(BACKBONE)}. Epochs: {values(EPOCHS)}. "
        f"Batch size: {values('data.batch_size')}. Hardware: {hardware_of(runs)}."
    ]
    if "smoke" in set(runs.budget):
        notes.append("The smoke budget only checks the plumbing: its scores mean nothing.")
    header = ["Benchmark", "Split", "Rows used", "Rows in the split that was read"]
    return Table("conditions", "Conditions", header, sorted(map(list, rows)), notes=notes)


def every_run_table(runs: pd.DataFrame) -> Table:
    """A row for each choice of settings on each split, including the runs that no other table has a place for."""
    header = ["Benchmark", "Method", "Settings", "Split", "Accuracy", "Selection", "Seeds", "Other metrics"]
    notes = ["Settings are those that vary between runs of one method on one benchmark."]
    table, spreads = (
        Table("runs", "Every run", header, [], 4, notes),
        pivot(score_table(runs), "cell", "split", "metric"),
    )
    for (benchmark, method), peers in runs.groupby(["benchmark", "method"]):
        keys = dict.fromkeys(["budget", "tuning", *(key for overrides in peers.overrides for key in overrides)])
        differing = [key for key in keys if len({as_key(settings.get(key)) for settings in peers.settings}) > 1]
        for cell, seeds in peers.groupby("cell"):
            run = next(seeds.itertuples())
            labels = [benchmark, method, spell({key: run.settings[key] for key in differing if key in run.settings})]
            for split, metrics in (run.record.results["metrics"] or {"": {}}).items():
                scores = {metric: str(spreads[cell, split, metric]) for metric in metrics if metric != "rows"}
                accuracy, others = scores.pop("accuracy", ""), ", ".join(map(" ".join, scores.items()))
                table.rows.append([*labels, split, accuracy, _selection_score(seeds), str(len(seeds)), others])
    table.rows.sort()
    return table


def _selection_score(runs: pd.DataFrame) -> str:
    scores = [record.results["selection"] or {} for record in runs.record]
    metric = next((name for name in scores[0] if name != "epoch"), None)
    return str(Spread.of((scale(metric) * own[metric] for own in scores), metric)) if metric else ""


def _on(variant: Variant, benchmark: str) -> pd.DataFrame:
    return variant.runs[variant.runs.benchmark == benchmark]


def _as_cell(value: Any) -> object:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value


def _rounded(value: float | None) -> float | None:
    """Six digits are what fp32 holds."""
    return None if value is None else float(f"{value:.6g}")
