"""What a sweep would do, found without a download and without writing to its folder."""

import json
import logging
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import datasets

from mvp_lightning.config.joint import JointRequest
from mvp_lightning.config.resolve import Facts, draft_method, epochs, resolve
from mvp_lightning.config.spec import Request
from mvp_lightning.data.splits import divided, whole_splits
from mvp_lightning.errors import MVPError
from mvp_lightning.runs.references import references
from mvp_lightning.sweeps.fitting import fit_command
from mvp_lightning.sweeps.trials import Trial

log = logging.getLogger(__name__)


def describe(trials: Sequence[Trial], devices: int | None) -> Iterator[str]:
    """A line for each trial. With the `devices` that it would get here, it ends in the trial's command."""
    sizes: dict[str, int | None] = {}
    planned = {trial.run_dir.path for trial in trials}
    for trial in trials:
        if (data := json.dumps(trial.settings["data"])) not in sizes:
            sizes[data] = _training_rows(trial.request)
        parts = [f"{'finished' if trial.finished else 'to run':<9}{trial.label}", _training(trial, sizes[data])]
        is_due = trial.builds_on and all(run.finished or run.path in planned for run in trial.builds_on)
        if trial.obstacle and (references(trial.request.model) or not is_due):
            parts.append(trial.obstacle)
        elif devices and not trial.finished:
            parts.append(shlex.join(fit_command(trial, devices)))
        yield " | ".join(parts)
    if None in sizes.values():
        log.info("A data set's size is known once it is on this machine. `mvp prepare --config BENCHMARK` fetches it.")


def _training(trial: Trial, rows: int | None) -> str:
    request, length = trial.request, f"epochs {epochs(trial.request)}"
    if epochs(request) == 0 or not draft_method(request.method).trains:
        return "no training"
    size = f"{rows:,}" if rows else "not known yet"
    if not rows and request.data.train_rows:
        size += f" (at most {request.data.train_rows:,})"
    if "max_steps" in request.trainer:
        length += f", steps at most {request.trainer['max_steps']}"
    return f"lr {request.model.lr} ({'tuned' if trial.tuned else 'not tuned'}), {length}, rows {size}"


def _training_rows(request: Request) -> int | None:
    if isinstance(request, JointRequest):
        sizes = [_training_rows(task) for task in request.tasks]
        return sum(filter(None, sizes)) if all(sizes) else None
    try:
        with _offline():
            whole = whole_splits(request.data)
        return len(divided(whole, resolve(request, Facts(training_rows=whole.train.size)).data).train.table)
    except MVPError as error:
        if not isinstance(error.__cause__, ConnectionError):  # The trial would fail in the same way.
            log.warning("%s", error)
        return None


@contextmanager
def _offline() -> Iterator[None]:
    """A data set from the hub is then read from its copy in the cache."""
    before, datasets.config.HF_HUB_OFFLINE = datasets.config.HF_HUB_OFFLINE, True
    try:
        yield
    finally:
        datasets.config.HF_HUB_OFFLINE = before
