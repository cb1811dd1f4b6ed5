"""What a run on a user's file makes of its rows once it is trained: calibration, scores and a verdict."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mvp_lightning.data.batching import Indices
from mvp_lightning.data.holdout import Learned
from mvp_lightning.data.own_file import LABEL_NAMES
from mvp_lightning.data.splits import VALIDATION, Split, unseen_rows
from mvp_lightning.data.tokenised import Rows
from mvp_lightning.errors import MVPError
from mvp_lightning.evaluation.baseline import MAX_TRAINING_ROWS, tfidf_predictions
from mvp_lightning.evaluation.calibration import calibrate, calibrated_outputs
from mvp_lightning.evaluation.intervals import share_interval
from mvp_lightning.evaluation.scorecard import Scorecard
from mvp_lightning.evaluation.verdict import against_majority, collapsed_label
from mvp_lightning.kinds import Texts
from mvp_lightning.packs.learned import write_record
from mvp_lightning.runs.run import Run
from mvp_lightning.tasks.familiarity import Familiarity
from mvp_lightning.tasks.task import Entity
from mvp_lightning.tasks.task_model import TaskModel
from mvp_lightning.training.callbacks.scored_rows import ScoredRows
from mvp_lightning.training.callbacks.text_embeddings import TextEmbeddings
from mvp_lightning.training.datamodule import MVPDataModule
from mvp_lightning.training.module import MVPModule

SMOKE_STEPS = 10
"""A run of fewer steps only checks the plumbing, so it does not fail if it collapses."""
KEEP_COLLAPSED = "MVP_KEEP_COLLAPSED"
"""A sweep sets this variable for its trials, since a collapsed trial's figures are a result too."""


class HeldOut(NamedTuple):
    """The validation rows, or those of one fold."""

    split: Split
    rows: Rows
    scored: Mapping[str, Tensor]
    """The model's outputs and the targets, as `ScoredRows` keeps them."""
    unseen: Indices
    """One row of each text that was not trained on."""
    entities: Mapping[int, list[Entity]]
    trained: tuple[Split, Indices]
    """The rows that the scoring model was trained on, and their labels."""

    @classmethod
    def of(cls, data: MVPDataModule, scored: ScoredRows) -> "HeldOut":
        split, rows = data.splits.reported[VALIDATION], data.reported[VALIDATION]
        trained = (data.splits.train, data.train.labels)
        return cls(split, rows, scored.first, unseen_rows(data.splits), scored.entities[VALIDATION], trained)

    def row(self, at: int) -> tuple[int, Texts]:
        return (cells := self.split.table[at])["line"], self.split.read(cells)[0]


def assess(
    module: MVPModule,
    scored: ScoredRows,
    embeddings: TextEmbeddings,
    folds: list[HeldOut],
    results: dict[str, Any],
    folder: Path,
) -> dict[str, Any]:
    """Calibrate the model, write its mistakes into `folder`, and return `results` with the scores and the verdict.

    A model that has collapsed to one label raises an error, unless the run is a smoke run, a control or a trial.
    """
    model, results = module.model, dict(results)
    data: MVPDataModule = module.trainer.datamodule  # type: ignore[attr-defined]
    if folds:
        scored.splits = {VALIDATION: {name: torch.cat([f.scored[name] for f in folds]) for name in folds[0].scored}}
        results["splits"] = results["splits"] | {VALIDATION: split_facts([fold.rows for fold in folds])}
        results["folds"] = len(folds)
    if parts := folds or [HeldOut.of(data, scored) for _ in data.reported]:
        scores, further = _calibrate_and_score(model, parts, data.train.labels, folder, len(data.options.inputs.fields))
        results |= further | {"metrics": results["metrics"] or {VALIDATION: scores}}
    if data.options.train == LABEL_NAMES:
        return results
    if (label := collapsed_label(model, data.train)) is not None:
        results["verdict"] = "collapsed"
        is_control = all(name.startswith("task.") for name in model.trained_state())
        is_trial = os.environ.get(KEEP_COLLAPSED) or os.environ.get("WANDB_SWEEP_ID")
        if not (is_control or is_trial or module.global_step < SMOKE_STEPS):
            raise MVPError(
                f"The model has collapsed: it answers {label!r} to every row, so no pack was written. "
                f"Lower --model.lr from {module.options.lr}, or check that the labels follow from the texts."
            )
    if embedded := embeddings.of(model, module.trainer):
        model.familiarity = Familiarity.of(*embedded)
    return results


def record_learned(run: Run, whole: Run) -> None:
    """Record beside the pack of one of `whole.parts` which texts it has learned, and which its file held out."""
    data, trained = run.data, [part.data.splits.train for part in whole.parts]
    own = (
        Learned(np.unique(np.concatenate([split.hashes for split in trained])))
        if run.module.method.trains
        else Learned()
    )
    if run.refitted:
        own |= Learned(run.refitted.hashes)
    elif data.options.train is not None and data.options.validation is None and data.splits.reported:
        own = own._replace(held_out=np.unique(data.splits.reported[VALIDATION].hashes))
    write_record(run.run_dir.path, run.module.learned, own, run.run_dir.pack)


def split_facts(parts: Sequence[Rows]) -> dict[str, Any]:
    """Describe one split, which may be in several folds, for `metrics.json`."""
    return {
        "size": sum(rows.split_size for rows in parts),
        "cut": sum(rows.cut for rows in parts),
        "digest": " ".join(rows.digest for rows in parts),
        "source": " ".join(rows.source_digest for rows in parts),
    }


def _calibrate_and_score(
    model: TaskModel, parts: list[HeldOut], trained: Indices, folder: Path, texts: int
) -> tuple[dict[str, float], dict[str, Any]]:
    """Return the scores, and what else `metrics.json` gains. `trained` are the training rows' labels."""
    task, scorecard, results = model.task, Scorecard(model.task), dict[str, Any]()
    if task.has_scores and any(len(part.unseen) for part in parts):
        unseen = {name: torch.cat([part.scored[name][part.unseen] for part in parts]) for name in parts[0].scored}
        results["coverage"] = calibrate(model, unseen["outputs"], unseen["deepest"], unseen["wanted"])
        # A single model that stops early was calibrated before it was scored, and must answer as it did then.
        if model.exits and (len(parts) > 1 or not model.stops_early()):
            model.exits.calibrate(task, unseen["exits"], unseen["deepest"], unseen["wanted"])
    for part in parts:
        outputs = calibrated_outputs(model, part.scored["outputs"], part.scored["deepest"]) if task.has_scores else None
        scorecard.add(part.scored["found"], part.scored["wanted"], outputs, part.split.hashes.tolist(), part.row)
        scorecard.add_entities(part.entities.items(), part.row)
    scorecard.write(folder, texts)
    if task.single_label:
        results |= against_majority(scorecard, int(np.bincount(trained).argmax()))
        results["tfidf"] = _tfidf_scores(parts, scorecard.copies)
    return scorecard.scores(), results | scorecard.results()


def _tfidf_scores(parts: Sequence[HeldOut], copies: float) -> dict[str, Any]:
    """Score the baseline on each part, after training it on the rows of that part's model."""

    def texts(split: Split) -> Iterator[str]:
        return (" ".join(split.read(cells)[0]) for cells in split.table)

    right = []
    for part in parts:
        split, labels = part.trained
        drawn = np.sort(np.random.default_rng(0).permutation(len(labels))[:MAX_TRAINING_ROWS])
        predictions = tfidf_predictions(list(texts(split.only(drawn))), labels[drawn], texts(part.split))
        right.append(predictions == part.scored["wanted"].numpy())
    accuracy = float(np.concatenate(right).mean())
    interval = share_interval(accuracy, sum(map(len, right)) / copies)
    return {"accuracy": accuracy, "interval": interval, "training_rows": len(drawn)}
