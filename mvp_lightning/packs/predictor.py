"""Prediction from one pack, or from many on one backbone."""

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mvp_lightning.data.batching import Indices, sorted_batches
from mvp_lightning.data.labels import LabelIndex
from mvp_lightning.errors import MVPError, first_line
from mvp_lightning.model.precision import DTYPES, best_precision, lower_frozen_weights
from mvp_lightning.packs.backbones import BackboneSource
from mvp_lightning.packs.pack import Pack
from mvp_lightning.tasks.task_model import Output

log = logging.getLogger(__name__)
Prediction = dict[str, Any]


class Predictor:
    """Labels rows. A row is a string, a pair of strings, or a mapping of the fields that the pack was trained on."""

    def __init__(self, packs: Mapping[str, Pack], dtype: torch.dtype) -> None:
        self._packs, self._dtype = dict(packs), dtype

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
        opened = _open(packs, [plugins] if isinstance(plugins, str) else plugins)
        first = next(iter(opened.values()))
        target = _device(device)
        trained_on = first.manifest.backbone
        if first.is_own_backbone:
            model, _ = BackboneSource(str(first.folder)).load()
        else:
            source = BackboneSource(str(backbone)) if backbone else BackboneSource(trained_on.name, trained_on.revision)
            model, found = source.load()
            if found.fingerprint != trained_on.fingerprint:
                raise MVPError(
                    f"The pack {first.folder} was trained on other backbone weights, or another tokenizer, than those "
                    f"in '{found.name}'. Name the original with --backbone, or train the pack again."
                )
        for pack in opened.values():
            pack.attach(model)
            pack.model.requires_grad_(False).to(target)
        dtype = DTYPES[best_precision(target.type)] if mixed_precision else torch.float32
        lower_frozen_weights(model.encoder, dtype)
        return cls(opened, dtype)

    @property
    def tasks(self) -> list[str]:
        """The packs' names."""
        return list(self._packs)

    def predict(
        self, inputs: Iterable[Any], task: str | Sequence[str] | None = None, batch_size: int = 32
    ) -> list[Prediction]:
        """One prediction a row, in order: its `label`, each label's `scores`, and each prompt's `gate` weight.

        `task` names one pack, or a pack for each row. Without it every pack answers, and if there are several,
        a row's result maps each pack's name to its prediction.
        """
        rows = _listed(inputs)
        if task is None and len(self._packs) > 1:
            answers = {name: self.predict(rows, name, batch_size) for name in self._packs}
            return [dict(zip(answers, row, strict=True)) for row in zip(*answers.values(), strict=True)]
        names: Sequence[str | None] = [task] * len(rows) if task is None or isinstance(task, str) else list(task)
        if len(names) != len(rows):
            raise MVPError(f"There are {len(rows)} rows but {len(names)} task names. Give one name, or one a row.")
        predictions: list[Prediction] = [{} for _ in rows]
        for name, pack in {name: self._pack(name) for name in names}.items():
            own = [index for index, wanted in enumerate(names) if wanted == name]
            for batch, output in self._run(pack, [rows[index] for index in own], batch_size):
                decoded, gates = pack.model.task.decode(output.mixed), output.branches.log_weights.exp().tolist()
                for index, prediction, gate in zip(batch, decoded, gates, strict=True):
                    predictions[own[index]] = {**prediction, "gate": gate}
        return predictions

    def evaluate(
        self, inputs: Iterable[Any], labels: Iterable[Any], task: str | None = None, batch_size: int = 32
    ) -> dict[str, float]:
        """The task's metrics and the number of `rows`. A label is a name, or a number from 0."""
        pack, rows = self._pack(task), _listed(inputs)
        targets = torch.tensor(list(map(LabelIndex(pack.manifest.labels), labels)))
        if not rows or len(rows) != len(targets):
            raise MVPError(f"Scoring needs rows and a label for each: there are {len(rows)} and {len(targets)}.")
        metrics = pack.model.task.metrics()
        for batch, output in self._run(pack, rows, batch_size):
            metrics.update(output.mixed.cpu(), targets[batch])
        return {**{name: float(value) for name, value in metrics.compute().items()}, "rows": len(rows)}

    def _pack(self, name: str | None) -> Pack:
        if name is None and len(self._packs) == 1:
            return next(iter(self._packs.values()))
        if name is None or name not in self._packs:
            raise MVPError(f"There is no task named {name!r}. The packs are: {', '.join(self._packs)}.")
        return self._packs[name]

    def _run(self, pack: Pack, rows: Sequence[Any], batch_size: int) -> Iterator[tuple[Indices, Output]]:
        if batch_size < 1:
            raise MVPError(f"The batch size must be at least 1, not {batch_size}.")
        tokens, cut = pack.encoder([pack.inputs.texts(row) for row in rows])
        if any(cut):
            log.warning("%d of %d texts were cut to fit %d tokens.", sum(cut), len(cut), pack.manifest.max_length)
        device_type = pack.model.backbone.device.type
        for batch in sorted_batches(np.array([len(row.ids) for row in tokens]), batch_size):
            with torch.inference_mode(), torch.autocast(device_type, self._dtype, self._dtype != torch.float32):
                output = pack.model([tokens[index] for index in batch])
            yield batch, output


def _listed(inputs: Iterable[Any]) -> list[Any]:
    if isinstance(inputs, str | Mapping):
        raise MVPError("Pass a list of rows, even for a single one: predict([text]).")
    return inputs.to_dict("records") if hasattr(inputs, "iterrows") else list(inputs)  # type: ignore[attr-defined]


def _device(name: str | None) -> torch.device:
    try:
        return torch.empty(0, device=name or ("cuda" if torch.cuda.is_available() else "cpu")).device
    except (RuntimeError, AssertionError) as error:
        raise MVPError(f"Cannot use the device '{name}': {first_line(error)}") from error


def _open(packs: Sequence[str | Path | Mapping[str, str | Path]], plugins: Collection[str]) -> dict[str, Pack]:
    """Read the packs and check that they can share a backbone."""
    opened: dict[str, Pack] = {}
    for item in packs:
        for name, path in item.items() if isinstance(item, Mapping) else [("", item)]:
            pack = Pack(path, plugins)
            if (name := name or pack.manifest.name) in opened:
                raise MVPError(f"Two packs are named '{name}'. Rename one: NAME=DIR, or {{name: folder}} in Python.")
            opened[name] = pack
    if not opened:
        raise MVPError("Name at least one pack.")
    if len(opened) > 1 and (altering := [name for name, pack in opened.items() if pack.method.alters_backbone]):
        raise MVPError(f"The pack '{altering[0]}' alters its backbone, so it cannot share it. Load it on its own.")
    if len({pack.manifest.backbone.fingerprint for pack in opened.values()}) > 1:
        pairs = ", ".join(f"{name} on {pack.manifest.backbone.name}" for name, pack in opened.items())
        raise MVPError(f"These packs were trained on different backbones ({pairs}). Load them apart.")
    return opened
