"""What a user might pick in place of a pack. Each takes training rows and texts, and returns the texts' labels."""

import tempfile
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_union

from benchmarks.workload import DEVICE, DTYPE

ENCODER = "sentence-transformers/all-mpnet-base-v2"
SETFIT_STEPS = 80
Rows = tuple[list[str], list[str]]


def tf_idf(train: Rows, dev: Rows, texts: list[str]) -> Sequence[str]:
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    features = make_union(words, letters).fit(train[0]).transform
    return _tuned(features(train[0]), train[1], features(dev[0]), dev[1]).predict(features(texts))


def embeddings(train: Rows, dev: Rows, texts: list[str]) -> Sequence[str]:
    return _tuned(_embed(*train[0]), train[1], _embed(*dev[0]), dev[1]).predict(_embed(*texts))


def setfit(train: Rows, dev: Rows, texts: list[str]) -> Sequence[str]:
    """The settings of SetFit's paper, with a limit on the steps."""
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained(ENCODER)
    steps = min(SETFIT_STEPS, 2 * 20 * len(train[0]) // 16)
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(folder, num_iterations=20, max_steps=steps, save_strategy="no", report_to="none")
        trainer = Trainer(model, arguments, Dataset.from_dict({"text": train[0], "label": train[1]}))
        # Without its cache, autocast rounds the weights anew after each step.
        with torch.autocast(DEVICE.type, torch.bfloat16, torch.bfloat16 == DTYPE, cache_enabled=False):
            trainer.train_embeddings(*train, args=arguments)
    return _tuned(model.encode(train[0]), train[1], model.encode(dev[0]), dev[1]).predict(model.encode(texts))


@cache
def _embed(*texts: str) -> np.ndarray:
    from sentence_transformers import SentenceTransformer

    return np.asarray(SentenceTransformer(ENCODER).to(DTYPE).encode(list(texts)))


def _tuned(features: Any, labels: list[str], dev_features: Any, dev_labels: list[str]) -> LogisticRegression:
    models = [LogisticRegression(C=c, max_iter=300).fit(features, labels) for c in (0.3, 1, 3, 10, 30, 100)]
    return max(models, key=lambda model: model.score(dev_features, dev_labels))


PEERS = {"tf_idf": tf_idf, "embeddings": embeddings, "setfit": setfit}
