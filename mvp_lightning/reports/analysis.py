"""The analysis of one pack's gate, as a table, its figures and a plot."""

from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from mvp_lightning import atomic
from mvp_lightning.errors import MVPError
from mvp_lightning.kinds import KINDS
from mvp_lightning.packs.manifest import read_manifest
from mvp_lightning.packs.predictor import Predictor
from mvp_lightning.plotting import save_figure
from mvp_lightning.reports import depths, gates, plots
from mvp_lightning.reports.outputs import OutputFolder
from mvp_lightning.reports.rows import Rows, split_rows
from mvp_lightning.reports.tables import Table, figure


class GateAnalysis:
    """Of the pack in `folder`. Only `write` loads the model, so the rows are checked first."""

    def __init__(self, folder: Path, backbone: str | None = None, plugins: Sequence[str] = ()) -> None:
        self.folder, self.backbone, self.plugins = folder, backbone, plugins
        self.manifest = read_manifest(folder)
        if not KINDS[self.manifest.task].single_label:
            raise MVPError(
                f"`mvp analyze` is for tasks with one label a row, and the pack {folder} is for {self.manifest.task}."
            )

    def split_rows(self, benchmark: str | None = None, split: str | None = None, rows: int | None = None) -> Rows:
        """By default those that the pack's run reported."""
        config = self.folder.parent / "config.yaml"
        if not benchmark and not config.is_file():
            raise MVPError(f"{self.folder} is not inside a run directory. Name the rows with --input or --benchmark.")
        return split_rows(benchmark or config, split, rows)

    def write(self, rows: Rows, out: Path | None = None) -> tuple[str, Path]:
        """Returns the table in Markdown, and its folder."""
        predictor = Predictor.load(self.folder, backbone=self.backbone, plugins=self.plugins)
        pack = predictor.pack()
        out = out or next(path for number in count(1) if not (path := Path("analysis", str(number))).exists())
        if pack.model.exits and not pack.manifest.members:
            (folder := OutputFolder(out, "depths")).require_writable(["depths.json", "depths.md", "depths.png"])
            with folder.replacing(private=True) as draft:  # The table quotes some of the rows.
                text = depths.write(depths.analyse(predictor, rows), draft)
            return text, out
        if len(getattr(pack.model.method, "lengths", ())) < 2 and not pack.manifest.members:
            raise MVPError(
                f"The pack {self.folder} has no gate. Only a mixture of two or more prompts has one, "
                "as --model.method mvp trains."
            )
        (folder := OutputFolder(out, "analysis")).require_writable([gates.ANALYSIS, "analysis.md", "gate.png"])
        analysis = gates.analyse(predictor, rows)
        tables = [_packs_table(analysis), _table(analysis)] if "packs" in analysis else [_table(analysis)]
        text = "\n".join(table.markdown() for table in tables)
        with folder.replacing() as draft:
            atomic.write_json(draft / gates.ANALYSIS, analysis)
            atomic.write_text(draft / "analysis.md", text)
            save_figure(plots.gate_weights({self.manifest.name: analysis}), draft / "gate.png", draft / "gate.pdf")
        return text, out


def _weight(found: Mapping[str, Any]) -> str:
    return f"{found['weight_mean']:.3f} ± {found['weight_deviation']:.3f}"


def _packs_table(analysis: Mapping[str, Any]) -> Table:
    rows = [[pack["name"], figure(pack["rows"]), _weight(pack)] for pack in analysis["packs"]]
    return Table("packs", "How much each pack is used", ["Pack", "Rows that favour it", "Gate weight"], rows, labels=1)


def _table(analysis: Mapping[str, Any]) -> Table:
    def percent(share: float | None) -> str:
        return "" if share is None else f"{share:.1%}"

    header = ["Prompt", "Length", "Rows that favour it", "Words", "Flesch score", "Gate weight", "Accuracy alone"]
    rows = [
        [
            f"{number}, of {prompt['pack']}" if "pack" in prompt else str(number),
            *(figure(prompt[key]) for key in ("length", "rows", "words", "flesch")),
            *(_weight(prompt), percent(prompt["accuracy_alone"])),
        ]
        for number, prompt in enumerate(analysis["prompts"], 1)
    ]
    together = percent(analysis["accuracy"])
    notes = [f"The mixture's accuracy is {together}." if together else "No labels were found (see --label)."]
    if analysis["hardly_varies"]:
        notes.append("The gate hardly varies over rows, so which prompt a row favours means little.")
    return Table("analysis", f"The gate on {analysis['rows']:,} rows", header, rows, labels=1, notes=notes)
