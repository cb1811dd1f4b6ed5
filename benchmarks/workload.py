"""The rows that every contender gets, and what is measured on them."""

import random
import resource
import sys
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers import AutoTokenizer

from mvp_lightning.backbone.precision import best_dtype
from mvp_lightning.data.batching import sorted_batches
from mvp_lightning.data.options import DataOptions
from mvp_lightning.data.sources import Source, sample_order
from mvp_lightning.files.inputs import Inputs
from mvp_lightning.runs.records import data_options
from mvp_lightning.runs.run_dir import RunDir

POOL, BATCH = 4096, 16
MAX_LENGTH = 256
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
DTYPE = best_dtype(DEVICE)
Row = dict[str, Any]


class Setup(NamedTuple):
    """The command's flags."""

    backbone: str
    batches: int
    turns: int
    out: Path
    skip: Collection[str] = ()


@dataclass
class Workload:
    benchmark: str
    backbone: str
    batches: list[list[Row]]
    epochs: int

    @property
    def options(self) -> DataOptions:
        return data_options(self.benchmark)

    @property
    def inputs(self) -> Inputs:
        return self.options.inputs

    @property
    def rows(self) -> list[Row]:
        return [row for batch in self.batches for row in batch]


def sorted_pool(benchmark: str, backbone: str, size: int, batch_size: int) -> list[list[Row]]:
    """A random sample of the training split in batches sorted by length, longest first."""
    shape = Workload(benchmark, backbone, [], 0)
    options, inputs = shape.options, shape.inputs
    table = Source(benchmark, options.hub).load("train", [*inputs.columns, *options.label_columns])
    rows = table.select(sample_order(len(table), 0)[:size]).to_list()
    tokens = AutoTokenizer.from_pretrained(backbone)(*zip(*map(inputs.texts, rows), strict=True))["input_ids"]
    return [[rows[index] for index in batch] for batch in sorted_batches(np.array(list(map(len, tokens))), batch_size)]


def spread(pool: list[list[Row]], count: int) -> list[list[Row]]:
    """Batches from all over the pool. They hold as little padding as a large set's, unlike a small sample's."""
    return [pool[int((index + 0.5) * len(pool) / count)] for index in range(count)]


def variations(batches: list[list[Row]], times: int) -> list[list[Row]]:
    """Each row `times` over, with its words shuffled so that the cache cannot know it again."""
    shuffle = random.Random(0).sample

    def varied(value: Any) -> Any:
        return " ".join(shuffle(value.split(), len(value.split()))) if isinstance(value, str) else value

    return [[{name: varied(value) for name, value in row.items()} for row in batch] for batch in batches * times]


def trained(run_dir: Path, *configs: Any) -> Path:
    """A finished run is kept, and a broken one goes on."""
    from mvp_lightning.runs.fitting import fit  # The peers' processes are measured without Lightning.

    if not RunDir(run_dir).metrics.is_file():
        place = {"run_dir": str(run_dir), "ckpt_path": "last", "wandb": False, "trainer.enable_progress_bar": False}
        fit(*configs, place)
    return run_dir


def clock() -> float:
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def best_seconds(work: Callable[[], object], repeats: int = 2) -> float:
    times = []
    for _ in range(repeats):
        start = clock()
        work()
        times.append(clock() - start)
    return min(times)


def peak_gb() -> float:
    """Allocated on the GPU, or the whole process's resident memory."""
    if DEVICE.type == "cuda":
        return torch.cuda.max_memory_allocated() / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
