"""Trains a loaded run, and writes its logs, its results and its pack."""

import shutil
import signal
import sys
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import CSVLogger

from mvp_lightning import __version__, atomic
from mvp_lightning.config.identity import Identity
from mvp_lightning.data.own_file import LABEL_NAMES
from mvp_lightning.data.splits import SELECTION
from mvp_lightning.evaluation.samples import Samples
from mvp_lightning.packs.learned import write_record
from mvp_lightning.runs.answers import write_answers
from mvp_lightning.runs.folds import score_fold
from mvp_lightning.runs.held_out import assess, record_learned, split_facts
from mvp_lightning.runs.placement import device_name
from mvp_lightning.runs.run import Run
from mvp_lightning.runs.tracked_tables import Predictions
from mvp_lightning.runs.tracking import log_hyperparameters, start_tracker
from mvp_lightning.training.callbacks.last_checkpoint import Interrupted
from mvp_lightning.training.callbacks.text_embeddings import TextEmbeddings


def train_and_write(run: Run, identity: Identity, ckpt_path: Path | None = None) -> dict[str, Any]:
    """Train, score the best weights, and write the pack and then `metrics.json`. Only rank 0 writes."""
    trainer, module, run_dir, spec = run.trainer, run.module, run.run_dir, run.spec
    is_own_file, embeddings = spec.data.train is not None, TextEmbeddings()
    run.last_checkpoint.metadata["identity"] = identity.model_dump()
    if spec.data.train not in (None, LABEL_NAMES):
        trainer.callbacks.insert(0, embeddings)  # type: ignore[attr-defined]
    tracker = start_tracker(run_dir, spec, identity) if trainer.is_global_zero else None
    loggers = [CSVLogger(run_dir.path, "logs", flush_logs_every_n_steps=1), *run.loggers]
    trainer.loggers = [*loggers, tracker] if tracker else loggers
    module._log_hyperparams = run.data._log_hyperparams = False  # The run logs them, under the names of its flags.
    predictions = Predictions(spec.data)
    if tracker:
        trainer.callbacks.insert(0, predictions)  # type: ignore[attr-defined]
    try:
        if trainer.is_global_zero:
            log_hyperparameters(loggers, spec, identity)
            write_record(run_dir.path, module.learned)
        run.train_and_score(ckpt_path)
        folds = [score_fold(run, fold) for fold in range(spec.data.folds or 0)]
        results = _results(run)
        if trainer.is_global_zero:
            if is_own_file:
                results = assess(module, run.scored, embeddings, folds, results, run_dir.path)
            write_answers(run_dir.answers, run.scored.splits)
            samples = next(iter(run.scored.samples.values()), Samples())
            samples.write(run_dir.path)
            module.save_pack(run_dir.pack, spec.run.name, results)
            record_learned(module, run.data, run_dir)
            atomic.write_json(run_dir.metrics, results)
            if folds:
                shutil.rmtree(run_dir.folds)
            if tracker:
                tracker.publish(results, samples.rows, run_dir.pack)
                for split, scored in run.scored.splits.items():
                    tracker.log_rows(split, module.model, scored, predictions.of(split))
    except BaseException as error:
        terminated = isinstance(error, Interrupted)
        if trainer.strategy.launcher and not terminated:  # The ranks that it started would wait for this one.
            trainer.strategy.launcher.kill(signal.SIGTERM if sys.platform == "win32" else signal.SIGKILL)
        if tracker:
            tracker.close(1, terminated)
        raise
    if tracker:
        tracker.close(0)
    return results


def row_facts(run: Run) -> dict[str, dict[str, Any]]:
    """Describe each split that the run reads, as `metrics.json` does under `splits`."""
    splits = {"train": run.data.train, SELECTION: run.data.selection, **run.data.reported}
    return {name: split_facts([rows]) for name, rows in splits.items() if rows}


def _results(run: Run) -> dict[str, Any]:
    trainer, module, model, best = run.trainer, run.module, run.module.model, run.best_epoch.best
    reported = list(run.data.reported)
    layers = {"layers": {name: module.results[name]["layers"] for name in reported}} if model.exits else {}
    return {
        "metrics": run.scores(reported),
        **layers,
        "parameters": {"trainable": model.trainable_weights, "backbone": model.backbone.size},
        "train": {
            "rows": len(run.data.train) if model.method.trains else 0,
            "steps": trainer.global_step,
            "resumed_from_step": run.resumed_from_step,
            "seconds": round(module.curves.seconds, 3),
        },
        SELECTION: {"epoch": best["epoch"], **best["scores"]} if best else {},
        "splits": row_facts(run),
        "hardware": {
            "device": device_name(trainer.strategy.root_device),
            "ranks": trainer.world_size,
            "precision": trainer.precision,
        },
        "version": __version__,
    }
