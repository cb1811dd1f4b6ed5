import os
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import InputTags, estimator_checks

from mvp_lightning import MVPClassifier, MVPError, Predictor
from mvp_lightning.backbone.loading import ModelFiles
from tests.tiny import QUIET, reviews

TEXTS, MOODS = map(list, zip(*reviews(60, 0), strict=True))


@pytest.fixture
def classifier(backbone_dir, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return MVPClassifier(backbone_dir, settings=QUIET | {"trainer.max_steps": 2})


@pytest.mark.parametrize("classes", [[2, 10], [False, True], ["Good", "good"], ["None", "great"]])
def test_labels_keep_their_type(classifier, classes):
    labels = np.array(classes)[MOODS]
    found = classifier.fit(TEXTS, labels).predict(pd.Series(TEXTS))
    assert (list(classifier.classes_), found.dtype) == (classes, labels.dtype)
    assert (found == labels).mean() > 0.9


def test_a_pickle_is_small_and_no_folder_is_left(classifier, tmp_path):
    np.random.seed(1)
    scores = classifier.fit(TEXTS, MOODS).predict_proba([*TEXTS, None])
    assert np.random.random() == np.random.RandomState(1).random()
    np.testing.assert_allclose(scores[-1], np.bincount(MOODS) / 60)
    content = pickle.dumps(classifier)
    assert len(content) < 30_000
    np.testing.assert_allclose(pickle.loads(content).predict_proba([*TEXTS, None]), scores)
    assert classifier.predict([]).shape == (0,)
    assert not list(tmp_path.iterdir())
    with pytest.raises(NotFittedError):
        clone(classifier).predict(TEXTS)


def test_searches_and_pipelines_share_the_backbone(classifier, monkeypatch):
    loads, load = [], ModelFiles.load
    monkeypatch.setattr(ModelFiles, "load", lambda files: loads.append(files) or load(files))
    pipeline = make_pipeline(FunctionTransformer(lambda rows: rows["review"]), classifier)
    rows = pd.DataFrame({"review": TEXTS, "stars": 3})
    assert is_classifier(pipeline)
    assert cross_val_score(pipeline, rows, MOODS, cv=2, scoring="roc_auc").min() > 0.8
    search = GridSearchCV(classifier, {"lr": np.array([1e-3, 1e-2])}, cv=2, error_score="raise").fit(TEXTS, MOODS)
    assert search.score(TEXTS, MOODS) > 0.8
    assert len(loads) <= 2


def test_a_run_is_kept_if_asked_and_may_be_of_pairs(classifier, tmp_path):
    pairs = [(text, "film") for text in TEXTS]
    scores = classifier.set_params(run_dir=tmp_path / "run", folds=2).fit(pairs, MOODS).predict_proba(pairs[:1])
    assert list(Predictor.load(tmp_path / "run").predict(pairs[:1])[0]["scores"].values()) == pytest.approx(scores[0])


def test_a_seed_of_none_is_drawn_and_no_seed_is_left_in_the_environment(classifier):
    before, scores = dict(os.environ), []
    for numpy_seed, random_state in [(1, None), (2, None), (2, np.random.RandomState(1))]:
        np.random.seed(numpy_seed)
        scores.append(classifier.set_params(random_state=random_state).fit(TEXTS, MOODS).predict_proba(TEXTS).tolist())
    assert scores[0] == scores[2] != scores[1]
    assert {name for name in os.environ.keys() - before if name.startswith(("PL_", "MVP_"))} == set()


def test_columns_must_be_those_of_the_fit(classifier):
    rows = pd.DataFrame({"premise": TEXTS, "hypothesis": "film"})
    assert list(classifier.fit(rows, MOODS).feature_names_in_) == ["premise", "hypothesis"]
    with pytest.raises(ValueError, match="same order"):
        classifier.predict(rows[["hypothesis", "premise"]])
    with pytest.raises(ValueError, match="expecting 2 features"), pytest.warns(UserWarning, match="feature names"):
        classifier.predict(TEXTS)


def test_a_dict_weighs_the_classes(classifier):
    labels = np.array(["v1.0", "v2.0"])[np.arange(60) % 2]
    with pytest.warns(ConvergenceWarning, match="one label"):
        classifier.set_params(class_weight={"v2.0": 100}).fit(TEXTS, labels)
    assert set(classifier.predict(TEXTS)) == {"v2.0"}
    for weights, cause in [({"v3": 2}, "not in class_weight"), ({"v1.0": -1}, "0 or more"), ("even", "'class_weight'")]:
        with pytest.raises(ValueError, match=cause):
            classifier.set_params(class_weight=weights).fit(TEXTS, labels)


class OnNumbers(MVPClassifier):
    """scikit-learn's checks make rows of numbers, which this spells as texts."""

    def fit(self, X, y):  # noqa: N803
        return super().fit(self._spelled(X), y)

    def predict_proba(self, X):  # noqa: N803
        return super().predict_proba(self._spelled(X))

    def __sklearn_tags__(self):
        return replace(super().__sklearn_tags__(), input_tags=InputTags())

    @staticmethod
    def _spelled(rows):
        return [" ".join(f"{number:.1f}" for number in row) for row in np.asarray(rows)]


CHECKS = [
    *("estimator_cloneable", "estimator_repr", "valid_tag_types", "mixin_order", "no_attributes_set_in_init"),
    *("parameters_default_constructible", "do_not_raise_errors_in_init_or_set_params", "get_params_invariance"),
    *("set_params", "estimators_overwrite_params", "dont_overwrite_parameters", "estimators_fit_returns_self"),
    *("estimators_unfitted", "fit_check_is_fitted", "fit_idempotent", "dict_unchanged", "estimators_pickle"),
    *("pipeline_consistency", "methods_sample_order_invariance", "methods_subset_invariance", "fit2d_1sample"),
    *("classifiers_classes", "classifiers_one_label", "classifiers_regression_target", "class_weight_classifiers"),
    *("supervised_y_2d", "requires_y_none"),
]
"""Those on sparse matrices, infinite values and the number of features do not apply to texts."""


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("check", CHECKS)
def test_scikit_learns_own_checks(classifier, check):
    check = getattr(estimator_checks, f"check_{check}")
    check("OnNumbers", OnNumbers(**classifier.get_params()))


@pytest.mark.parametrize(
    ("rows", "labels", "error", "cause"),
    [
        (np.ones((2, 1)), [0, 1], MVPError, "no vectoriser"),
        ([["a", "b", "c"]] * 2, [0, 1], MVPError, "one or two columns"),
        (["a", "b"], [1, 1], ValueError, "two or more classes"),
        (["a", "b"], [0.5, 0.7], ValueError, "continuous"),
        (["a", "b"], [0, 1, 1], ValueError, "inconsistent"),
    ],
)
def test_bad_rows_are_refused(classifier, rows, labels, error, cause):
    with pytest.raises(error, match=cause):
        classifier.fit(rows, labels)
