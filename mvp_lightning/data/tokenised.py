"""A split's rows as tokens."""

import json
import logging
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import pyarrow as pa
import xxhash
from datasets import Dataset

from mvp_lightning.data.batching import Indices
from mvp_lightning.data.examples import Example, examples_of, layout_of
from mvp_lightning.data.sources import sample_order
from mvp_lightning.data.splits import Split
from mvp_lightning.data.store import BATCH_ROWS, stored
from mvp_lightning.data.template import Encoder
from mvp_lightning.data.unknown_tokens import TrainingRow, require_known_characters
from mvp_lightning.files.labels import LabelIndex, numbered
from mvp_lightning.progress import Progress

log = logging.getLogger(__name__)
CHECKED_ROWS = 2000
"""The size of the sample of training rows that is checked for characters that the tokenizer loses."""
_NUMBERS = ("length", "cut", "unreadable", "label", "source")
_SCHEMA = pa.schema({"example": pa.large_string(), **dict.fromkeys(_NUMBERS, pa.int32())})


class Rows:
    """Tokenised rows. Memory holds two numbers a row, its length and its label; the rest is memory-mapped."""

    def __init__(self, table: Dataset, split_size: int) -> None:
        self.table, self.split_size = table, split_size
        self.lengths: Indices = table.data["length"].to_numpy()
        self.cut = int(table.data["cut"].to_numpy().sum())
        self.unreadable = int(table.data["unreadable"].to_numpy().sum())
        self.labels: Indices = table.data["label"].to_numpy()
        self.digest = xxhash.xxh3_64_hexdigest(self.lengths.tobytes() + self.labels.tobytes())
        """A digest of the lengths and labels. Runs store it, and reports group runs by it."""
        self.source_digest = xxhash.xxh3_64_hexdigest(table.data["source"].to_numpy().tobytes())
        """A digest of the texts and labels as they were read, which is the same under any tokenizer and template."""

    @cached_property
    def token_digest(self) -> str:
        """A digest of every token and target, which changes whenever what the model reads does."""
        digest = xxhash.xxh3_128()
        for batch in self.table.select_columns("example").iter(BATCH_ROWS):
            digest.update("".join(batch["example"]).encode())
        return digest.hexdigest()

    def __len__(self) -> int:
        return len(self.lengths)

    def take(self, indices: Indices) -> list[Example]:
        examples, unreadable = self.table.data["example"], self.table.data["unreadable"]
        return [Example.from_json(examples[at].as_py(), bool(unreadable[at].as_py())) for at in indices.tolist()]


def tokenise(name: str, split: Split, encoder: Encoder, labels: list[str]) -> Rows:
    """Tokenises a split, or maps its stored copy. The split "train" is refused if the tokenizer loses much of it."""
    layout, index = layout_of(encoder), LabelIndex(labels)

    def batches() -> Iterator[pa.RecordBatch]:
        progress = Progress(f"Tokenising {name}", len(split.table))
        for batch in split.table.iter(BATCH_ROWS):
            cells = (dict(zip(batch, values, strict=True)) for values in zip(*batch.values(), strict=True))
            read = list(map(split.read, cells))
            texts, targets = zip(*(numbered(encoder.inputs.kind, *row, index) for row in read), strict=True)
            examples = map(partial(layout.with_target, encoder), examples_of(encoder, texts), targets)
            rows = [
                (row.to_json(), row.length, int(layout.is_cut(row)), int(row.unreadable), _number(y), _number(source))
                for row, y, source in zip(examples, targets, read, strict=True)
            ]
            yield pa.record_batch(list(map(list, zip(*rows, strict=True))), _SCHEMA)
            progress.advance(len(rows))

    rows = Rows(stored(split.key and [split.key, encoder.identity(), labels, _SCHEMA.names], batches), split.size)
    if name == "train":
        _check_sample(rows, split, encoder)
    log.info("%s: %d rows, %d cut to %s", name, len(rows), rows.cut, encoder.limit)
    if rows.unreadable:
        log.warning("%s: the backbone's tokenizer loses much of the text in %d rows.", name, rows.unreadable)
    return rows


def _check_sample(rows: Rows, split: Split, encoder: Encoder) -> None:
    sample = sample_order(len(rows), 0)[:CHECKED_ROWS]
    examples = rows.take(sample)
    if encoder.inputs.task.generates or any(encoder.has_unknown_text(example.sequences) for example in examples):
        read = map(split.read, split.table.select(sample, keep_in_memory=True))
        checked = [
            TrainingRow(tuple(map(encoder.shortened, texts)), target, example.sequences)
            for (texts, target), example in zip(read, examples, strict=True)
        ]
        require_known_characters(encoder, checked)


def _number(target: Any) -> int:
    """The number that stands for a target in the rows' digests: a class's index, or a hash of anything else."""
    return target if isinstance(target, int) else xxhash.xxh32_intdigest(json.dumps(target, default=str).encode()) >> 1
