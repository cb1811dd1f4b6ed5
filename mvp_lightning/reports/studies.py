"""The tables of docs/results.md: which runs count for each, and how the part that has been run is laid out."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from mvp_lightning.reports import paper, paper_tables, plots
from mvp_lightning.reports.paper import BENCHMARKS, Layout, Row
from mvp_lightning.reports.runs import BACKBONE, hardware_of, pivot, run_table, span
from mvp_lightning.reports.tables import Table
from mvp_lightning.runs.records import Record
from mvp_lightning.runs.tuning import is_at_chance

BUDGET = "small"


class Study(NamedTuple):
    """One of the paper's tables, as `make reproduce-NAME BUDGET=small` runs it."""

    layout: Layout
    backbone: str = "distilbert/distilroberta-base"
    benchmarks: Sequence[str] = ("sst2",)
    seeds: int = 3
    """A cell is shown once it has so many."""

    @property
    def name(self) -> str:
        """Its number in the paper, such as "Table 3"."""
        return self.layout.title.partition(".")[0]


TABLE_3 = Study(paper.TABLE_3, "FacebookAI/roberta-base", paper.FIVE, seeds=1)
FIGURE_2, TABLE_5, TABLE_6, TABLE_7 = map(Study, [paper.FIGURE_2, paper.TABLE_5, paper.TABLE_6, paper.ANALYSED])
STUDIES = [TABLE_3, FIGURE_2, TABLE_5, TABLE_6, TABLE_7]


def finished_cells(study: Study, records: Sequence[Record]) -> pd.DataFrame:
    """Return the runs of a study's finished cells, each with its `row` and its `column`.

    A run counts if it has the row's settings and no others, and the rate that won on the selection rows.
    """
    records = [
        record
        for record in records
        if (record.identity.budget, record.settings["model"]["backbone"]) == (BUDGET, study.backbone)
        and record.identity.benchmark in study.benchmarks
        and not record.identity.plugins
    ]
    cells = []
    if records:
        runs = paper_tables.runs_of(run_table(_on_one_copy(records)), study.layout)
        for row in study.layout.rows:
            own = runs.loc[[run.Index for run in runs.itertuples() if _counts(run, row, study)]]
            cells += [cell.assign(row=row.label, column=name) for name, cell in own.groupby("benchmark")]
    cells = [cell for cell in cells if len(cell) >= study.seeds]
    return pd.concat(cells, ignore_index=True) if cells else pd.DataFrame(columns=["row", "column"])


def _counts(run: pd.Series, row: Row, study: Study) -> bool:
    return (
        paper_tables.is_of_row(run, row)
        and paper_tables.departures_of(run, row).keys() <= {BACKBONE}
        and (run.tuned or not run.weights)
        and (study is not TABLE_7 or bool(run.record.analysis))
    )


def _on_one_copy(records: Sequence[Record]) -> list[Record]:
    """Copies of a data set may have other rows. Keep the runs on each benchmark's most used copy, or its newest."""
    newest_first = sorted(records, key=lambda record: -record.finished_at)
    uses = Counter((record.identity.benchmark, record.identity.data) for record in newest_first)
    copies = dict(copy for copy, _ in reversed(uses.most_common()))
    return [record for record in records if record.identity.data == copies[record.identity.benchmark]]


def missing_parts(study: Study, runs: pd.DataFrame) -> list[str]:
    """Name what a study still lacks, in words that fit in a list."""
    if runs.empty:
        return [study.name]
    total, lacking = len(study.layout.rows), defaultdict(list)
    for benchmark in study.benchmarks:
        if count := total - runs[runs.column == benchmark].row.nunique():
            lacking[count].append(BENCHMARKS[benchmark])
    return [
        (study.name if count == total else f"{count} of the {total} rows of {study.name}") + f" on {in_words(names)}"
        for count, names in sorted(lacking.items())
    ]


def in_words(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]


def study_tables(study: Study, runs: pd.DataFrame) -> list[Table]:
    """Lay the finished cells out with none empty: rows share a table if they have the same benchmarks."""
    if runs.empty:
        return []
    if study is TABLE_7:
        return [_gate_table(runs)]
    parts = defaultdict(list)
    for label, own in runs.groupby("row", sort=False):
        parts[frozenset(own.column)].append(label)
    widest_first = sorted(parts, key=len, reverse=True)
    tables = [_accuracy_table(study, runs[runs.row.isin(parts[names])]) for names in widest_first]
    if study is FIGURE_2:
        tables[0].plots["figure2"] = plots.by_length(runs)
    return tables


def _accuracy_table(study: Study, runs: pd.DataFrame) -> Table:
    benchmarks = [name for name in study.benchmarks if name in set(runs.column)]
    layout, rows = study.layout, [row for row in study.layout.rows if row.label in set(runs.row)]
    columns = [(benchmark, *split) for benchmark in benchmarks for split in paper.splits_of(benchmark).items()]
    has_average = benchmarks == paper.FIVE
    labels = [layout.row_title, "Template"] if study is TABLE_3 else [layout.row_title]
    header = [*labels, *(title for *_, title in columns), *(["Average"] if has_average else [])]
    table = Table(layout.name, _title(study, runs), [*header, "Trained weights", "Learning rate"], [], len(labels))
    scores = pivot(paper_tables.accuracies(runs), "row", "column", "split")
    for row in rows:
        own, papers = runs[runs.row == row.label], dict(zip(layout.benchmarks, row.figures, strict=False))
        cells = [row.label, "yes" if own.settings.iloc[0]["data.template"] else "no"][: len(labels)]
        for benchmark, split, _ in columns:
            mark = "†" if any(map(is_at_chance, own[own.column == benchmark].record)) else ""
            cells.append(f"{scores[row.label, benchmark, split]}{mark}" + (f" ({papers[benchmark]})" if papers else ""))
        if has_average:
            average = f" ({sum(row.figures) / len(row.figures):.1f})" if papers else ""
            cells.append(f"{paper_tables.average(own)}{average}")
        each = own.groupby("column")[["share", "rate"]].first().loc[benchmarks]
        rates = " / ".join(f"{rate:g}" for rate in each.rate) if each.share.any() else "none"
        table.rows.append([*cells, f"{100 * each.share.mean():.3g}%", rates])
    table.notes = [_conditions(study, runs)]
    if any(map(is_at_chance, runs.record)):
        table.notes.append("† A run did not learn: on the selection rows, it did no better than a guess.")
    if any(row.figures for row in rows):
        mnli = " It gives one for MNLI, and does not name the split." if "mnli" in benchmarks else ""
        table.notes.append(f"In brackets is the paper's figure, for RoBERTa-base on the whole data set.{mnli}")
    return table


def _gate_table(runs: pd.DataFrame) -> Table:
    header = [TABLE_7.layout.row_title, "Seed", *paper_tables.GATE_COLUMNS, "Standard deviation of a gate weight"]
    table = Table(TABLE_7.layout.name, _title(TABLE_7, runs), header, [])
    for run in runs.sort_values(["row", "seed"]).itertuples():
        analysis = run.record.analysis
        deviation = analysis["prompts"][0]["weight_deviation"]
        table.rows.append([run.row, str(run.seed), *paper_tables.gate_figures(analysis), f"{deviation:.3f}"])
    papers = (f"{long:g} and {short:g}" for long, short in zip(*paper.TABLE_7["sst2"], strict=True))
    table.notes = [
        _conditions(TABLE_7, runs),
        "The paper has {} examples, with {} words and Flesch scores of {}. The picture is of the first seed.".format(
            *papers
        ),
    ]
    table.plots["table7"] = plots.by_gate(runs.sort_values(["row", "seed"]).drop_duplicates("row"))
    return table


def _title(study: Study, runs: pd.DataFrame) -> str:
    """A table that is not whole says so, and says which part it is."""
    rows, total = runs.row.nunique(), len(study.layout.rows)
    names = [BENCHMARKS[name] for name in study.benchmarks if name in set(runs.column)]
    if rows == total and len(names) == len(study.benchmarks):
        return study.layout.title
    which = "all its rows" if rows == total else f"{rows} of its {total} rows"
    return f"Part of {study.name}: {which}, on {in_words(names)}"


def _conditions(study: Study, runs: pd.DataFrame) -> str:
    """Say on what the runs were trained and scored, and on which hardware. The splits' sizes show a partial copy."""
    sentences = [f"{study.backbone}, for one epoch."]
    for name in study.benchmarks:
        if results := [record.results for record in runs[runs.column == name].record]:
            trained = max(own["train"]["rows"] for own in results)
            splits, metrics = results[0]["splits"], results[0]["metrics"]
            scored = [f"{metrics[split]['rows']:,} of {splits[split]['size']:,}" for split in paper.splits_of(name)]
            sentences.append(
                f"{BENCHMARKS[name]}: {trained:,} of {splits['train']['size']:,} training examples, "
                f"and {in_words(scored)} scored."
            )
    seeds = span(runs.groupby(["row", "column"]).size())
    sentences.append("One seed." if seeds == "1" else f"Seeds: {seeds}; ± is their standard deviation.")
    return " ".join([*sentences, f"Hardware: {hardware_of(runs)}."])
