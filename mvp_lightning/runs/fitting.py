"""Carries out runs, and scores their checkpoints. `mvp fit`, the sweeps and `mvp_lightning.fit` all come here."""

import logging
import shlex
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from typing import NamedTuple

from lightning import seed_everything

from mvp_lightning.config.stacking import Config, Stack
from mvp_lightning.data.splits import SELECTION
from mvp_lightning.errors import MVPError
from mvp_lightning.packs.backbones import BackboneCache
from mvp_lightning.runs.planning import Plan, plan_runs
from mvp_lightning.runs.run import Run
from mvp_lightning.runs.summary import summary
from mvp_lightning.training.callbacks.last_checkpoint import Interrupted
from mvp_lightning.training.checkpoints import KEY, read_checkpoint

log = logging.getLogger(__name__)
_LEVELS = {"lightning.pytorch": logging.WARNING, "lightning.fabric": logging.WARNING}
_LEVELS |= {"lightning.pytorch.profilers": logging.INFO}
"""Lightning's notices would bury ours, but a profiler's report is one that the user has asked for."""
_EXPECTED_WARNINGS = (
    r"Be aware that when using `ckpt_path`, callbacks used to create",  # Those of an earlier release.
    r"Total length of `list` across ranks is zero",  # A run with no selection rows.
    r"The number of training batches",  # The curves also have a point at the end of an epoch.
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",  # Between Lightning and torch.
)


class Finished(NamedTuple):
    pack: Path
    plugins: set[str]


def fit(*configs: Config, flags: Sequence[str] = (), kept: BackboneCache | None = None) -> list[Finished]:
    """Train, score and write a run directory: one, or one for each label column."""
    with _quiet_lightning():
        plans = plan_runs(Stack(*configs, flags=flags), "fit")
        return [finished for plan in plans if (finished := _fit(plan, kept))]


def score(stack: Stack, command: str) -> dict[str, dict[str, float]]:
    """A checkpoint's best weights, for `validate` on the selection rows and for `test` on the reported splits."""
    with _quiet_lightning(), redirect_stdout(sys.stderr):
        plan = plan_runs(stack, command)[0]
        if not plan.ckpt_path:
            log.warning("There is no --ckpt_path, so these are the scores of the untrained model.")
        run = _loaded(plan)
        run.best_epoch.restore(run.module)
        splits = list(run.data.reported) if command == "test" else [SELECTION] * bool(run.data.selection)
        if not splits and run.data.options.folds:
            raise MVPError("This run was trained on all its rows. Score another file with `mvp evaluate`.")
        if not splits:
            raise MVPError(
                "This run reports no split. Name one with --data.splits."
                if command == "test"
                else "This run has no selection rows. `mvp test` scores its held-out rows."
            )
        getattr(run.trainer, command)(run.module, run.data, verbose=False)
        return run.scores(splits)


def prepare(stack: Stack) -> None:
    """Fetch the backbone and the data, and tokenise the rows."""
    with _quiet_lightning():
        for plan in plan_runs(stack, "prepare"):
            here = {"accelerator": "cpu", "devices": 1, "num_nodes": 1, "strategy": "auto", "precision": "32-true"}
            _loaded(plan._replace(settings=plan.settings | {"trainer": plan.settings["trainer"] | here}))


def _fit(plan: Plan, kept: BackboneCache | None) -> Finished | None:
    seed_everything(plan.settings["seed_everything"], workers=True, verbose=False)
    run, run_dir = Run(plan.settings, plan.run_dir, kept=kept), plan.run_dir
    writes = run.trainer.is_global_zero
    if not writes:
        logging.getLogger("mvp_lightning").setLevel(logging.ERROR)
    if plan.settings["trainer"]["fast_dev_run"]:
        run.load()
        run.train_and_score()
        log.warning("The fast_dev_run passed. It is no run, so nothing was written.")
        return None
    if plan.is_finished:
        log.info("The run in %s has finished already.", run_dir.path)
        rows = plan.settings["data"]["train"]
        if (
            isinstance(rows, str)
            and Path(rows).is_file()
            and Path(rows).stat().st_mtime > run_dir.metrics.stat().st_mtime
        ):
            log.warning("%s has changed since. To train on it again, choose a new --run_dir.", rows)
        return Finished(run_dir.pack, run.plugins)
    if writes:
        run_dir.require_free(plan.settings, plan.ckpt_path)
    checkpoint = read_checkpoint(plan.ckpt_path) if plan.ckpt_path else None
    passes = run.trainer.accumulate_grad_batches
    if checkpoint and (theirs := checkpoint[KEY].get("passes", passes)) != passes:
        raise MVPError(
            f"The checkpoint took {theirs} forward passes a step and this run would take {passes}. "
            "Use the devices and --data.micro_batch_size that it had."
        )
    run.load(checkpoint)
    del checkpoint
    try:
        with run_dir.claimed(plan.settings, plan.ckpt_path) if writes else nullcontext():
            if writes:
                run_dir.write_config(run.settings)
            results = run.fit(plan.ckpt_path)
    except Interrupted:
        log.warning("Stopped by SIGTERM. Continue with: mvp fit --ckpt_path %s", shlex.quote(str(run_dir.checkpoint)))
        sys.exit(128 + signal.SIGTERM if writes else 0)  # Launchers kill all ranks as soon as one fails.
    if writes:
        print(summary(run, results))
    return Finished(run_dir.pack, run.plugins)


def _loaded(plan: Plan) -> Run:
    run = Run(plan.settings, plan.run_dir)
    run.load(read_checkpoint(plan.ckpt_path) if plan.ckpt_path else None)
    return run


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    before = {name: logging.getLogger(name).level for name in _LEVELS}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "|".join(_EXPECTED_WARNINGS))
        try:
            for name, level in _LEVELS.items():
                logging.getLogger(name).setLevel(level)
            yield
        finally:
            for name, level in before.items():
                logging.getLogger(name).setLevel(level)
