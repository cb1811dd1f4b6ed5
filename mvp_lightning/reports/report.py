"""A report: a comparison of any finished runs, and the paper's tables and figures that they fill."""

import json
import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mvp_lightning import atomic
from mvp_lightning.errors import MVPError
from mvp_lightning.packs.loading import Host
from mvp_lightning.reports import archive, comparison, gates, glue, paper, plots, results, variants
from mvp_lightning.reports.cells import Cell, Cells
from mvp_lightning.reports.data_settings import data_options
from mvp_lightning.reports.rows import split_rows
from mvp_lightning.reports.sources import read_records
from mvp_lightning.reports.tables import Table, markdown_text
from mvp_lightning.runs.run_dir import RunDir

log = logging.getLogger(__name__)
_PLOTS = {"table3": {"table3": plots.by_method, "time": plots.by_time}, "figure2": {"figure2": plots.by_length}}
"""For a table, its pictures by name."""
_COST_PLOTS = {"comparison_time": plots.variants_by_time, "comparison_weights": plots.variants_by_weights}


class Report(NamedTuple):
    runs: int
    page: Path

    def __str__(self) -> str:
        return f"{self.runs} runs: {self.page}"


def write_report(
    sources: Sequence[str | Path],
    out: Path | None = None,
    keep: Path | None = None,
    analyze: bool = False,
    baseline: str | None = None,
) -> Report:
    """The arguments are the flags of `mvp report`."""
    records = [record for source in sources for record in read_records(source)]
    if not records:
        raise MVPError(f"There is no finished run in {', '.join(map(str, sources))}.")
    if keep and keep.exists():
        archive.read(keep)  # Some other file is refused before the long work.
    first = Path(sources[0])
    out = out or (first if first.is_dir() else Path("reports", first.stem))
    tables, pictures = _draw(Cells(records), out, analyze, baseline)

    sections = ["# Results\n\nA cell with no run is empty. Any row marked 'the paper's' has the paper's figures.\n"]
    for table in tables:
        atomic.write_text(out / f"{table.name}.csv", table.csv())
        atomic.write_text(out / f"{table.name}.tex", table.latex())
        images = (f"\n![{markdown_text(table.title)}]({png}.png)\n" for png in pictures[table.name])
        sections.append(table.markdown() + "".join(images))
    atomic.write_text(out / "report.md", "\n".join(sections))
    if keep:
        archive.add(keep, records)
    return Report(len(records), out / "report.md")


def _draw(cells: Cells, out: Path, analyze: bool, baseline: str | None) -> tuple[list[Table], dict[str, list[str]]]:
    """Saves the pictures. Returns the tables, and for each the names of its pictures."""
    tables: list[Table] = []
    pictures: dict[str, list[str]] = defaultdict(list)
    compared, pictures["costs"] = _compare(cells, out, baseline)
    shown: list[Cell] = []
    for layout in paper.LAYOUTS:
        found = results.find_cells(cells, layout)
        # One row that another table shares does not call for this table.
        if len({label for label, _ in found}) > (layout.name == "regularisers"):
            tables.append(results.accuracy_table(layout, found, cells))
            shown += found.values()
            for name, plot in _PLOTS.get(layout.name, {}).items():
                plot(found, out / f"{name}.png")
                pictures[layout.name].append(name)
    if glue_cells := glue.find_cells(cells):
        tables.append(glue.table(glue_cells))
        shown += glue_cells.values()
    if analyses := _analyses(cells, analyze):
        after = sum(table.name.startswith("table") for table in tables)
        tables.insert(after, results.gate_table(analyses))
        plots.gate_weights({paper.BENCHMARKS[name]: found for name, found in analyses.items()}, out / "table7.png")
        pictures["table7"].append("table7")
    conditions = results.conditions_table(shown or cells.everything)
    return [conditions, *tables, *compared, results.every_run_table(cells)], pictures


def _compare(cells: Cells, out: Path, baseline: str | None) -> tuple[list[Table], list[str]]:
    """The tables of any runs, and the names of the pictures of their costs."""
    rows = variants.variants_of(cells)
    differences = [] if baseline is None else [comparison.differences_table(rows, variants.find(rows, baseline))]
    if not rows:
        return [], []
    scores, costs = comparison.scores_table(rows), comparison.costs_table(rows)
    if len(rows) > 1 and not differences:
        scores.notes.append("For differences with intervals, name one of these rows with --baseline.")
    if len(rows) > plots.MOST_VARIANTS:
        costs.notes.append(f"The plots of costs take at most {plots.MOST_VARIANTS} rows. Report fewer runs for them.")
    drawn = _COST_PLOTS if 1 < len(rows) <= plots.MOST_VARIANTS else {}
    for name, plot in drawn.items():
        plot(rows, out / f"{name}.png")
    return [scores, *differences, costs], list(drawn)


def _analyses(cells: Cells, make_missing: bool) -> dict[str, dict[str, Any]]:
    """Of the first seed of Table 7's row. Each is kept in its run directory."""
    found = {}
    for (_, benchmark), cell in results.find_cells(cells, paper.ANALYSED).items():
        run = min(cell.runs, key=lambda run: run.seed)
        if run.path:
            run.analysis = _analysis_in(RunDir(run.path), make_missing)
        if run.analysis:
            found[benchmark] = run.analysis
    return found


def _analysis_in(run: RunDir, make_missing: bool) -> dict[str, Any] | None:
    file = run.path / gates.ANALYSIS
    if make_missing and not file.is_file():
        log.info("Analysing the gate of %s", run.path)
        rows = split_rows(data_options(run.config))
        (pack,) = Host([run.path]).packs.values()
        atomic.write_json(file, gates.analyse(pack, rows))
    return json.loads(file.read_bytes()) if file.is_file() else None
