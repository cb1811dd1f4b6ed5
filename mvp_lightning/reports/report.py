"""A report: a comparison of any finished runs, and the paper's tables and figures that they fill."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from mvp_lightning import atomic
from mvp_lightning.errors import MVPError
from mvp_lightning.packs.predictor import Predictor
from mvp_lightning.plotting import save_figure
from mvp_lightning.reports import gates, paper, paper_tables, plots, variants
from mvp_lightning.reports.comparison import Comparison, conditions_table, every_run_table
from mvp_lightning.reports.outputs import OutputFolder
from mvp_lightning.reports.publishing import publish, wandb_mode
from mvp_lightning.reports.rows import split_rows
from mvp_lightning.reports.runs import run_table
from mvp_lightning.reports.sources import keep_records, open_kept, read_records
from mvp_lightning.reports.tables import Table
from mvp_lightning.runs.records import Record
from mvp_lightning.runs.run_dir import RunDir

log = logging.getLogger(__name__)
PAGE = "report.md"
_OPENING = "# Results\n\nA cell with no run is empty. Any row marked 'the paper's' has the paper's figures.\n"
_PLOTS = {"table3": {"table3": plots.by_method, "time": plots.by_time}, "figure2": {"figure2": plots.by_length}}
"""The pictures of the paper's tables, by the table's name and then by their own."""


class Report(NamedTuple):
    runs: int
    page: Path
    in_wandb: str | None = None
    """The address of the report's W&B run, or the command that uploads it."""

    def __str__(self) -> str:
        return f"{self.runs} runs: {self.page}" + (f"\nW&B: {self.in_wandb}" if self.in_wandb else "")


def report_folder(out: Path) -> OutputFolder:
    """Refuses, before any long work, a folder in which a user's file has the name of one that every report writes."""
    folder = OutputFolder(out, "report")
    folder.require_writable([PAGE, "runs.csv", "runs.tex", "conditions.csv", "conditions.tex"])
    return folder


def write_report(
    sources: Sequence[str | Path],
    out: Path | None = None,
    keep: Path | None = None,
    analyze: bool = False,
    baseline: str | None = None,
    names: Sequence[Sequence[str]] = (),
    to_wandb: bool = False,
    further: Sequence[Record] = (),
) -> Report:
    """The arguments are the flags of `mvp report`, and any `further` runs than those of the sources."""
    records = [*further, *(task for source in sources for record in read_records(source) for task in record.parts)]
    if not records:
        raise MVPError(f"There is no finished run in {', '.join(map(str, sources))}.")
    if keep:
        open_kept(keep)
    first = Path(sources[0])
    out = out or (first if first.is_dir() else Path("reports", first.stem))
    folder, mode = report_folder(out), wandb_mode() if to_wandb else None
    runs = run_table(records)
    tables = [*_comparisons(runs, baseline, names), *_paper_tables(runs, analyze)]
    tables += [conditions_table(runs), every_run_table(runs)]

    with folder.replacing() as draft:
        for table in tables:
            atomic.write_text(draft / f"{table.name}.csv", table.csv())
            atomic.write_text(draft / f"{table.name}.tex", table.latex())
            for name, figure in table.plots.items():
                save_figure(figure, draft / f"{name}.png", draft / f"{name}.pdf")
        atomic.write_text(draft / PAGE, "\n".join([_OPENING, *(table.markdown() for table in tables)]))
    if keep:
        keep_records(keep, records)
    sweep = next((Path(source).as_posix() for source in sources if not Path(source).exists()), None)
    address = publish(tables, out / PAGE, first.resolve().stem, mode, sweep) if mode else None
    return Report(len(runs), out / PAGE, address)


def lacks_analysis(record: Record) -> bool:
    """Whether Table 7 looks into a kept run, and that was kept before its gate was analysed."""
    if record.analysis or record.settings["tuning"]:
        return False
    return not paper_tables.runs_of(run_table([record]), paper.ANALYSED).empty


def _comparisons(runs: pd.DataFrame, baseline: str | None, names: Sequence[Sequence[str]]) -> list[Table]:
    """The tables that compare any runs."""
    rows = variants.variants_of(runs, names)
    reference = None if baseline is None else variants.find(rows, baseline, "--baseline")
    if not rows:
        return []
    comparison = Comparison(rows)
    scores, costs = comparison.scores_table(), comparison.costs_table()
    if len(rows) > plots.MAX_VARIANTS:
        costs.hints.append(f"The plots of costs take at most {plots.MAX_VARIANTS} rows. Report fewer runs for them.")
    elif len(rows) > 1:
        costs.plots["comparison_time"] = plots.variants_by_cost(comparison, "seconds")
        costs.plots["comparison_weights"] = plots.variants_by_cost(comparison, "weights")
    if reference:
        return [scores, comparison.differences_table(reference), costs]
    if len(rows) > 1:
        scores.hints.append("For differences with intervals, name one of these rows with --baseline.")
    return [scores, costs]


def _paper_tables(runs: pd.DataFrame, analyze: bool) -> list[Table]:
    """The tables that have runs of their own. Rows that an earlier table shows do not call for a later one."""
    tables: list[Table] = []
    shown: set[int] = set()
    for layout in [*paper.LAYOUTS, paper.GLUE]:
        selected = paper_tables.select(runs, layout)
        if set(selected.cell) <= shown:
            continue
        shown |= set(selected.cell)
        if layout is paper.GLUE:
            tables.append(paper_tables.glue_table(selected))
        else:
            tables.append(paper_tables.accuracy_table(layout, selected))
        tables[-1].plots = {name: plot(selected) for name, plot in _PLOTS.get(layout.name, {}).items()}
    if len(analysed := _analysed(paper_tables.select(runs, paper.ANALYSED), analyze)):
        first_seeds = analysed.sort_values("seed", kind="stable").drop_duplicates(["row", "column"]).sort_index()
        table = paper_tables.gate_table(first_seeds)
        table.plots["table7"] = plots.by_gate(first_seeds)
        tables.insert(sum(other.name.startswith("table") for other in tables), table)
    return tables


def _analysed(runs: pd.DataFrame, make_missing: bool) -> pd.DataFrame:
    """Return the runs whose records have an analysis of their gate. Each is kept in its run directory."""
    for record in runs.record:
        if record.path:
            record.analysis = _analysis_in(RunDir(record.path), make_missing)
    return runs[runs.record.map(lambda record: bool(record.analysis)).astype(bool)]


def _analysis_in(run: RunDir, make_missing: bool) -> dict[str, Any] | None:
    file = run.path / gates.ANALYSIS
    if make_missing and not file.is_file():
        log.info("Analysing the gate of %s", run.path)
        rows = split_rows(run.config)
        atomic.write_json(file, gates.analyse(Predictor.load(run.path), rows))
    return json.loads(file.read_bytes()) if file.is_file() else None
