"""The analysis of one pack's gate, as a table, its figures and a plot."""

from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from mvp_lightning import atomic
from mvp_lightning.errors import MVPError
from mvp_lightning.packs.manifest import read_manifest
from mvp_lightning.packs.predictor import Predictor
from mvp_lightning.plotting import save_figure
from mvp_lightning.reports import depths, gates, plots
from mvp_lightning.reports.outputs import OutputFolder
from mvp_lightning.reports.rows import Rows, split_rows
from mvp_lightning.reports.tables import Table, figure
from mvp_lightning.runs.records import read_run
from mvp_lightning.runs.run_dir import RunDir

MAX_LETTERS = 160


class GateAnalysis:
    """Of the pack in `folder`. Only `write` loads the model, so the rows are checked first."""

    def __init__(self, folder: Path, backbone: str | None = None, plugins: Sequence[str] = ()) -> None:
        self.folder, self.backbone, self.plugins = folder, backbone, plugins
        self.manifest = read_manifest(folder)
        if self.manifest.task_class.generates:
            raise MVPError(f"`mvp analyze` is not for generation, which the pack {folder} is for.")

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
        out = out or _new_folder()
        if pack.model.exits and pack.model.task.single_label and not pack.manifest.members:
            (folder := OutputFolder(out, "depths")).require_writable(["depths.json", "depths.md", "depths.png"])
            with folder.replacing(private=True) as draft:  # The table quotes some of the rows.
                text = depths.write(depths.analyse(predictor, rows), draft)
            return text, out
        (folder := OutputFolder(out, "analysis")).require_writable([gates.ANALYSIS, "analysis.md", "gate.png"])
        analysis = gates.analyse(predictor, rows, quotes=True)
        tables = [_packs_table(analysis)] if "packs" in analysis else []
        tables += [_table(analysis, pack.model.task.single_label), _examples_table(analysis), _words_table(analysis)]
        text = "\n".join(table.markdown() for table in tables if table.rows)
        with folder.replacing(private=True) as draft:  # The examples quote some of the rows.
            atomic.write_json(draft / gates.ANALYSIS, analysis)
            atomic.write_text(draft / "analysis.md", text)
            save_figure(plots.gate_weights({self.manifest.name: analysis}), draft / "gate.png", draft / "gate.pdf")
        return text, out


def task_packs(folder: Path) -> list[Path]:
    """Return the packs of a finished run on several tasks. Any other folder has none."""
    record = read_run(RunDir(folder)) if (folder / "identity.json").is_file() else None
    return [RunDir(folder / name).pack for name in record.identity.tasks] if record and record.results else []


def write_tasks(analyses: Sequence[GateAnalysis], rows: Sequence[Rows], out: Path | None = None) -> tuple[str, Path]:
    """Show which task of a run uses which prompt. Returns the tables in Markdown, and their folder."""
    first, out = analyses[0], out or _new_folder()
    (folder := OutputFolder(out, "analysis")).require_writable([gates.ANALYSIS, "analysis.md", "tasks.png"])
    tasks = {}
    for own, own_rows in zip(analyses, rows, strict=True):
        predictor = Predictor.load(own.folder, backbone=first.backbone, plugins=first.plugins)
        tasks[own.manifest.name] = gates.analyse(predictor, own_rows, quotes=True)
    if len({len(analysis["prompts"]) for analysis in tasks.values()}) > 1:
        raise MVPError("These tasks have different sources. Analyse each task's folder by itself.")
    shared = next(iter(tasks.values()))
    header = ["Task", "Rows", *(f"Prompt {number}" for number in range(1, len(shared["prompts"]) + 1))]
    cells = [[name, figure(own["rows"]), *map(_weight, own["prompts"])] for name, own in tasks.items()]
    tables = [Table("tasks", "Which task uses which prompt", header, cells, labels=1), _words_table(shared)]
    tables += [_examples_table(own, f" in {name}") for name, own in tasks.items()]
    text = "\n".join(table.markdown() for table in tables if table.rows)
    with folder.replacing(private=True) as draft:
        atomic.write_json(draft / gates.ANALYSIS, {"tasks": tasks})
        atomic.write_text(draft / "analysis.md", text)
        save_figure(plots.tasks_by_prompt(tasks), draft / "tasks.png", draft / "tasks.pdf")
    return text, out


def _new_folder() -> Path:
    return next(path for number in count(1) if not (path := Path("analysis", str(number))).exists())


def _examples_table(analysis: Mapping[str, Any], where: str = "") -> Table:
    rows = [
        [str(number), _shown(" / ".join(example["texts"])), f"{example['weight']:.3f}"]
        for number, prompt in enumerate(analysis["prompts"], 1)
        for example in prompt["examples"]
    ]
    return Table("examples", f"The rows that give each prompt most weight{where}", ["Prompt", "Row", "Weight"], rows)


def _words_table(analysis: Mapping[str, Any]) -> Table:
    prompts = [(number, prompt["nearest_words"]) for number, prompt in enumerate(analysis["prompts"], 1)]
    rows = [[str(number), _shown(" ".join(words))] for number, words in prompts if words]
    return Table("words", "The word nearest to each token of a prompt", ["Prompt", "Words"], rows)


def _shown(text: str) -> str:
    """Shorten a text, and take out what a terminal would act on."""
    plain = "".join(letter if letter.isprintable() else " " for letter in text)
    return plain if len(plain) <= MAX_LETTERS else f"{plain[:MAX_LETTERS]}..."


def _weight(found: Mapping[str, Any]) -> str:
    return f"{found['weight_mean']:.3f} ± {found['weight_deviation']:.3f}"


def _packs_table(analysis: Mapping[str, Any]) -> Table:
    rows = [[pack["name"], figure(pack["rows"]), _weight(pack)] for pack in analysis["packs"]]
    return Table("packs", "How much each pack is used", ["Pack", "Rows that favour it", "Gate weight"], rows, labels=1)


def _table(analysis: Mapping[str, Any], has_accuracy: bool) -> Table:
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
    if not has_accuracy:
        notes = []
    if not has_accuracy or analysis["prompts"][0]["accuracy_alone"] is None:
        header, rows = header[:-1], [row[:-1] for row in rows]
        if has_accuracy and together:
            notes.append("This method makes one prediction for a row, so no prompt has an accuracy of its own.")
    if analysis["hardly_varies"]:
        notes.append("The gate hardly varies over rows, so which prompt a row favours means little.")
    return Table("analysis", f"The gate on {analysis['rows']:,} rows", header, rows, labels=1, notes=notes)
