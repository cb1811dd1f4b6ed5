"""What training in int8 costs the fast recipe in accuracy on MNLI: `python -m benchmarks.int8`.

A seed gives both precisions the same start and order of rows. All packs are scored in fp32, in one pass over the text.
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.turns import table
from benchmarks.workload import trained
from mvp_lightning import Predictor
from mvp_lightning.data.sources import Source, sample_order
from mvp_lightning.runs.records import data_options

PRECISIONS = ("fp32", "int8")


def accuracies(out: Path, backbone: str, seeds: int, scored: int) -> np.ndarray:
    """`(seeds, precisions)`, in percent."""
    runs = {}
    for seed, precision in product(range(seeds), PRECISIONS):
        name, own = f"{precision}-{seed}", {"seed_everything": seed, "model.int8": precision == "int8"}
        shared = {"model.backbone": backbone, "data.train_rows": 2000, "data.splits": []}
        runs[name] = trained(out / name, "mnli", "method/fast", shared, own)
    options = data_options("mnli")
    split = Source("mnli", options.hub).load("validation_matched", [*options.inputs.columns, "label"])
    rows = split.select(sample_order(len(split), 0)[:scored]).to_list()
    found, labels = Predictor.load(runs).predict(rows), [(options.labels or [])[row["label"]] for row in rows]
    right = [[each[name]["label"] == label for name in runs] for each, label in zip(found, labels, strict=True)]
    return 100 * np.mean(right, 0).reshape(seeds, -1)


def report(scores: np.ndarray) -> str:
    changes = scores[:, 1] - scores[:, 0]
    error = changes.std(ddof=1) / len(changes) ** 0.5
    rows = [
        [name, *(f"{score:.2f}" for score in (*own, own.mean()))]
        for name, own in zip(PRECISIONS, scores.T, strict=True)
    ]
    change = f"int8 less fp32: {changes.mean():+.2f}, with a standard error over seeds of {error:.2f}."
    return "\n\n".join([table(["Seed", *map(str, range(len(scores))), "Mean"], rows), change])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/bench/int8"))
    parser.add_argument("--backbone", default="FacebookAI/roberta-base")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--scored", type=int, default=4000, help="The rows of the matched split.")
    print(report(accuracies(**vars(parser.parse_args()))))
