"""One run: the module and data module of its settings, a trainer that writes into its directory, and its results."""

import json
import logging
import math
import shutil
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from lightning import Callback
from lightning.pytorch.callbacks import LambdaCallback, ProgressBar, TQDMProgressBar
from lightning.pytorch.loggers import CSVLogger

from mvp_lightning import __version__, atomic
from mvp_lightning.config.options import AUTO, DataOptions, Settings, values_of
from mvp_lightning.data.own_file import LABEL_NAMES, savable
from mvp_lightning.data.splits import SELECTION
from mvp_lightning.errors import MVPError
from mvp_lightning.evaluation.samples import Samples
from mvp_lightning.packs.backbones import BackboneCache
from mvp_lightning.packs.learned import inherited_by, write_record
from mvp_lightning.runs.answers import write_answers
from mvp_lightning.runs.held_out import HeldOut, assess, record_learned, split_facts
from mvp_lightning.runs.placement import device_name, listed, make_trainer
from mvp_lightning.runs.run_dir import RunDir
from mvp_lightning.runs.tracking import start_tracker
from mvp_lightning.training import checkpoints
from mvp_lightning.training.callbacks.best_epoch import BestEpoch
from mvp_lightning.training.callbacks.finite_loss import FiniteLoss
from mvp_lightning.training.callbacks.last_checkpoint import Interrupted, LastCheckpoint
from mvp_lightning.training.callbacks.progress_log import ProgressLog
from mvp_lightning.training.callbacks.scored_rows import ScoredRows
from mvp_lightning.training.callbacks.text_embeddings import TextEmbeddings
from mvp_lightning.training.from_config import modules_of, trainer_arguments

log = logging.getLogger(__name__)


class Run:
    """The constructor checks the settings, which is quick. `load` reads the data and the backbone."""

    def __init__(
        self,
        settings: Settings,
        run_dir: RunDir,
        callbacks: Sequence[Callback] = (),
        kept: BackboneCache | None = None,
        fold: int | None = None,
    ) -> None:
        """With a `fold`, this is one of the runs that cross-validate another."""
        self.settings, self.run_dir, self._planned = settings, run_dir, settings
        self.module, self.data = modules_of(settings)
        self._folds, self.data._fold = settings["data"]["folds"] or 0, fold
        self._kept = self.module._assembly.kept = {} if kept is None else kept
        self.module.speedups.keeps_cache = bool(self._folds)
        self.best_epoch, self._scored, self._embeddings = BestEpoch(), ScoredRows(), TextEmbeddings()
        self._has_rows = settings["data"]["train"] not in (None, LABEL_NAMES)
        self._last = LastCheckpoint(run_dir.checkpoint, settings["checkpoint_steps"])
        self._resumed_from_step, given = 0, trainer_arguments(settings)
        self._loggers, callbacks = listed(given["logger"]), [*listed(given["callbacks"]), *callbacks]
        if not any(isinstance(callback, ProgressBar) for callback in callbacks):
            if given["enable_progress_bar"] is None:  # In a job's log, a bar would be one endless line.
                given["enable_progress_bar"] = sys.stdout.isatty() or "ipykernel" in sys.modules
            callbacks.append(TQDMProgressBar() if given["enable_progress_bar"] else ProgressLog())
        callbacks += [self._embeddings] * (self._has_rows and fold is None)
        given["callbacks"] = [*callbacks, FiniteLoss(), self.best_epoch, self._scored, self._last]
        self.trainer = make_trainer(given, DataOptions(**settings["data"]), run_dir.path)
        if self._folds and self.trainer.world_size > 1:
            raise MVPError("Folds are trained on one device. Pass --trainer.devices 1.")

    @property
    def plugins(self) -> set[str]:
        """The users' modules that the pack will need."""
        return self.module.plugins | set(filter(None, [self.settings["plugin"]]))

    def load(self, checkpoint: dict[str, Any] | None = None) -> None:
        """Afterwards `settings` has no `auto`."""
        if checkpoint:
            self._resumed_from_step = checkpoint["global_step"]
            self.module.on_load_checkpoint(checkpoint)
            self.module.load_state_dict(checkpoint.pop("state_dict"))
            self.best_epoch.best = checkpoint.get("best", {})
            self.module.learned = inherited_by(self.run_dir.path) or self.module.learned  # The packs may be gone.
        self.module.prepare(self.data)
        rows, saved = self.data.train, checkpoint[checkpoints.KEY] if checkpoint else {}
        digests = {"rows": rows.digest, "tokens": rows.token_digest}
        if any(saved.get(name, digest) != digest for name, digest in digests.items()):
            raise MVPError(
                "The checkpoint was trained on other rows. Check MVP_DATA_DIR, --data.folder or --data.train."
            )
        interval, steps = self.settings["trainer"]["val_check_interval"], len(rows) / self.data.options.batch_size
        if isinstance(interval, int) and interval > math.ceil(steps) * self.trainer.accumulate_grad_batches:
            raise MVPError(f"--trainer.val_check_interval {interval} is longer than an epoch.")
        resolved = self.module.settings | {"data": savable(values_of(self.data.options))}
        self.settings = self.settings | resolved | {AUTO: self.settings[AUTO] | resolved[AUTO]}
        self._last.about = {"settings": self.settings, **digests}

    def fit(self, ckpt_path: Path | None = None) -> dict[str, Any]:
        """Train, score the best weights, and write the pack and then `metrics.json`. Only rank 0 writes."""
        trainer, is_own_file = self.trainer, self.data.options.train is not None
        log.info(
            "auto: %s",
            ", ".join(f"{k}={json.dumps(v, ensure_ascii=False):.80}" for k, v in self.settings[AUTO].items()),
        )
        tracker = start_tracker(self.run_dir, self.settings, is_own_file) if trainer.is_global_zero else None
        trainer.loggers = [CSVLogger(self.run_dir.path, "logs", flush_logs_every_n_steps=1), *self._loggers]
        trainer.loggers += [tracker] if tracker else []
        try:
            if trainer.is_global_zero:
                write_record(self.run_dir.path, self.module.learned)
            self.train_and_score(ckpt_path)
            folds = [self._fold(fold) for fold in range(self._folds)]
            results = self._results()
            if trainer.is_global_zero:
                if is_own_file:
                    results = assess(self.module, self._scored, self._embeddings, folds, results, self.run_dir.path)
                write_answers(self.run_dir.answers, self._scored.splits)
                samples = next(iter(self._scored.samples.values()), Samples())
                samples.write(self.run_dir.path)
                self.module.save_pack(self.run_dir.pack, self.settings["name"], results)
                record_learned(self.module, self.data, self.run_dir)
                atomic.write_json(self.run_dir.metrics, results)
                if folds:
                    shutil.rmtree(self.run_dir.folds)
                if tracker:
                    gates = self._scored.first.get("gate", torch.zeros(0, 0))
                    tracker.publish(results, gates, samples.rows, self.run_dir.pack)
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

    def train_and_score(self, ckpt_path: Path | None = None) -> None:
        try:
            if self.module.method.trains:
                self.trainer.fit(self.module, self.data, ckpt_path=ckpt_path, weights_only=True)
            self.best_epoch.restore(self.module)
            if self.data.reported:
                self.trainer.test(self.module, self.data, verbose=False)
        finally:
            self.module.speedups.stop()  # A backbone that other runs share must not stay rounded.

    def scores(self, splits: Sequence[str]) -> dict[str, dict[str, float]]:
        """The loss is among them only in generation, whose selection rows have no other score."""
        hidden = () if self.module.model.task.generates else ("loss", "layers")
        return {split: {k: v for k, v in self.module.results[split].items() if k not in hidden} for split in splits}

    def _fold(self, fold: int) -> HeldOut:
        """Trains without one fold, in a directory that a resumed run goes on from, and scores it through the cache."""
        log.info("Fold %d of %d.", fold + 1, self._folds)
        home, planned = RunDir(self.run_dir.folds / str(fold + 1)), self._planned
        changes = {"model": {"quick_scores": True}, "trainer": {"inference_mode": False}}
        cached = LambdaCallback(on_test_start=lambda _, module: module._speed_up())
        run = Run(planned | {key: planned[key] | changes[key] for key in changes}, home, [cached], self._kept, fold)
        run.module.speedups.cache, run.trainer.loggers = self.module.speedups.cache, [CSVLogger(home.path, "logs")]
        run.module.learned = self.module.learned
        ckpt_path = home.checkpoint if home.checkpoint.is_file() else None
        run.load(checkpoints.read_checkpoint(ckpt_path) if ckpt_path else None)
        run.train_and_score(ckpt_path)
        self.module.speedups.cache = run.module.speedups.cache
        return HeldOut.of(run.data, run._scored)

    def _results(self) -> dict[str, Any]:
        trainer, model, best = self.trainer, self.module.model, self.best_epoch.best
        splits = {"train": self.data.train, SELECTION: self.data.selection, **self.data.reported}
        return {
            "metrics": self.scores(list(self.data.reported)),
            **(
                {"layers": {name: self.module.results[name]["layers"] for name in self.data.reported}}
                if model.exits
                else {}
            ),
            "parameters": {"trainable": model.trainable_weights, "backbone": model.backbone.size},
            "train": {
                "rows": len(self.data.train) if model.method.trains else 0,
                "steps": trainer.global_step,
                "resumed_from_step": self._resumed_from_step,
                "seconds": round(self.module.curves.seconds, 3),
            },
            SELECTION: {"epoch": best["epoch"], **best["scores"]} if best else {},
            "splits": {name: split_facts([rows]) for name, rows in splits.items() if rows},
            "hardware": {
                "device": device_name(trainer.strategy.root_device),
                "ranks": trainer.world_size,
                "precision": trainer.precision,
            },
            "version": __version__,
        }
