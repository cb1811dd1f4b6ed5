"""Where a report's runs come from: folders, files of kept runs, and W&B sweeps."""

import re
from datetime import datetime
from pathlib import Path

from mvp_lightning.errors import MVPError, first_line
from mvp_lightning.reports import archive
from mvp_lightning.runs.records import Record, finished_runs

_SWEEP_ID = re.compile(r"([\w.-]+/[\w.-]+/)?[a-z0-9]{8}")


def read_records(source: str | Path) -> list[Record]:
    if Path(source).is_dir():
        return finished_runs(Path(source))
    if Path(source).is_file():
        return archive.read(Path(source))
    if not _SWEEP_ID.fullmatch(sweep := Path(source).as_posix()):
        raise MVPError(f"'{source}' is neither a folder nor a W&B sweep, which is written ENTITY/PROJECT/ID.")
    return _from_wandb(sweep)


def _from_wandb(sweep: str) -> list[Record]:
    import wandb

    try:
        runs = [run for run in wandb.Api().sweep(sweep).runs if "results" in run.summary_metrics]
    except (wandb.Error, ValueError) as error:
        raise MVPError(f"There is no folder '{sweep}', and W&B gives no such sweep: {first_line(error)}") from error
    return [
        Record(
            run.config["settings"], run.summary_metrics["results"], datetime.fromisoformat(run.created_at).timestamp()
        )
        for run in runs
    ]
