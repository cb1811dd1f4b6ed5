"""Reads a report's files back."""

import csv
import re

from mvp_lightning.config.identity import identify
from mvp_lightning.config.resolve import Facts, resolve
from mvp_lightning.runs.provenance import data_digest


def rows(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def cells(path):
    """One of the paper's tables, by row and column."""
    return {(row["row"], row["column"]): row for row in rows(path)}


def page(folder):
    """Without the spaces that line the columns up, and without the marks of bold."""
    return re.sub(" +", " ", (folder / "report.md").read_text(encoding="utf-8").replace("**", ""))


def write_planned(trial):
    """Writes the settings that a sweep's trial would save, without loading it."""
    spec = resolve(trial.request, Facts(training_rows=1000))
    identity = identify(spec, trial.request.auto_keys).model_copy(update={"data": data_digest(spec)})
    trial.run_dir.write_settings(spec, identity)
