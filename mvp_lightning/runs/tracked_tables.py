"""The tables that a run logs to W&B: some predictions, the confusion matrix and each prompt's figures."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from lightning import Callback, Trainer
from torch import Tensor

from mvp_lightning import configs
from mvp_lightning.config.stacking import Stack
from mvp_lightning.data.options import SOURCES, DataOptions
from mvp_lightning.evaluation.samples import MAX_SAMPLES
from mvp_lightning.files.texts import SLOTS
from mvp_lightning.tasks.task_model import TaskModel
from mvp_lightning.training.loaders import Batch

Cells = dict[str, Any]
"""A row of a table, by its columns' names."""


class Predictions(Callback):
    """Keeps this rank's predictions for about the first hundred rows of each reported split.

    Only a shipped benchmark's rows come with their texts. Other rows are the user's, and so are left out altogether
    where an answer would quote them. Generation has its samples instead.
    """

    def __init__(self, options: DataOptions) -> None:
        self._is_public, kind = _is_public(options), options.task_class
        quotes_text = kind.per_token or kind.list_slot is not None
        self._is_on = not kind.generates and (self._is_public or not quotes_text)
        self._rows: dict[str, dict[int, Cells]] = {}

    def of(self, split: str) -> list[Cells]:
        return [cells for _, cells in sorted(self._rows.get(split, {}).items())]

    def on_test_batch_end(
        self, trainer: Trainer, module: Any, outputs: Any, batch: Batch, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        is_shown = batch.indices < MAX_SAMPLES * trainer.world_size
        if not (self._is_on and is_shown.any()):
            return
        task, data = module.model.task, trainer.datamodule  # type: ignore[attr-defined]
        split, inputs = data.splits.reported[batch.split], len(data.options.inputs.fields)
        predictions = task.decode(outputs["outputs"], batch.examples)
        labels = task.named(outputs["wanted"]) if task.has_scores else None
        for at in is_shown.nonzero()[0].tolist():
            index = int(batch.indices[at])
            texts, target = split.read(row := split.table[index])
            cells = {"line": row["line"]} if data.options.train is not None else {}
            if self._is_public:
                last = (" " if task.per_token else " | ").join(texts[inputs - 1 :])  # It may be words, or choices.
                cells |= dict(zip(SLOTS, [*texts[: inputs - 1], last], strict=False))
            cells["label"] = ", ".join(labels[at]) if labels else _plain(target)
            answer = task.output_cells(predictions[at], task.labels)
            cells |= {name: _plain(value) for name, _, value in answer if not name.startswith("score_")}
            self._rows.setdefault(batch.split, {})[index] = cells


def confusion_cells(labels: Sequence[str], scored: Mapping[str, Tensor]) -> list[Cells]:
    """Return the cells of the confusion matrix that have rows, under the names that W&B's chart takes."""
    counts = Counter(zip(scored["wanted"].tolist(), scored["found"].tolist(), strict=True))
    return [
        {"Actual": labels[target], "Predicted": labels[pred], "nPredictions": count}
        for (target, pred), count in sorted(counts.items())
    ]


def prompt_figures(model: TaskModel, scored: Mapping[str, Tensor]) -> list[Cells]:
    """Return each prompt's length and gate weight, and the number and accuracy of the rows that favour it."""
    gate, rows = scored["gate"], []
    lengths = [length for member in model.members for length in getattr(member.method, "lengths", [None])]
    for prompt, weights in enumerate(gate.T):
        favours = gate.argmax(1) == prompt
        cells: Cells = {
            "prompt": prompt,
            "length": lengths[prompt] if len(lengths) == gate.shape[1] else None,
            "weight_mean": float(weights.mean()),
            "weight_deviation": float(weights.std(correction=0)),
            "rows": int(favours.sum()),
        }
        if model.task.single_label:
            is_right = (scored["found"] == scored["wanted"])[favours]
            cells["accuracy"] = float(is_right.double().mean()) if len(is_right) else None
        rows.append(cells)
    return rows


def _is_public(options: DataOptions) -> bool:
    """Whether the rows are those of a shipped benchmark, from the place that its config names."""
    name = options.dialect or options.name
    if options.train is not None or not configs.benchmark(name):
        return False
    shipped = Stack(configs.shipped("configs") / f"{name}.yaml").unconditional
    return all(getattr(options, key) == shipped.get(f"data.{key}") for key in SOURCES)


def _plain(value: Any) -> Any:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | tuple | dict) else value
