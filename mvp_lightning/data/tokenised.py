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
from mvp_lightning.data.splits import Split
from mvp_lightning.data.store import BATCH_ROWS, stored
from mvp_lightning.data.template import Encoder
from mvp_lightning.files.labels import LabelIndex, numbered
from mvp_lightning.progress import Progress

log = logging.getLogger(__name__)
_SCHEMA = pa.schema({"example": pa.large_string(), **dict.fromkeys(("length", "cut", "label", "source"), pa.int32())})


class Rows:
    """Tokenised rows. Memory holds two numbers a row, its length and its label; the rest is memory-mapped."""

    def __init__(self, table: Dataset, split_size: int) -> None:
        self.table, self.split_size = table, split_size
        self.lengths: Indices = table.data["length"].to_numpy()
        self.cut = int(table.data["cut"].to_numpy().sum())
        self.labels: Indices = table.data["label"].to_numpy()
        self.digest = xxhash.xxh3_64_hexdigest(self.lengths.tobytes() + self.labels.tobytes())
        """Of the lengths and labels. Reports group runs by it, those of earlier releases too."""
        self.source_digest = xxhash.xxh3_64_hexdigest(table.data["source"].to_numpy().tobytes())
        """Of the texts and labels as they were read, so it is the same under any tokenizer and template."""

    @cached_property
    def token_digest(self) -> str:
        """Of every token and target, so that it tells changed texts from these."""
        digest = xxhash.xxh3_128()
        for batch in self.table.select_columns("example").iter(BATCH_ROWS):
            digest.update("".join(batch["example"]).encode())
        return digest.hexdigest()

    def __len__(self) -> int:
        return len(self.lengths)

    def take(self, indices: Indices) -> list[Example]:
        return list(map(Example.from_json, self.table[indices.tolist()]["example"]))


def tokenise(name: str, split: Split, encoder: Encoder, labels: list[str]) -> Rows:
    layout, index = layout_of(encoder), LabelIndex(labels)

    def batches() -> Iterator[pa.RecordBatch]:
        progress = Progress(f"Tokenising {name}", len(split.table))
        for batch in split.table.iter(BATCH_ROWS):
            cells = (dict(zip(batch, values, strict=True)) for values in zip(*batch.values(), strict=True))
            read = list(map(split.read, cells))
            texts, targets = zip(*(numbered(encoder.inputs.kind, *row, index) for row in read), strict=True)
            examples = map(partial(layout.with_target, encoder), examples_of(encoder, texts), targets)
            rows = [
                (json.dumps(row), row.length, int(layout.is_cut(row)), _number(y), _number(source))
                for row, y, source in zip(examples, targets, read, strict=True)
            ]
            yield pa.record_batch(list(map(list, zip(*rows, strict=True))), _SCHEMA)
            progress.advance(len(rows))

    rows = Rows(stored(split.key and [split.key, encoder.identity(), labels], batches), split.size)
    log.info("%s: %d rows, %d cut to %s", name, len(rows), rows.cut, encoder.limit)
    return rows


def _number(target: Any) -> int:
    """A class's own, or one that stands for anything else in the rows' digests."""
    return target if isinstance(target, int) else xxhash.xxh32_intdigest(json.dumps(target, default=str).encode()) >> 1
