"""The further models by which a pack learns from every row of a user's file, while its scores stay honest.

With folds, the run's own model has all the rows, and further ones give the scores. With a refit, it is the reverse.
"""

import logging
import math
from collections.abc import Sequence
from pathlib import Path

from lightning import Callback
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.loggers import CSVLogger

from mvp_lightning.config.options import Settings
from mvp_lightning.data.sources import sample_order
from mvp_lightning.data.splits import VALIDATION
from mvp_lightning.runs.held_out import HeldOut
from mvp_lightning.runs.run import Run
from mvp_lightning.runs.run_dir import RunDir
from mvp_lightning.runs.tracked_tables import Predictions

log = logging.getLogger(__name__)
FURTHER_STEPS = 1 / 3
"""Where a second model would cost as much as the first, a refit goes on for this share of the run's steps."""
MAX_REPLAYED = 7
"""It then trains on at most so many of the other rows for each held-out one, which spares most of a large file."""
EXIT_CALIBRATION = ("exits.temperatures", "exits.bounds")


def score_fold(run: Run, fold: int) -> HeldOut:
    """Train with `run`'s settings but without one fold, and score that fold through the text cache."""
    log.info("Fold %d of %d.", fold + 1, run.spec.data.folds)
    cached = LambdaCallback(on_test_start=lambda _, module: module.speed_up())
    shown = [own for own in run.trainer.callbacks if isinstance(own, Predictions)]  # type: ignore[attr-defined]
    settings = {"model.quick_scores": True, "trainer.inference_mode": False}
    part = _further_run(run, str(fold + 1), settings, [cached, *shown])
    part.data.fold, part.data.unlabelled = fold, run.data.unlabelled
    part.train_and_score(_load(part))
    run.module.speedups.cache = part.module.speedups.cache
    return HeldOut.of(part.data, part.scored)


def refit(run: Run) -> None:
    """Give the model of a run that has been scored the weights of one that has learned the held-out rows too.

    If the text cache holds the whole pass, that model starts afresh. Otherwise it goes on from the run's weights, on
    the held-out rows and as many others as `FURTHER_STEPS` allows.
    """
    model, trained, held_out = run.module.model, run.data.splits.train, len(run.data.reported[VALIDATION])
    log.info("Training on the %d held-out rows too.", held_out)
    epochs, left_out = math.ceil(run.trainer.global_step / run.steps_per_epoch), trained.hashes[:0]
    settings: Settings = {"data.refit": False, "data.splits": []}
    starts_afresh = all(member.method.frozen_text for member in model.members)
    if not starts_afresh:
        visits = int(FURTHER_STEPS * epochs * len(trained.table))
        replayed = min(max(visits - held_out, held_out), MAX_REPLAYED * held_out, len(trained.table))
        left_out = trained.hashes[sample_order(len(trained.table), 0)[replayed:]]
        epochs = max(min(visits // (replayed + held_out), epochs), 1)
        settings |= {"model.fit_head": False, "trainer.val_check_interval": None}
    part = _further_run(run, "refit", settings | {"trainer.max_epochs": epochs})
    part.data.left_out = left_out
    ckpt_path = _load(part)
    if not (starts_afresh or ckpt_path):
        part.module.model.load_trained_state(model.trained_state())
    part.train_and_score(ckpt_path)
    # The second model has no held-out rows, so its exits take their calibration from the first.
    calibration = {name: own for name, own in model.trained_state().items() if name in EXIT_CALIBRATION}
    model.load_trained_state(part.module.model.trained_state() | calibration)
    run.module.curves.seconds += part.module.curves.seconds


def _further_run(run: Run, name: str, settings: Settings, callbacks: Sequence[Callback] = ()) -> Run:
    """Make a run that shares `run`'s backbone and text cache. A resumed run goes on from its folder inside `run`'s."""
    home = RunDir(run.run_dir.folds / name)
    part = Run(run.spec.with_values(settings), home, callbacks, run.module.backbones)
    part.module.learned = run.module.learned
    part.module.speedups.cache, part.module.speedups.keeps_cache = run.module.speedups.cache, True
    part.trainer.loggers = [CSVLogger(home.path, "logs")]
    return part


def _load(part: Run) -> Path | None:
    """Load a further run without repeating the first one's notices, and return any checkpoint that it resumes from."""
    ckpt_path = part.run_dir.checkpoint if part.run_dir.checkpoint.is_file() else None
    notices = logging.getLogger("mvp_lightning")
    level = notices.level
    notices.setLevel(logging.ERROR)
    try:
        part.load(ckpt_path)
    finally:
        notices.setLevel(level)
    return ckpt_path
