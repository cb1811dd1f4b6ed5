"""The small tasks that the tests train on."""

import random

import pyarrow as pa
import pyarrow.parquet as pq

from mvp_lightning.model.catalog import build_method
from mvp_lightning.packs.backbones import BackboneSource
from mvp_lightning.tasks.classification import Classification
from mvp_lightning.tasks.task_model import TaskModel

FILLER = ["the", "film", "plot", "cast", "was", "is", "quite", "and", "very", "story", "It", "Yes", "No", "Maybe"]
MOODS = [["awful", "terrible"], ["great", "lovely"]]
TEXTS = ["great", "the plot was awful and the cast is quite terrible", "lovely story", "", "film " * 30]
FAST = {
    "name": "mvp",
    "lengths": [4, 2],
    "normalised": True,
    "read_only": True,
    "entry": 0.5,
    "deep": True,
    "start": "mask",
}


def reviews(count, seed):
    """A mood word among fillers decides the label."""
    rng = random.Random(seed)
    for _ in range(count):
        label = rng.randrange(2)
        words = rng.choices(FILLER[:10], k=rng.randint(1, 8)) + rng.choices(MOODS[label], k=3)
        rng.shuffle(words)
        yield " ".join(words), label


def write_split(folder, split, rows):
    folder.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(list(rows)), folder / f"{split}.parquet")


def write_benchmarks(root):
    """Every shipped benchmark's columns and splits, filled with reviews."""
    shapes = {
        "sst2": (["sentence"], "label", ["validation"]),
        "mnli": (["premise", "hypothesis"], "label", ["validation_matched", "validation_mismatched"]),
        "qnli": (["question", "sentence"], "label", ["validation"]),
        "ag_news": (["text"], "label", ["test"]),
        "yahoo_answers": (["question_title", "question_content", "best_answer"], "topic", ["test"]),
    }
    shapes |= {f"{name}_aave": shapes[name] for name in ("sst2", "mnli", "qnli")}
    for name, (columns, label_column, splits) in shapes.items():
        for index, split in enumerate(["train", *splits]):
            count = 200 if split == "train" else 29 if "aave" in name else 37
            rows = reviews(count, seed=f"{name}{index}")
            write_split(root / name, split, ({**dict.fromkeys(columns, text), label_column: y} for text, y in rows))


def task_model(folder, description, label_words=None, **options):
    backbone, _ = BackboneSource(str(folder)).load()
    task = Classification(backbone.dim, ["negative", "positive"], label_words)
    return TaskModel(backbone, build_method(description), task, **options).initialise()


def largest_gap(predictions, others):
    """The largest difference between two lists of predictions, over scores and gate weights."""
    numbers = [[x for row in rows for x in (*row["scores"].values(), *row["gate"])] for rows in (predictions, others)]
    return max(abs(a - b) for a, b in zip(*numbers, strict=True))
