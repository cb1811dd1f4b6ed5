"""Cross-validation: each fold of a user's file is scored by a model that was trained on the others."""

import logging

from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.loggers import CSVLogger

from mvp_lightning.runs.held_out import HeldOut
from mvp_lightning.runs.run import Run
from mvp_lightning.runs.run_dir import RunDir
from mvp_lightning.runs.tracked_tables import Predictions

log = logging.getLogger(__name__)


def score_fold(run: Run, fold: int) -> HeldOut:
    """Train with `run`'s settings but without one fold, and score that fold through the text cache.

    The model has a directory inside the run's, from which a resumed run goes on.
    """
    log.info("Fold %d of %d.", fold + 1, run.spec.data.folds)
    request = run.spec.with_values({"model.quick_scores": True, "trainer.inference_mode": False})
    home = RunDir(run.run_dir.folds / str(fold + 1))
    cached = LambdaCallback(on_test_start=lambda _, module: module.speed_up())
    shown = [own for own in run.trainer.callbacks if isinstance(own, Predictions)]  # type: ignore[attr-defined]
    part = Run(request, home, [cached, *shown], run.module.backbones)
    part.data.fold, part.data.unlabelled, part.module.learned = fold, run.data.unlabelled, run.module.learned
    part.module.speedups.cache, part.trainer.loggers = run.module.speedups.cache, [CSVLogger(home.path, "logs")]
    ckpt_path = home.checkpoint if home.checkpoint.is_file() else None
    part.load(ckpt_path)
    part.train_and_score(ckpt_path)
    run.module.speedups.cache = part.module.speedups.cache
    return HeldOut.of(part.data, part.scored)
