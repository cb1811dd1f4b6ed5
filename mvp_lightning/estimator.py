"""The scikit-learn estimator."""

import io
import json
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from lightning.pytorch.utilities.seed import isolate_rng
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from mvp_lightning.config.layers import around
from mvp_lightning.errors import MVPError
from mvp_lightning.files.cells import folded
from mvp_lightning.files.texts import SLOTS, is_missing
from mvp_lightning.packs.backbones import BackboneCache
from mvp_lightning.packs.loading import LoadedPacks
from mvp_lightning.packs.predictor import Predictor
from mvp_lightning.runs import fitting
from mvp_lightning.runs.held_out import KEEP_COLLAPSED
from mvp_lightning.runs.run_dir import RunDir

_TRAINING: BackboneCache = {}
_PREDICTION: BackboneCache = {}
"""All estimators share a backbone. Training moves it between devices and rounds it, so prediction has its own."""
_PREDICTORS: "WeakKeyDictionary[MVPClassifier, Predictor]" = WeakKeyDictionary()
"""Each estimator's loaded pack. It is kept apart, so that predicting changes no attribute and pickles stay small."""
_ONE_FIT_AT_A_TIME = Lock()


class MVPClassifier(ClassifierMixin, BaseEstimator):
    """Trains as `mvp fit --config custom` does, but on all the rows. `X` has one column of texts, or two for pairs.

    Args:
        backbone: A hub name or a folder. Default: that of `custom`.
        lr: The learning rate. Default: that of `custom`.
        max_epochs: "auto" is one, after the heads' fit. For pairs it is three, or more on few rows.
        class_weight: "balanced" makes every class count equally. A dict gives classes a weight, which is 1 by default.
        folds: Calibrate `predict_proba` by cross-validation with so many folds.
        settings: Any other flags of `mvp fit`, such as `{"data.windows": 4}`.
        run_dir: A new folder that keeps the run of one `fit`, with its pack. Default: none.
        random_state: The seed. `None` draws one from NumPy's generator, and a `RandomState` from itself.
    """

    def __init__(
        self,
        backbone: str | Path | None = None,
        *,
        lr: float | None = None,
        max_epochs: int | str = "auto",
        class_weight: str | dict[Any, float] | None = None,
        folds: int | None = None,
        settings: Mapping[str, Any] | None = None,
        run_dir: str | Path | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.backbone, self.lr, self.max_epochs, self.class_weight = backbone, lr, max_epochs, class_weight
        self.folds, self.settings, self.run_dir, self.random_state = folds, settings, run_dir, random_state

    def fit(self, X: Any, y: Any) -> Self:  # noqa: N803
        check_classification_targets(y := column_or_1d(y, warn=True))
        check_consistent_length(texts := self._texts(X, reset=True), y)
        classes, numbers = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"A classifier needs two or more classes, and y has {len(classes)} class(es).")
        names, slots = _names(classes), SLOTS[: len(texts[0])]
        rows = pd.DataFrame(texts, columns=list(slots)).assign(label=[names[number] for number in numbers])
        data = {"train": rows, "task": "classification", "label": "label", "labels": names, "splits": []}
        given = {
            **{"model.backbone": self.backbone, "model.lr": self.lr, "model.class_weight": self._weights(y, names)},
            **{"trainer.max_epochs": self.max_epochs, "data.folds": self.folds, "seed_everything": self._seed()},
            **{"trainer.devices": 1, "trainer.enable_progress_bar": False},
        }
        layer: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
        layer |= {"data": data | {slot: slot for slot in slots}}
        with (
            _ONE_FIT_AT_A_TIME,
            TemporaryDirectory() as scratch,
            redirect_stdout(io.StringIO()),
            isolate_rng(),
            _own_environment(),
        ):
            place = {"run_dir": self.run_dir or scratch}
            [run] = fitting.fit("custom", *around(_plain(layer), _plain(self.settings or {})), place, kept=_TRAINING)
            files = (path for path in run.pack.rglob("*") if path.is_file())
            self._pack = {path.relative_to(run.pack).as_posix(): path.read_bytes() for path in files}
            verdict = json.loads(RunDir(run.pack.parent).metrics.read_bytes()).get("verdict")
        if verdict == "collapsed":
            warnings.warn("The classifier gives one label to every training row. Lower lr.", ConvergenceWarning, 2)
        self.classes_, self._plugins = classes, run.plugins
        _PREDICTORS.pop(self, None)
        self._shares = np.bincount(numbers) / len(numbers)
        return self

    def predict_proba(self, X: Any) -> NDArray[np.float64]:  # noqa: N803
        """A column for each of `classes_`. A blank text gets the classes' shares of the training rows."""
        check_is_fitted(self)
        predictions = self._loaded().predict(self._texts(X, reset=False))
        rows = [list(row["scores"].values()) or self._shares for row in predictions]
        scores = np.array(rows, np.float64).reshape(len(rows), len(self.classes_))
        return scores / scores.sum(1, keepdims=True)

    def predict(self, X: Any) -> NDArray[Any]:  # noqa: N803
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def _texts(self, rows: Any, reset: bool) -> list[tuple[str, ...]]:
        """Each row's texts. In prediction, the columns must be those of `fit`, by number and by name."""
        cells = np.asarray(rows, object)
        cells = cells[:, None] if cells.ndim == 1 else cells
        if cells.ndim != 2 or cells.shape[1] not in (1, 2):
            raise MVPError(
                f"X must be a list of texts, or have one or two columns of them. Its shape is {cells.shape}."
            )
        if odd := [cell for cell in cells.flat if not (isinstance(cell, str) or is_missing(cell))]:
            raise MVPError(f"X must hold texts, not {odd[0]!r:.60}. Pass the texts themselves, with no vectoriser.")
        if len(cells):
            validate_data(self, rows if hasattr(rows, "columns") else cells, reset=reset, skip_check_array=True)
        return [tuple("" if is_missing(cell) else str(cell) for cell in row) for row in cells]

    def _weights(self, y: NDArray[Any], names: list[str]) -> dict[str, float] | None:
        """`class_weight` by the names that the classes have in the run."""
        if self.class_weight is None:
            return None
        weights = compute_class_weight(self.class_weight, classes=np.unique(y), y=y)
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
            raise ValueError(f"class_weight needs finite weights of 0 or more, not all 0. Got {self.class_weight!r}.")
        return dict(zip(names, weights.tolist(), strict=True))

    def _seed(self) -> int:
        generator = check_random_state(self.random_state)
        is_number = isinstance(self.random_state, int | np.integer)
        return int(self.random_state if is_number else generator.randint(2**31 - 1))  # type: ignore[arg-type]

    def _loaded(self) -> Predictor:
        if self not in _PREDICTORS:
            with TemporaryDirectory() as scratch:
                for name, content in self._pack.items():
                    (path := Path(scratch, name)).parent.mkdir(exist_ok=True)
                    path.write_bytes(content)
                _PREDICTORS[self] = Predictor(LoadedPacks([scratch], plugins=self._plugins, kept=_PREDICTION))
        return _PREDICTORS[self]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        return tags


@contextmanager
def _own_environment() -> Iterator[None]:
    """Undo the seed that Lightning leaves in the environment. A collapsed fit is kept, as a search expects."""
    names = ("PL_GLOBAL_SEED", "PL_SEED_WORKERS", KEEP_COLLAPSED)
    before = {name: os.environ[name] for name in names if name in os.environ}
    os.environ[KEEP_COLLAPSED] = "1"
    try:
        yield
    finally:
        for name in names:
            os.environ.pop(name, None)
        os.environ.update(before)


def _names(classes: NDArray[Any]) -> list[str]:
    """The head starts from the classes' names. Those that a file's reader would merge or drop are numbered."""
    names = [str(label).strip() for label in classes]
    are_apart = all(names) and len(set(map(folded, names))) == len(names) and classes.dtype.kind in "OU"
    return names if are_apart else list(map(str, range(len(names))))


def _plain(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A search may draw its values from NumPy."""
    return {key: value.item() if isinstance(value, np.generic) else value for key, value in settings.items()}
