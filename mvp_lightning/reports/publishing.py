"""Logs a report's tables and pictures to Weights & Biases, as a run of its own."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mvp_lightning.errors import MVPError, first_line
from mvp_lightning.reports.tables import Table
from mvp_lightning.wandb_session import project, wandb_state


def wandb_mode() -> str:
    """The mode in which a report would be logged. It is offline for a user who is not logged in."""
    state = wandb_state(asked=True)
    if not state.mode:
        raise MVPError(f"--wandb cannot log the report: {state.reason}.")
    return state.mode


def publish(tables: Sequence[Table], page: Path, name: str, mode: Any, sweep: str | None) -> str:
    """Logs to the project of a sweep, given as ENTITY/PROJECT/ID, or else to the runs'. Returns where to look."""
    import wandb

    entity, in_project = sweep.split("/")[:2] if sweep and "/" in sweep else (None, project())
    place = {"entity": entity, "project": in_project, "mode": mode, "dir": page.parent}
    try:
        with wandb.init(name=f"report-{name}", job_type="report", reinit="create_new", **place) as run:
            logged: dict[str, Any] = {}
            for table in tables:
                columns, rows = table.data()
                logged[f"tables/{table.name}"] = wandb.Table(columns=list(columns), data=rows, allow_mixed_types=True)
                for plot in table.plots:
                    logged[f"figures/{plot}"] = wandb.Image(str(page.with_name(f"{plot}.png")), caption=table.title)
            run.log(logged)
            return f"wandb sync {Path(run.dir).parent}" if run.offline else str(run.url)
    except wandb.Error as error:
        raise MVPError(f"The report is in {page}, but W&B did not take it: {first_line(error)}") from error
