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
from mvp_lightning.errors import MVPError
from mvp_lightning.evaluation.samples import Samples
from mvp_lightning.packs.learned import write_record
from mvp_lightning.runs.answers import kept_arrays, write_answers
from mvp_lightning.runs.folds import refit, score_fold
from mvp_lightning.runs.held_out import HeldOut, assess, record_learned, split_facts
from mvp_lightning.runs.joint_run import JointRun
from mvp_lightning.runs.placement import device_name
from mvp_lightning.runs.provenance import digest
from mvp_lightning.runs.run import Run
from mvp_lightning.runs.tracked_tables import Predictions
from mvp_lightning.runs.tracking import log_hyperparameters, start_tracker
from mvp_lightning.training.callbacks.last_checkpoint import Interrupted
from mvp_lightning.training.callbacks.text_embeddings import TextEmbeddings


def train_and_write(run: Run, identity: Identity, ckpt_path: Path | None = None) -> dict[str, Any]:
    """Train, score the best weights, and write the pack and then `metrics.json`. Only rank 0 writes."""
    trainer, run_dir, spec = run.trainer, run.run_dir, run.spec
    run.last_checkpoint.metadata["identity"] = identity.model_dump()
    tracker = start_tracker(run_dir, spec, identity) if trainer.is_global_zero else None
    loggers = [CSVLogger(run_dir.path, "logs", flush_logs_every_n_steps=1), *run.loggers]
    trainer.loggers = [*loggers, tracker] if tracker else loggers
    # The run logs the hyperparameters, under the names of its flags.
    run.module._log_hyperparams = run.data._log_hyperparams = False
    embeddings = {part: TextEmbeddings() for part in run.parts}
    predictions = {part: Predictions(part.spec.data) for part in run.parts}
    for part in run.parts:
        if part.spec.data.train not in (None, LABEL_NAMES):
            part.add_callback(embeddings[part])
        if tracker:
            part.add_callback(predictions[part])
    try:
        if trainer.is_global_zero:
            log_hyperparameters(loggers, spec, identity)
            for part in run.parts:
                if part is not run:
                    part.run_dir.start_task(part.spec, identity.tasks[part.request.name])
                write_record(part.run_dir.path, part.module.learned)
        run.train_and_score(ckpt_path)
        folds = [score_fold(run, fold) for fold in range(spec.data.folds or 0)]
        if run.refitted:
            refit(run)
        results: dict[str, Any] = {}
        if trainer.is_global_zero:
            tasks = _write_tasks(run, embeddings, folds)
            results = _write_whole(run, tasks) if isinstance(run, JointRun) else tasks[run.request.name]
            if tracker:
                tracker.publish(results)
                for part in run.parts:
                    name = part.request.name
                    tracker.log_pack(part.spec, identity.tasks.get(name, identity), tasks[name], part.run_dir.pack)
                    tracker.log_samples(_samples(part).rows)
                    for split, scored in part.scored.splits.items():
                        shown = split if part is run else f"{split}/{name}"
                        tracker.log_rows(shown, part.module.model, scored, predictions[part].of(split))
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
    facts = {name: split_facts([rows]) for name, rows in splits.items() if rows}
    if unlabelled := run.data.unlabelled:
        facts["unlabelled"] = {"size": len(unlabelled), "digest": digest([row.to_json() for row in unlabelled])}
    return facts


def _write_tasks(run: Run, embeddings: dict[Run, TextEmbeddings], folds: list[HeldOut]) -> dict[str, dict[str, Any]]:
    """Write each task, and return their results by name. If one fails, the others still get their packs."""
    tasks, failures = {}, {}
    for part in run.each_part():
        try:
            tasks[part.request.name] = _write_task(part, run, embeddings[part], folds)
        except MVPError as error:
            if part is run:
                raise
            failures[part.request.name] = error
    if failures:
        name, failure = next(iter(failures.items()))
        raise MVPError(f"In the task '{name}': {failure} Tasks with a pack: {', '.join(tasks) or 'none'}.") from failure
    return tasks


def _write_task(run: Run, whole: Run, embeddings: TextEmbeddings, folds: list[HeldOut]) -> dict[str, Any]:
    """Write the pack of one of `whole.parts` and then its `metrics.json`, and return the contents of that."""
    module, run_dir, results = run.module, run.run_dir, _results(run)
    if run.spec.data.train is not None:
        results = assess(module, run.scored, embeddings, folds, results, run_dir.path)
    write_answers(run_dir.answers, {split: kept_arrays(module.model, own) for split, own in run.scored.splits.items()})
    _samples(run).write(run_dir.path)
    module.save_pack(run_dir.pack, run.spec.run.name, results)
    record_learned(run, whole)
    atomic.write_json(run_dir.metrics, results)
    if folds or run.refitted:
        shutil.rmtree(run_dir.folds)
    return results


def _write_whole(run: JointRun, tasks: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Write the `metrics.json` that marks a run on several tasks as finished, and return its contents."""
    first = next(iter(tasks.values()))
    totals = {name: sum(task["train"][name] for task in tasks.values()) for name in ("rows", "seconds")}
    results = {
        "metrics": {f"{split}/{name}": own for name in tasks for split, own in tasks[name]["metrics"].items()},
        "parameters": first["parameters"] | {"trainable": run.module.model.trainable_weights},
        "train": first["train"] | totals,
        SELECTION: run.selection,
        "hardware": first["hardware"],
        "version": __version__,
        "tasks": tasks,
    }
    atomic.write_json(run.run_dir.metrics, results)
    return results


def _samples(run: Run) -> Samples:
    return next(iter(run.scored.samples.values()), Samples())


def _results(run: Run) -> dict[str, Any]:
    trainer, module, model = run.trainer, run.module, run.module.model
    reported = list(run.data.reported)
    layers = {"layers": {name: module.results[name]["layers"] for name in reported}} if model.stops_early() else {}
    refitted = len(run.refitted.table) if run.refitted else 0
    return {
        "metrics": run.scores(reported),
        **layers,
        **({"refit": True} if refitted else {}),
        "parameters": {"trainable": model.trainable_weights, "backbone": model.backbone.size},
        "train": {
            "rows": len(run.data.train) + refitted if model.method.trains else 0,
            "steps": trainer.global_step,
            "resumed_from_step": run.resumed_from_step,
            "seconds": round(module.curves.seconds, 3),
        },
        SELECTION: run.selection,
        "splits": row_facts(run),
        "hardware": {
            "device": device_name(trainer.strategy.root_device),
            "ranks": trainer.world_size,
            "precision": trainer.precision,
        },
        "version": __version__,
    }
