"""What a user might pick in place of a pack. Each returns the labels of a trial's texts."""

import logging
import math
import tempfile
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from datasets import Dataset
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_union

from benchmarks.workload import DEVICE, DTYPE

log = logging.getLogger(__name__)
MPNET, MINILM_L3 = "sentence-transformers/all-mpnet-base-v2", "sentence-transformers/paraphrase-MiniLM-L3-v2"
OTHER_ENCODERS = {"e5": ("intfloat/e5-base-v2", "query: "), "l3": (MINILM_L3, "")}
"""Each with its prefix. L3 is the smallest in SetFit's paper, on which a CPU can finish SetFit's epoch."""
INVERSE_PENALTIES = (0.3, 1, 3, 10, 30, 100, 300, 1000)
"""E5's embeddings lie close together, and need the last ones."""
Rows = tuple[list[str], list[str]]


class Trial(NamedTuple):
    train: Rows
    dev: Rows
    texts: list[str]
    seed: int
    most_steps: int | None
    encoder: str = MPNET


Peer = Callable[[Trial], Sequence[str]]


def tf_idf(trial: Trial) -> Sequence[str]:
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    return _with_tuned_head(make_union(words, letters).fit(trial.train[0]).transform, trial)


def embeddings(trial: Trial) -> Sequence[str]:
    return _with_tuned_head(lambda texts: _embed(trial.encoder, *texts), trial)


def setfit(trial: Trial) -> Sequence[str]:
    """At its own defaults: an epoch over all pairs, and its own head."""
    model = _trained_setfit(trial)
    model.fit(*trial.train, num_epochs=1)
    return model.predict(trial.texts)


def setfit_tuned(trial: Trial) -> Sequence[str]:
    """With the 20 rounds of pairs of SetFit's paper, and a penalty that is chosen as the other peers' is."""
    return _with_tuned_head(_trained_setfit(trial, num_iterations=20).encode, trial)


def _on_encoder(peer: Peer, encoder: str, prefix: str, trial: Trial) -> Sequence[str]:
    train, dev, texts = ([prefix + text for text in own] for own in (trial.train[0], trial.dev[0], trial.texts))
    return peer(trial._replace(train=(train, trial.train[1]), dev=(dev, trial.dev[1]), texts=texts, encoder=encoder))


def _trained_setfit(trial: Trial, num_iterations: int | None = None) -> Any:
    """Its encoder is trained, and its head is not."""
    from setfit import SetFitModel, Trainer, TrainingArguments
    from setfit.sampler import ContrastiveDataset

    model, (texts, labels) = SetFitModel.from_pretrained(trial.encoder), trial.train
    with tempfile.TemporaryDirectory() as folder:
        quiet = {"save_strategy": "no", "report_to": "none"}
        arguments = TrainingArguments(folder, num_iterations=num_iterations, seed=trial.seed, **quiet)
        steps = len(ContrastiveDataset(texts, labels, False, num_iterations)) / arguments.embedding_batch_size
        if trial.most_steps and trial.most_steps < steps:
            log.warning("SetFit stops after %d of its %d steps.", trial.most_steps, math.ceil(steps))
            arguments.max_steps = trial.most_steps
        trainer = Trainer(model, arguments, Dataset.from_dict({"text": texts, "label": labels}))
        # Without its cache, autocast rounds the weights anew after each step.
        with torch.autocast(DEVICE.type, torch.bfloat16, torch.bfloat16 == DTYPE, cache_enabled=False):
            trainer.train_embeddings(texts, labels, args=arguments)
    return model


@cache
def _embed(encoder: str, *texts: str) -> np.ndarray:
    from sentence_transformers import SentenceTransformer

    return np.asarray(SentenceTransformer(encoder).to(DTYPE).encode(list(texts)))


def _with_tuned_head(features: Callable[[list[str]], Any], trial: Trial) -> Sequence[str]:
    train, dev = features(trial.train[0]), features(trial.dev[0])
    models = [LogisticRegression(C=c, max_iter=300).fit(train, trial.train[1]) for c in INVERSE_PENALTIES]
    return max(models, key=lambda model: model.score(dev, trial.dev[1])).predict(features(trial.texts))


PEERS: dict[str, Peer] = {peer.__name__: peer for peer in (tf_idf, embeddings, setfit, setfit_tuned)}
PEERS |= {
    f"{peer.__name__}_{name}": partial(_on_encoder, peer, *encoder)
    for peer in (embeddings, setfit, setfit_tuned)
    for name, encoder in OTHER_ENCODERS.items()
}
