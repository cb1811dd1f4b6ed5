"""The small tasks that the tests train on."""

import json
import math
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from mvp_lightning.model.catalog import build_method
from mvp_lightning.packs.backbones import BackboneSource
from mvp_lightning.tasks.classification import Classification
from mvp_lightning.tasks.task_model import TaskModel

FILLER = ["the", "film", "plot", "cast", "was", "is", "quite", "and", "very", "story", "It", "Yes", "No", "Maybe"]
MOODS = [["awful", "terrible"], ["great", "lovely"]]
TEXTS = ["great", "the plot was awful and the cast is quite terrible", "lovely story", "", "film " * 30]
QUIET = {"trainer.precision": "32-true", "trainer.enable_progress_bar": False, "cache.disk_gb": 0}
exports_onnx = pytest.mark.skipif(torch.__version__ < "2.7", reason="This torch cannot export to ONNX.")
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


def topics(names, count, seed=0):
    """Each class is named after the word that marks it."""
    rng = random.Random(seed)
    texts = (rng.choices(["the", "was", "is", "and"], k=rng.randint(1, 5)) for _ in range(count))
    labels = (names[at % len(names)] for at in range(count))
    return [{"text": " ".join([*words, *[y.lower()] * 3]), "label": y} for words, y in zip(texts, labels, strict=True)]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def edit_pack(pack, **changes):
    """Leaves out the digest that would give the edit away, as released packs do."""
    manifest = json.loads((pack / "pack.json").read_text())
    manifest.pop("manifest_digest", None)
    (pack / "pack.json").write_text(json.dumps(manifest | changes))
    return pack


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
    shapes |= {name: (["sentence1", "sentence2"], "label", ["validation"]) for name in ("mrpc", "rte", "wnli")}
    shapes |= {"cola": shapes["sst2"], "qqp": (["question1", "question2"], "label", ["validation"])}
    shapes |= {f"{name}_aave": shapes[name] for name in ("sst2", "mnli", "qnli")}
    for name, (columns, label_column, splits) in shapes.items():
        for index, split in enumerate(["train", *splits]):
            count = 200 if split == "train" else 29 if "aave" in name else 37
            rows = reviews(count, seed=f"{name}{index}")
            write_split(root / name, split, ({**dict.fromkeys(columns, text), label_column: y} for text, y in rows))
    for name, make in ROWS.items():
        for split, count in {"train": 200, "validation": 37, "test": 11}.items():
            write_split(root / name, split, (make(text, y) for text, y in reviews(count, f"{name}{split}")))


def _tagged(text, mood):
    """The mood words are people, in WNUT's numbers."""
    return {"tokens": text.split(), "ner_tags": [9 * (word in MOODS[mood]) for word in text.split()]}


def _asked(text, mood):
    """The answer is the one word of a kind that the rest of the context lacks."""
    context = text.replace(next(word for word in text.split() if word in MOODS[mood]), "Maybe", 1)
    return {
        "question": "It",
        "context": context,
        "answers": {"text": ["Maybe"], "answer_start": [context.index("Maybe")]},
    }


def _choices(text, mood):
    return ["great lovely great" if at == len(text) % 4 else "awful terrible awful" for at in range(4)]


ROWS = {
    "stsb": lambda text, mood: {"sentence1": text, "sentence2": text, "label": 4.0 * mood + len(text) / 100},
    "go_emotions": lambda text, mood: {"text": text, "labels": [0, 17] if mood else [2]},
    "wnut_17": _tagged,
    "squad": _asked,
    "samsum": lambda text, mood: {"dialogue": text, "summary": f"the film was {MOODS[mood][0]}"},
    "multi30k": lambda text, mood: {"translation": {"de": f"It is {text}", "en": text}},
    "codah": lambda text, mood: {
        "question_propmt": "the film",
        "candidate_answers": _choices(text, mood),
        "correct_answer_idx": len(text) % 4,
    },
    "swag": lambda text, mood: {
        "startphrase": "the film",
        **{f"ending{at}": choice for at, choice in enumerate(_choices(text, mood))},
        "label": len(text) % 4,
    },
}
"""For the benchmarks that are not classification, a row from a review."""


def task_model(folder, description, label_words=None, **options):
    backbone, _ = BackboneSource(str(folder)).load()
    task = Classification(backbone.dim, ["negative", "positive"], label_words)
    return TaskModel(backbone, build_method(description), task, **options).initialise()


def results(run):
    return json.loads((run / "metrics.json").read_text())


def largest_gap(ours, theirs):
    """The largest difference between the scores in two predictions, or lists of them. All else must be equal."""
    if isinstance(ours, dict):
        assert list(ours) == list(theirs)
        return largest_gap(list(ours.values()), list(theirs.values()))
    if isinstance(ours, list):
        return max((largest_gap(*pair) for pair in zip(ours, theirs, strict=True)), default=0)
    gap = abs(ours - theirs) if isinstance(ours, float) else 0 if ours == theirs else math.inf
    return math.inf if math.isnan(gap) else gap  # `max` would pass over a NaN.
