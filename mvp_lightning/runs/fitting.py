"""Carries out runs, and scores their checkpoints. `mvp fit`, the sweeps and `mvp_lightning.fit` all come here."""

import json
import logging
import os
import shlex
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from typing import NamedTuple

from lightning import seed_everything

from mvp_lightning.config.layers import Config
from mvp_lightning.config.stacking import Stack
from mvp_lightning.data.splits import SELECTION
from mvp_lightning.errors import MVPError, out_of_memory
from mvp_lightning.packs.backbones import BackboneCache
from mvp_lightning.runs.joint_run import make_run
from mvp_lightning.runs.opening import identity_of, opening_lines
from mvp_lightning.runs.outputs import row_facts, train_and_write
from mvp_lightning.runs.planning import Plan, plan_runs
from mvp_lightning.runs.run import Run
from mvp_lightning.runs.run_dir import config_text
from mvp_lightning.runs.summary import summary
from mvp_lightning.training.callbacks.last_checkpoint import Interrupted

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
_SEED_VARIABLES = ("PL_GLOBAL_SEED", "PL_SEED_WORKERS")
_ON_THIS_CPU = {"accelerator": "cpu", "devices": 1, "num_nodes": 1, "strategy": "auto", "precision": "32-true"}
_MEMORY_CURE = (
    "Set --data.micro_batch_size or --model.activation_checkpointing true, which keep the batch size, "
    "or lower --data.max_length or --cache.memory_gb."
)


class Finished(NamedTuple):
    pack: Path
    plugins: set[str]


def fit(*configs: Config, flags: Sequence[str] = (), kept: BackboneCache | None = None) -> list[Finished]:
    """Train, score and write a run directory: one, or one for each label column."""
    with _quiet_lightning(), _seed_restored(), out_of_memory(_MEMORY_CURE):
        finished = [_fit(plan, kept) for plan in plan_runs(Stack(*configs, flags=flags))]
    return [pack for packs in finished for pack in packs]


def dry_run(stack: Stack) -> list[str]:
    """Load the runs that `fit` would train, log what each is, and return the text of each one's `config.yaml`."""
    texts = []
    with _quiet_lightning(), redirect_stdout(sys.stderr):
        for plan in plan_runs(stack):
            if not plan.is_finished:
                plan.run_dir.require_free(plan.ckpt_path, plan.inputs)
            run = _loaded_on_this_cpu(plan)
            log.info("%s", opening_lines(run))
            trainer = plan.request.trainer | {"max_epochs": run.spec.trainer["max_epochs"]}
            texts.append(config_text(run.spec.with_trainer(trainer)))
    return texts


def prepare(stack: Stack) -> None:
    """Fetch the backbone and the data, and tokenise the rows."""
    with _quiet_lightning():
        for plan in plan_runs(stack):
            _loaded_on_this_cpu(plan)


def score(stack: Stack, command: str) -> dict[str, dict[str, float]]:
    """Score a checkpoint's best weights: `validate` on the selection rows, and `test` on the reported splits."""
    with _quiet_lightning(), redirect_stdout(sys.stderr), out_of_memory(_MEMORY_CURE):
        plan = plan_runs(stack)[0]
        run = make_run(plan.request, plan.run_dir)
        if run.module.method.trains and not (plan.ckpt_path or plan.request.model.init_from):
            raise MVPError(f"`mvp {command}` scores trained weights. Name their checkpoint with --ckpt_path.")
        run.load(plan.ckpt_path)
        if command == "test":
            splits = list(dict.fromkeys(split for part in run.parts for split in part.data.reported))
            lack = "This run reports no split. Name one with --data.splits."
        else:
            splits = [SELECTION] if any(part.data.selection for part in run.parts) else []
            lack = "This run has no selection rows. `mvp test` scores its held-out rows."
        if not splits and run.request.data.folds:
            raise MVPError("This run was trained on all its rows. Score another file with `mvp evaluate`.")
        if not splits:
            raise MVPError(lack)
        run.score(command)
        return run.scores(splits)


def _fit(plan: Plan, backbones: BackboneCache | None) -> list[Finished]:
    seed_everything(plan.request.run.seed_everything, workers=True, verbose=False)
    run, run_dir = make_run(plan.request, plan.run_dir, backbones), plan.run_dir
    writes, is_dev_run = run.trainer.is_global_zero, plan.request.trainer.get("fast_dev_run")
    if not writes:
        logging.getLogger("mvp_lightning").setLevel(logging.ERROR)
    if writes and not (plan.is_finished or is_dev_run):
        run_dir.require_free(plan.ckpt_path, plan.inputs)
    run.load(plan.ckpt_path)
    packs = [Finished(part.run_dir.pack, part.plugins) for part in run.parts]
    if plan.is_finished:
        for part in run.parts:
            _require_same_rows(part)
        log.info("The run in %s has finished already.", run_dir.path)
        return packs
    if run.saved_passes not in (None, passes := run.trainer.accumulate_grad_batches):
        raise MVPError(
            f"The checkpoint took {run.saved_passes} forward passes a step and this run would take {passes}. "
            "Use the devices and --data.micro_batch_size that it had."
        )
    log.info("%s", opening_lines(run))
    if is_dev_run:
        run.train_and_score()
        log.warning("The fast_dev_run passed. It is no run, so nothing was written.")
        return []
    identity = identity_of(run, plan.earlier)
    try:
        with run_dir.claimed(plan.ckpt_path) if writes else nullcontext():
            if writes:
                run_dir.write_settings(run.spec, identity)
            results = train_and_write(run, identity, plan.ckpt_path)
    except Interrupted:
        log.warning("Stopped by SIGTERM. Continue with: mvp fit --ckpt_path %s", shlex.quote(str(run_dir.checkpoint)))
        sys.exit(128 + signal.SIGTERM if writes else 0)  # Launchers kill all ranks as soon as one fails.
    if writes:
        print(summary(run, results))
    return packs


def _require_same_rows(run: Run) -> None:
    """Refuse to pass off a finished run as one on other rows. They are compared by their contents."""
    stored = json.loads(run.run_dir.metrics.read_bytes())["splits"]
    for split, facts in row_facts(run).items():
        theirs = stored.get(split, {"digest": None})
        if any(theirs.get(name, facts[name]) != facts[name] for name in facts.keys() - {"cut"}):
            raise MVPError(
                f"{run.run_dir.path} already holds another run, on other {split} rows. Choose a new --run_dir."
            )


def _loaded_on_this_cpu(plan: Plan) -> Run:
    """Load a run without its devices, which a login node lacks."""
    run = make_run(plan.request.with_trainer(plan.request.trainer | _ON_THIS_CPU), plan.run_dir)
    run.load(plan.ckpt_path)
    return run


@contextmanager
def _seed_restored() -> Iterator[None]:
    """`seed_everything` leaves its seed in the environment, where it would decide the caller's later modules."""
    before = {name: os.environ[name] for name in _SEED_VARIABLES if name in os.environ}
    try:
        yield
    finally:
        for name in _SEED_VARIABLES:
            os.environ.pop(name, None)
        os.environ.update(before)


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
