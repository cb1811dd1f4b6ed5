"""Keeps what the model made of each row of the reported splits."""

from collections import ChainMap, defaultdict
from typing import Any

import torch
from lightning import Callback, Trainer
from torch import Tensor

from mvp_lightning.evaluation.samples import Samples
from mvp_lightning.tasks.task import Entity
from mvp_lightning.training.loaders import Batch


class ScoredRows(Callback):
    """`splits` then has what `test_step` returned for the rows of all ranks, in each split's own order.

    That is `found` and `wanted`, which the metrics take, the `gate` weights, and for a classifier the `outputs`,
    as answered and at the `deepest` layer, with the logits of any `exits`.
    """

    def __init__(self) -> None:
        self.splits: dict[str, dict[str, Tensor]] = {}
        self.samples: dict[str, Samples] = defaultdict(Samples)
        """For each split."""
        self.entities: dict[str, dict[int, list[Entity]]] = defaultdict(dict)
        """For each split, a tagger's entities by the row's place."""

    @property
    def first(self) -> dict[str, Tensor]:
        return next(iter(self.splits.values()), {})

    def on_test_start(self, trainer: Trainer, module: Any) -> None:
        self._batches: dict[str, list[dict[str, Tensor]]] = defaultdict(list)
        self.samples.clear()
        self.entities.clear()

    def on_test_batch_end(
        self, trainer: Trainer, module: Any, outputs: Any, batch: Batch, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        batches = self._batches[batch.split]  # Before the test below, so that every rank knows every split.
        self.samples[batch.split].add(batch.indices.tolist(), outputs["samples"])
        self.entities[batch.split].update(zip(batch.indices.tolist(), outputs["entities"], strict=False))
        if len(batch):
            names = ["found", "wanted", "gate"]
            if module.model.task.has_scores:
                names += [name for name in ("outputs", "deepest", "exits") if name in outputs]
            batches.append({"index": torch.tensor(batch.indices)} | {name: _kept(outputs[name]) for name in names})

    def on_test_end(self, trainer: Trainer, module: Any) -> None:
        gathered = [(vars(self).pop("_batches"), self.samples, self.entities)] * trainer.world_size
        if len(gathered) > 1:
            torch.distributed.all_gather_object(gathered, gathered[0])
        ranks, samples, entities = zip(*gathered, strict=True)
        self.entities = defaultdict(
            dict, {split: dict(ChainMap(*(own[split] for own in entities))) for split in ranks[0]}
        )
        self.samples = defaultdict(Samples, {split: Samples(*(own[split] for own in samples)) for split in ranks[0]})
        self.splits = {split: _in_order([batch for rank in ranks for batch in rank[split]]) for split in ranks[0]}


def _kept(tensor: Tensor) -> Tensor:
    return (tensor.float() if tensor.is_floating_point() else tensor).cpu()


def _in_order(batches: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    whole = {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}
    order = whole.pop("index").argsort()
    return {name: tensor[order] for name, tensor in whole.items()}
