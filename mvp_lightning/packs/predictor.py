"""Prediction from one pack, or from many on one backbone."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import torch

from mvp_lightning.data.labels import LabelIndex
from mvp_lightning.errors import MVPError
from mvp_lightning.packs.loading import load_packs
from mvp_lightning.packs.pack import Pack

Prediction = dict[str, Any]
CHUNK_ROWS = 4096
_MISSING = object()


class Predictor:
    """Labels rows. A row is a string, a pair of strings, or a mapping of the fields that the pack was trained on."""

    def __init__(self, packs: Mapping[str, Pack]) -> None:
        self._packs = dict(packs)

    @classmethod
    def load(
        cls,
        *packs: str | Path | Mapping[str, str | Path],
        backbone: str | Path | None = None,
        plugins: Collection[str] = (),
        device: str | None = None,
        mixed_precision: bool = False,
    ) -> "Predictor":
        """Load packs, and their backbone once.

        Args:
            packs: Pack folders or run directories. A mapping gives them new names.
            backbone: Where the backbone is now, if it has moved. Its weights must be the same.
            plugins: Modules with your own methods or gates that the packs may import.
            device: Default: CUDA if there is one.
            mixed_precision: Use bf16 or fp16 where the device has it: faster, and exact to about two digits.
        """
        plugins = [plugins] if isinstance(plugins, str) else plugins
        return cls(load_packs(packs, backbone, plugins, device, mixed_precision))

    @property
    def tasks(self) -> list[str]:
        """The packs' names."""
        return list(self._packs)

    def predict(
        self,
        inputs: Iterable[Any],
        task: str | Sequence[str] | None = None,
        batch_size: int = 32,
        min_confidence: float = 0.0,
    ) -> list[Prediction]:
        """One prediction a row, in order: its `label`, each label's `scores`, and each prompt's `gate` weight.

        `task` names one pack, or a pack for each row. Without it every pack answers, and if there are several,
        a row's result maps each pack's name to its prediction. Where no score reaches `min_confidence`, the label
        is `None`.
        """
        rows = list(_rows(inputs))
        if task is None and len(self._packs) > 1:
            answers = {name: self.predict(rows, name, batch_size, min_confidence) for name in self._packs}
            return [dict(zip(answers, row, strict=True)) for row in zip(*answers.values(), strict=True)]
        names: Sequence[str | None] = [task] * len(rows) if task is None or isinstance(task, str) else list(task)
        if len(names) != len(rows):
            raise MVPError(f"There are {len(rows)} rows but {len(names)} task names. Give one name, or one a row.")
        predictions: list[Prediction] = [{} for _ in rows]
        for name, pack in {name: self._pack(name) for name in names}.items():
            own = [index for index, wanted in enumerate(names) if wanted == name]
            for batch, output in pack.run([rows[index] for index in own], batch_size):
                decoded = pack.model.task.decode(output.mixed, min_confidence)
                gates = output.branches.log_weights.exp().tolist()
                for index, prediction, gate in zip(batch, decoded, gates, strict=True):
                    predictions[own[index]] = {**prediction, "gate": gate}
        return predictions

    def evaluate(
        self, inputs: Iterable[Any], labels: Iterable[Any], task: str | None = None, batch_size: int = 32
    ) -> dict[str, float]:
        """The task's metrics and the number of `rows`. A label is a name, or a number from 0."""
        pack, count = self._pack(task), 0
        index, metrics = LabelIndex(pack.manifest.labels), pack.model.task.metrics()
        pairs = zip_longest(_rows(inputs), labels, fillvalue=_MISSING)
        while chunk := list(islice(pairs, CHUNK_ROWS)):
            if any(part is _MISSING for part in chunk[-1]):
                raise MVPError("Scoring needs one label for each row.")
            targets = torch.tensor([index(label) for _, label in chunk])
            for batch, output in pack.run([row for row, _ in chunk], batch_size):
                metrics.update(output.mixed.cpu(), targets[batch])
            count += len(chunk)
        if not count:
            raise MVPError("There are no rows to score.")
        return {**{name: float(value) for name, value in metrics.compute().items()}, "rows": count}

    def _pack(self, name: str | None) -> Pack:
        if name is None and len(self._packs) == 1:
            return next(iter(self._packs.values()))
        if name is None or name not in self._packs:
            raise MVPError(f"There is no task named {name!r}. The packs are: {', '.join(self._packs)}.")
        return self._packs[name]


def _rows(inputs: Any) -> Iterable[Any]:
    if isinstance(inputs, str | Mapping):
        raise MVPError("Pass a list of rows, even for a single one: predict([text]).")
    return inputs.to_dict("records") if hasattr(inputs, "iterrows") else inputs
