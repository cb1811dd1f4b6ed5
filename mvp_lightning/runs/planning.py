"""From a stack to the runs that it asks for: each one's settings, its directory, and the checkpoint it continues."""

import logging
from pathlib import Path
from typing import NamedTuple

from lightning.pytorch.utilities import rank_zero_only

from mvp_lightning.atomic import folder_names
from mvp_lightning.config.backbones import Base
from mvp_lightning.config.checks import check_request, check_trainer
from mvp_lightning.config.identity import Identity
from mvp_lightning.config.options import ModelOptions, RunOptions
from mvp_lightning.config.parser import parse_options
from mvp_lightning.config.reading import read_requests
from mvp_lightning.config.spec import Request
from mvp_lightning.config.stacking import Stack
from mvp_lightning.data import own_file
from mvp_lightning.errors import MVPError
from mvp_lightning.runs import references
from mvp_lightning.runs.records import finished_runs, read_run
from mvp_lightning.runs.resuming import StoredRun, continued, stored_in_checkpoint, unstated_changes
from mvp_lightning.runs.run_dir import RunDir, runs_root

log = logging.getLogger(__name__)

LAST = "last"


class Plan(NamedTuple):
    request: Request
    run_dir: RunDir
    ckpt_path: Path | None = None
    earlier: Identity | None = None
    """The identity of the run that this one continues."""
    is_finished: bool = False
    """Whether the directory holds a finished run with these settings. Its rows may still be others."""

    @property
    def inputs(self) -> list[str]:
        """The user's files that the run reads."""
        sources = [
            source
            for task in self.request.parts
            for source in (task.data.train, task.data.validation, task.data.unlabelled)
        ]
        return [source for source in sources if isinstance(source, str)]


def plan_runs(stack: Stack) -> list[Plan]:
    """Plan one run, or with several label columns, one for each in a folder named after it."""
    options = parse_options(RunOptions, stack.unconditional)
    run_dir, ckpt_path = options.run_dir and RunDir(options.run_dir), options.ckpt_path
    if not run_dir and not ckpt_path and (trial := RunDir.of_sweep_trial()):
        run_dir, ckpt_path = trial, LAST
    if ckpt_path == LAST and not run_dir:
        raise MVPError("--ckpt_path last needs --run_dir.")
    if plan := _continuing(stack, run_dir or None, ckpt_path):
        return [plan]

    requests = new_requests(stack)
    if len(requests) == 1:
        return [Plan(requests[0], run_dir or RunDir.new(requests[0].name))]
    home = run_dir or RunDir.new(str(requests[0].data.name))
    home.require_only_runs()
    plans = []
    for request, folder in zip(requests, folder_names(one.data.label_columns[0] for one in requests), strict=True):
        own = RunDir(home.path / folder)
        plans.append(plan := _continuing(stack, own, ckpt_path, request) or Plan(request, own))
        # A later run's bad input should not wait for the earlier runs.
        if request.data.validation is not None:
            own_file.validation_rows(request.data)
        if not plan.is_finished:
            own.require_free(plan.ckpt_path, plan.inputs)
    return plans


def new_requests(stack: Stack) -> list[Request]:
    """Read and check the requests of runs that start now."""

    def find_start(run: RunOptions, model: ModelOptions) -> Base | None:
        is_named = bool(references.references(model))
        return references.start_among(references.candidates(finished_runs(runs_root()) if is_named else []), run, model)

    requests = [references.on_finished_runs(request, runs_root()) for request in read_requests(stack, find_start)]
    for request in requests:
        check_request(request)
        check_trainer(request)
    stacked = stack.stacked()
    if stacked.dropped_recipe:
        rank_zero_only(log.warning)(
            f"The recipe '{stacked.dropped_recipe}' is left out, since {stacked.class_name} is no subclass of its "
            "method. Set the rates, template and other options that you want as flags."
        )
    return requests


def _continuing(
    stack: Stack, run_dir: RunDir | None, ckpt_path: str | None, column: Request | None = None
) -> Plan | None:
    """Plan to go on with a checkpoint or a finished run, if `ckpt_path` names one.

    `column` is the request for one of several label columns.
    """
    if not ckpt_path:
        return None
    checkpoint = run_dir.checkpoint if run_dir and ckpt_path == LAST else Path(ckpt_path).expanduser()
    own = run_dir or RunDir(checkpoint.parent.parent)
    finished = read_run(own) if own.holds(checkpoint) and own.finished else None
    has_checkpoint = checkpoint.is_file() or not (finished or ckpt_path == LAST)
    if not (finished or has_checkpoint):
        return None

    stored = StoredRun(finished.request, finished.identity) if finished else stored_in_checkpoint(checkpoint)
    request, changes = continued(stored, stack, column)
    check_trainer(request)
    if finished:
        changes = changes or unstated_changes(stored, stack, column)
    if finished and changes and run_dir:
        raise MVPError(f"{own.path} already holds another run: its {changes[0]}. Choose a new --run_dir.")
    is_finished = bool(finished) and not changes
    if not run_dir and not (is_finished or (own.holds(checkpoint) and not finished)):
        own = RunDir.new(request.name)  # Otherwise a resumed run stays where it was.
    return Plan(request, own, checkpoint if has_checkpoint else None, stored.identity, is_finished)
