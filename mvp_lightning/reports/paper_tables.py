"""Finished runs, laid out as the paper's tables."""

from collections.abc import Mapping
from statistics import mean
from string import ascii_lowercase
from typing import Any

import pandas as pd

from mvp_lightning.reports import paper
from mvp_lightning.reports.paper import BENCHMARKS, Layout, Row
from mvp_lightning.reports.runs import (
    BACKBONE,
    CONDITIONS,
    EPOCHS,
    FINE_TUNED,
    RATE,
    Spread,
    as_key,
    best_rows,
    hardware_notes,
    hardware_of,
    pivot,
    score_table,
    span,
    spell,
)
from mvp_lightning.reports.tables import Table, figure

OURS, PAPERS = "ours", "the paper's"
_COSTS = (
    "Parameters are the trained share of the backbone, head and gate included, and training time is the sum over the "
    "benchmarks."
)
_SIZE = ("budget", "data.train_rows", "data.eval_rows")


def runs_of(runs: pd.DataFrame, layout: Layout) -> pd.DataFrame:
    """Return the runs that have a row and a column in a table, whatever their budget."""
    is_on_a_file = runs.settings.map(lambda settings: bool(settings.get("data.train")))
    runs = runs[
        runs.scored & ~runs.tuning & ~is_on_a_file & runs.benchmark.isin(map(layout.data_of, layout.benchmarks))
    ]
    has_row = [any(is_of_row(run, row) for row in layout.rows) for run in runs.itertuples()]
    return runs[pd.Series(has_row, index=runs.index, dtype=bool)]


def _comparable_runs(runs: pd.DataFrame, layout: Layout) -> pd.DataFrame:
    """Return those of a table's runs that have the budget, the rows and the backbone of most of them."""
    runs = runs_of(runs, layout)
    sizes = runs.settings.map(lambda settings: as_key([settings[key] for key in _SIZE]))
    runs = runs[sizes == _commonest(sizes)]
    backbones = runs.settings.map(lambda settings: settings[BACKBONE])
    return runs[backbones.isin([_commonest(backbones[backbones != FINE_TUNED]), FINE_TUNED])]


def select(runs: pd.DataFrame, layout: Layout) -> pd.DataFrame:
    """The runs that fill a table, each with its `row`, its `column` and its `departures` from the row's settings.

    A place takes the runs that are closest to the row's settings. Scores play no part in the choice.
    """
    runs, chosen = _comparable_runs(runs, layout), []
    for row in layout.rows:
        of_method = runs[runs.method == row.method]
        for benchmark in layout.benchmarks:
            candidates = of_method[of_method.benchmark == layout.data_of(benchmark)]
            cells = [cell for _, cell in candidates.groupby("cell") if is_of_row(cell.iloc[0], row)]
            if cells:
                cell = min(cells, key=lambda cell: _distance(cell, row))
                departures = [departures_of(cell.iloc[0], row)] * len(cell)
                chosen.append(cell.assign(row=row.label, column=benchmark, departures=departures))
    return pd.concat(chosen, ignore_index=True) if chosen else runs.iloc[:0].assign(row="", column="", departures="")


def is_of_row(run: Any, row: Row) -> bool:
    """Whether the run has the row's method, and agrees on every option that tells that method's rows apart."""
    return run.method == row.method and all(
        run.settings.get(key) == row.settings[key] if key in row.settings else key not in run.overrides
        for key in paper.distinguishing_keys(row.method)
    )


def departures_of(run: Any, row: Row) -> dict[str, Any]:
    """The run's settings that are neither the row's, nor its method's defaults, nor tuned."""
    departures = {key: value for key, value in run.overrides.items() if key not in row.settings}
    departures |= {key: run.settings.get(key) for key, value in row.settings.items() if run.settings.get(key) != value}
    return {key: value for key, value in departures.items() if not (run.tuned and key in (RATE, EPOCHS))}


def _distance(cell: pd.DataFrame, row: Row) -> tuple[int, ...]:
    """Ties between departures go to tuned runs, then to those with more seeds, and then to the newest."""
    departures = departures_of(cell.iloc[0], row)
    of_method = len(departures.keys() - set(CONDITIONS))
    return of_method, len(departures), not cell.tuned.iloc[0], -len(cell), -cell.index.max()


def _commonest(values: pd.Series) -> Any:
    """Of values that are equally common, the newest run's."""
    return values[::-1].value_counts(sort=False).idxmax() if len(values) else None


class _Footnotes:
    """Marks the cells whose runs depart from their rows. What all the cells have in common is said once."""

    def __init__(self, runs: pd.DataFrame) -> None:
        departures = {(run.row, run.column): run.departures for run in runs.itertuples()}
        pretrained = [run.departures for run in runs.itertuples() if run.settings[BACKBONE] != FINE_TUNED]
        self._shared = {
            key: value
            for own in departures.values()
            for key, value in own.items()
            if all((key, value) in other.items() for other in (pretrained if key == BACKBONE else departures.values()))
        }
        self._texts = {
            place: spell({key: value for key, value in own.items() if key not in self._shared})
            for place, own in departures.items()
        }
        distinct = dict.fromkeys(filter(None, self._texts.values()))
        self._marks = {text: ascii_lowercase[at % 26] * (at // 26 + 1) for at, text in enumerate(distinct)}

    def marked(self, text: str, row: str, benchmark: str) -> str:
        mark = self._marks.get(self._texts.get((row, benchmark), ""))
        return f"{text} ({mark})" if text and mark else text

    @property
    def notes(self) -> list[str]:
        shared = [f"All these runs differ from the defaults in {spell(self._shared)}."] if self._shared else []
        return shared + [f"({mark}) The default was not run. This has {text}." for text, mark in self._marks.items()]


def accuracy_table(layout: Layout, runs: pd.DataFrame) -> Table:
    """A table of the paper, from the runs that `select` gave for it."""
    columns = [(benchmark, *split) for benchmark in layout.benchmarks for split in paper.splits_of(benchmark).items()]
    header = [layout.row_title, "Figures", *(title for _, _, title in columns), "Average", "Parameters", "Training, s"]
    table, footnotes = Table(layout.name, layout.title, header, []), _Footnotes(runs)
    spreads = pivot(accuracies(runs), "row", "column", "split")
    ours: dict[int, list[Spread | None]] = {}
    for row in layout.rows:
        of_row = runs[runs.row == row.label]
        papers = dict(zip(layout.benchmarks, row.figures, strict=False))
        scores = [spreads.get((row.label, benchmark, split)) for benchmark, split, _ in columns]
        texts = []
        for (benchmark, _, title), score in zip(columns, scores, strict=True):
            texts.append(footnotes.marked(str(score or ""), row.label, benchmark))
            record = _record(score, of_row[of_row.column == benchmark], papers.get(benchmark))
            table.records.append({"row": row.label, "column": title} | record)
        is_whole = of_row.column.nunique() == len(layout.benchmarks)
        overall = average(of_row) if is_whole else None
        cells = of_row.groupby("column")[["share", "seconds"]].mean()
        share = f"{100 * cells.share.mean():.3g}%" if len(cells) else ""
        seconds = f"{cells.seconds.sum():,.1f}" if is_whole else ""
        ours[len(table.rows)] = [*scores, overall]
        table.rows.append([row.label, OURS, *texts, str(overall or ""), share, seconds])
        if papers:
            figures = [str(papers[benchmark]) for benchmark, _, _ in columns]
            table.rows.append([row.label, PAPERS, *figures, f"{mean(row.figures):.1f}", row.share, ""])
    for place, column in enumerate(zip(*ours.values(), strict=True), table.labels):
        table.bold |= {(list(ours)[row], place) for row in best_rows(column)}
    table.notes = [
        f"{_conditions(runs)} {_COSTS}",
        *footnotes.notes,
        *filter(None, [layout.note]),
        *hardware_notes(runs),
    ]
    if any(row.figures for row in layout.rows):
        table.notes.append(
            "The paper trains RoBERTa-base on whole data sets for 5 or 10 epochs on 8 V100s. It gives one MNLI figure "
            "and does not name the split, so that stands under both. Its averages are computed here from its figures."
        )
    return table


def accuracies(runs: pd.DataFrame) -> pd.DataFrame:
    """The scores that the paper's tables show, from the runs that `select` gave."""
    scores = score_table(runs)
    is_shown = [split in paper.splits_of(column) for column, split in zip(scores.column, scores.split, strict=True)]
    return scores[(scores.metric == "accuracy") & pd.Series(is_shown, index=scores.index, dtype=bool)]


def average(runs: pd.DataFrame) -> Spread:
    """The accuracy over benchmarks, with MNLI's two splits as one. A deviation needs the same seeds on all of them."""
    by_seed = accuracies(runs).pivot_table("score", index="seed", columns="column")
    if by_seed.notna().all(axis=None):
        return Spread.of(by_seed.mean(axis=1))
    return Spread(float(by_seed.mean().mean()), None, int(by_seed.count().min()))


def _record(score: Spread | None, runs: pd.DataFrame, papers: float | None) -> dict[str, object]:
    run = next(runs.itertuples(), None)
    return {
        "accuracy": score and round(score.mean, 4),
        "deviation": score and score.deviation and round(score.deviation, 4),
        "seeds": score and score.seeds,
        "parameter_share": run and run.share,
        "train_seconds": run and round(float(runs.seconds.mean()), 3),
        "tuned": run and run.tuned,
        "paper_accuracy": papers,
        "hardware": run and hardware_of(runs),
        "departures": run and spell(run.departures),
    }


def _conditions(runs: pd.DataFrame) -> str:
    cells = runs.groupby(["row", "column"])
    tuned = cells.tuned.first().sum()
    rates = f"tuned on selection rows in {tuned} of {len(cells)} cells" if tuned else "not tuned"
    backbones = ", ".join(sorted({settings[BACKBONE] for settings in runs.settings}))
    return (
        f"Budget: {runs.budget.iloc[0] or 'none'}. Backbone: {backbones}. Seeds a cell: {span(cells.size())}; ± is the "
        f"sample standard deviation over seeds. Rates: {rates}. Our best of each column is bold."
    )


def glue_table(runs: pd.DataFrame) -> Table:
    """The GLUE table, which the paper does not have, from the runs that `select` gave for it."""
    layout, footnotes, scores = paper.GLUE, _Footnotes(runs), score_table(runs)
    is_reported = [split in own["data.splits"] for split, own in zip(scores.split, scores.settings, strict=True)]
    scores = scores[pd.Series(is_reported, index=scores.index) & (scores.main | (scores.column != "cola"))]
    cells = {place: list(pivot(own, "split", "metric").values()) for place, own in scores.groupby(["row", "column"])}
    header = ["Method", *paper.GLUE_TASKS.values(), "Average"]
    table = Table(layout.name, layout.title, header, [], 1, [layout.note, _conditions(runs), *footnotes.notes])
    means: list[list[Spread | None]] = []
    for row in layout.rows:
        own = {task: cells.get((row.label, task), []) for task in layout.benchmarks}
        texts = [footnotes.marked(" / ".join(map(str, spreads)), row.label, task) for task, spreads in own.items()]
        overall = f"{mean(mean(one.mean for one in task) for task in own.values()):.1f}" if all(texts) else ""
        table.rows.append([row.label, *texts, overall])
        means.append([Spread(mean(one.mean for one in task), None, 1) if task else None for task in own.values()])
        means[-1].append(Spread(float(overall), None, 1) if overall else None)
    for place, column in enumerate(zip(*means, strict=True), table.labels):
        table.bold |= {(best, place) for best in best_rows(column)}
    return table


GATE_COLUMNS = [f"{name}, {length}" for name in ("Rows", "Words", "Flesch") for length in (50, 25)]


def gate_figures(analysis: Mapping[str, Any]) -> list[str]:
    """The cells under `GATE_COLUMNS`."""
    return [figure(prompt[key]) for key in ("rows", "words", "flesch") for prompt in analysis["prompts"]]


def gate_table(runs: pd.DataFrame) -> Table:
    """Table 7, from one analysed run for each place: which prompt a row favours does not carry over seeds."""
    table = Table("table7", paper.ANALYSED.title, ["Benchmark", "Figures", *GATE_COLUMNS], [])
    footnotes = _Footnotes(runs)
    for benchmark, title in BENCHMARKS.items():
        for run in runs[runs.column == benchmark].itertuples():
            label = footnotes.marked(OURS + reading_of(run), run.row, benchmark)
            table.rows.append([title, label, *gate_figures(run.record.analysis)])
        papers = [str(value) for pair in zip(*paper.TABLE_7[benchmark], strict=True) for value in pair]
        table.rows.append([title, PAPERS, *papers])
    table.notes = ["The first seed, on MNLI's mismatched split. 'none' means that no row favours the prompt."]
    table.notes += footnotes.notes
    flat = [
        BENCHMARKS[run.column] + reading_of(run) for run in runs.itertuples() if run.record.analysis["hardly_varies"]
    ]
    if flat:
        table.notes.append(f"The gate hardly varies on {'; '.join(flat)}, so the division of rows means little there.")
    return table


def reading_of(run: Any) -> str:
    """The words that follow a label in Table 7, where the run does not take Eq. 13 as written."""
    return ", normalised" if run.settings["model.method.normalised"] else ""
