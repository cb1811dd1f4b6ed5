"""A benchmark as Lightning sees it: rows to train on, rows to choose the epoch on, and splits to report."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import torch
from datasets import Dataset, Features, List, Value
from datasets.fingerprint import Hasher
from filelock import FileLock
from lightning import LightningDataModule, Trainer

from mvp_lightning.data.batching import Indices
from mvp_lightning.data.labels import LabelIndex
from mvp_lightning.data.template import Encoder
from mvp_lightning.errors import MVPError
from mvp_lightning.model.ragged import send
from mvp_lightning.packs.backbones import BackboneSource
from mvp_lightning.training.loaders import Batch, Loader, Rows, TrainingLoader
from mvp_lightning.training.options import DataOptions
from mvp_lightning.training.sources import class_names, sample_order, sources_of

log = logging.getLogger(__name__)
DEFAULT_MAX_LENGTH = 256
MOST_SELECTION_ROWS = 2000
_NUMBERS = dict.fromkeys(("mask_at", "second_at", "length", "cut", "label"), Value("int32"))
_FEATURES = Features(ids=List(Value("int32")), **_NUMBERS)


class BenchmarkData(LightningDataModule):
    trainer: Trainer

    def __init__(self, options: DataOptions, backbone: BackboneSource, seed: int) -> None:
        super().__init__()
        self.options, self.seed = options, seed
        max_length = options.max_length or min(DEFAULT_MAX_LENGTH, backbone.positions)
        if max_length > backbone.positions:
            raise MVPError(f"--data.max_length is {max_length}, but the backbone has {backbone.positions} positions.")
        self.inputs = options.inputs
        self.encoder = Encoder(backbone.tokenizer, self.inputs, options.template, max_length)
        self.reported: dict[str, Rows] = {}

    def prepare_data(self) -> None:
        """Every rank may call this. The first on a node downloads and tokenises, and the others map its files."""
        if self.reported:
            return
        cache = Path(datasets.config.HF_DATASETS_CACHE)
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(cache / f"mvp-lightning-{Hasher.hash(self.options.name)}.lock"):
            self._prepare()

    def _prepare(self) -> None:
        options = self.options
        columns = [*self.inputs.columns, options.label]
        sources = sources_of(options)
        train = sources[""].load("train", columns)
        tables = {f"{tag}{split}": sources[tag].load(split, columns) for tag in sources for split in options.splits}
        if "test" not in tables and sources[""].is_labelled("test", options.label):
            tables["test"] = sources[""].load("test", columns)

        order = sample_order(len(train), options.sample_seed)
        held_out, trained = self._sizes(len(train))
        self.selection = self._encode("selection", train, order[:held_out])
        self.train = self._encode("train", train, order[held_out : held_out + trained])
        for split, table in tables.items():
            chosen = sample_order(len(table), options.sample_seed)[: options.eval_rows]
            self.reported[split] = self._encode(split, table, chosen)

    def _sizes(self, rows: int) -> tuple[int, int]:
        """How many rows to hold out, and how many to train on."""
        asked = self.options.train_rows or rows
        held_out = self.options.selection_rows or max(1, min(min(asked, rows) // 10, MOST_SELECTION_ROWS))
        if asked < rows:
            return min(held_out, rows - asked), asked
        if held_out >= rows:
            raise MVPError(f"The training split has {rows} rows, too few to hold {held_out} out and train on the rest.")
        if self.options.train_rows:
            log.warning(
                "The training split has %d rows: %d are trained on, and the rest held out.", rows, rows - held_out
            )
        return held_out, rows - held_out

    def _encode(self, name: str, table: Dataset, chosen: Indices) -> Rows:
        column, index = self.options.label, LabelIndex(self.options.labels)
        names = class_names(table, column, self.options.labels)

        def encode(batch: dict[str, list[Any]]) -> dict[str, Any]:
            rows = [dict(zip(batch, values, strict=True)) for values in zip(*batch.values(), strict=True)]
            tokens, cut = self.encoder([self.inputs.texts(row) for row in rows])
            labels = [names[label] if names and label is not None and label >= 0 else label for label in batch[column]]
            ids, mask_at, second_at = map(list, zip(*tokens, strict=True))
            numbers = (mask_at, second_at, list(map(len, ids)), list(map(int, cut)), list(map(index, labels)))
            return {"ids": ids, **dict(zip(_NUMBERS, numbers, strict=True))}

        sample = table.select(np.sort(chosen))
        try:
            encoded = sample.map(
                encode,
                batched=True,
                remove_columns=sample.column_names,
                features=_FEATURES,
                new_fingerprint=Hasher.hash([sample._fingerprint, self.encoder.identity(), self.options.labels]),
                desc=f"Tokenising {name}",
            )
        except MVPError as error:
            raise MVPError(f"In the {name} rows of {self.options.name}: {error}") from error
        rows = Rows(encoded, len(table))
        log.info("%s: %d rows, %d cut to %d tokens", name, len(encoded), rows.cut, self.encoder.max_length)
        return rows

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        return replace(batch, labels=send(batch.labels, device))

    def train_dataloader(self) -> Loader:
        return TrainingLoader(self.train, self.options, self.trainer, self.seed)

    def val_dataloader(self) -> Loader:
        return Loader(self.selection, self.options, self.trainer)

    def test_dataloader(self) -> list[Loader]:
        return [Loader(rows, self.options, self.trainer) for rows in self.reported.values()]
