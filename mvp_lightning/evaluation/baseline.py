"""What a classifier with no pretrained model scores on the same rows: a linear SVM on TF-IDF."""

import warnings
from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np

from mvp_lightning.data.batching import Indices

MAX_TRAINING_ROWS, MAX_CHARACTERS = 10_000, 1500
"""These bound its time. A text is cut about where a pack's 256 tokens end."""
_CHUNK_ROWS = 2000


def tfidf_predictions(trained: Sequence[str], labels: Indices, scored: Iterable[str]) -> Indices:
    """Learn the `labels` of some texts, and return one for each scored text.

    The features are runs of two to five characters within words, which suit any language.
    """
    from sklearn.dummy import DummyClassifier
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import LinearSVC

    features = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True, max_features=100_000)
    classifier = LinearSVC(random_state=0) if len(np.unique(labels)) > 1 else DummyClassifier()
    texts = [text[:MAX_CHARACTERS] for text in map(str.strip, trained)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Such as that there are many classes for so few rows.
        model = make_pipeline(features, classifier).fit(texts, labels)
    remaining, predictions = (text.strip()[:MAX_CHARACTERS] for text in scored), []
    while chunk := list(islice(remaining, _CHUNK_ROWS)):
        predictions.append(model.predict(chunk))
    return np.concatenate(predictions)
