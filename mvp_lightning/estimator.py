"""The scikit-learn estimator."""

import io
from collections.abc import Mapping
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any, Self

import numpy as np
import pandas as pd
from lightning.pytorch.utilities.seed import isolate_rng
from numpy.typing import NDArray

from mvp_lightning.errors import MVPError, require_extra
from mvp_lightning.files.cells import folded
from mvp_lightning.files.texts import SLOTS, is_missing
from mvp_lightning.packs.backbones import Kept
from mvp_lightning.packs.loading import LoadedBackbone
from mvp_lightning.packs.predictor import Predictor
from mvp_lightning.runs import fitting

require_extra("sklearn", "sklearn")
from sklearn.base import BaseEstimator, ClassifierMixin  # noqa: E402
from sklearn.utils import Tags, check_consistent_length, column_or_1d  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_is_fitted  # noqa: E402

_TRAINING: Kept = {}
_PREDICTION: Kept = {}
"""All estimators share a backbone. Training moves it between devices and rounds it, so prediction has its own."""
_ONE_FIT_AT_A_TIME = Lock()


class MVPClassifier(ClassifierMixin, BaseEstimator):
    """Trains as `mvp fit --config custom` does, but on all the rows. `X` has one column of texts, or two for pairs.

    Args:
        backbone: A hub name or a folder. Default: that of `custom`.
        lr: The prompts' learning rate. Default: that of `custom`.
        max_epochs: "auto" is three, or more on few rows.
        class_weight: "balanced" makes every class count equally.
        folds: Calibrate `predict_proba` by cross-validation with so many folds.
        settings: Any other flags of `mvp fit`, such as `{"data.windows": 4}`.
        run_dir: A new folder that keeps the run of one `fit`, with its pack. Default: none.
        random_state: The seed.
    """

    def __init__(
        self,
        backbone: str | Path | None = None,
        *,
        lr: float | None = None,
        max_epochs: int | str = "auto",
        class_weight: str | None = None,
        folds: int | None = None,
        settings: Mapping[str, Any] | None = None,
        run_dir: str | Path | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.backbone, self.lr, self.max_epochs, self.class_weight = backbone, lr, max_epochs, class_weight
        self.folds, self.settings, self.run_dir, self.random_state = folds, settings, run_dir, random_state

    def fit(self, X: Any, y: Any) -> Self:  # noqa: N803
        check_classification_targets(y := column_or_1d(y, warn=True))
        check_consistent_length(texts := _texts(X), y)
        classes, numbers = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"A classifier needs two or more classes, and y has {len(classes)} class(es).")
        names, slots = _names(classes), SLOTS[: len(texts[0])]
        rows = pd.DataFrame(texts, columns=list(slots)).assign(label=[names[number] for number in numbers])
        data = {"train": rows, "task": "classification", "label": "label", "labels": names, "splits": []}
        given = {
            **{"model.backbone": self.backbone, "model.lr": self.lr, "model.class_weight": self.class_weight},
            **{"trainer.max_epochs": self.max_epochs, "data.folds": self.folds, "seed_everything": self.random_state},
            **{"trainer.devices": 1, "trainer.enable_progress_bar": False},
        }
        layer: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
        layer |= {"data": data | {slot: slot for slot in slots}}
        with (
            _ONE_FIT_AT_A_TIME,
            TemporaryDirectory() as scratch,
            redirect_stdout(io.StringIO()),
            isolate_rng(),
        ):
            place = {"run_dir": self.run_dir or scratch}
            [run] = fitting.fit("custom", _plain(layer), _plain(self.settings or {}), place, kept=_TRAINING)
            files = (path for path in run.pack.rglob("*") if path.is_file())
            self._pack = {path.relative_to(run.pack).as_posix(): path.read_bytes() for path in files}
        self.classes_, self._plugins = classes, run.plugins
        self._predictor: Predictor | None = None
        self._shares = np.bincount(numbers) / len(numbers)
        return self

    def predict_proba(self, X: Any) -> NDArray[np.float64]:  # noqa: N803
        """A column for each of `classes_`. A blank text gets the classes' shares of the training rows."""
        check_is_fitted(self)
        found = self._loaded().predict(_texts(X))
        rows = [list(row["scores"].values()) or self._shares for row in found]
        scores = np.array(rows, np.float64).reshape(len(rows), len(self.classes_))
        return scores / scores.sum(1, keepdims=True)

    def predict(self, X: Any) -> NDArray[Any]:  # noqa: N803
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def _loaded(self) -> Predictor:
        if self._predictor is None:
            with TemporaryDirectory() as scratch:
                for name, content in self._pack.items():
                    (path := Path(scratch, name)).parent.mkdir(exist_ok=True)
                    path.write_bytes(content)
                self._predictor = Predictor(LoadedBackbone([scratch], plugins=self._plugins, kept=_PREDICTION))
        return self._predictor

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the pack, and not the backbone."""
        return super().__getstate__() | {"_predictor": None}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        return tags


def _texts(rows: Any) -> list[tuple[str, ...]]:
    cells = np.asarray(rows, object)
    cells = cells[:, None] if cells.ndim == 1 else cells
    if cells.ndim != 2 or cells.shape[1] not in (1, 2):
        raise MVPError(f"X must be a list of texts, or have one or two columns of them. Its shape is {cells.shape}.")
    if odd := [cell for cell in cells.flat if not (isinstance(cell, str) or is_missing(cell))]:
        raise MVPError(f"X must hold texts, not {odd[0]!r:.60}. Pass the texts themselves, with no vectoriser.")
    return [tuple("" if is_missing(cell) else str(cell) for cell in row) for row in cells]


def _names(classes: NDArray[Any]) -> list[str]:
    """The head starts from the classes' names. Those that a file's reader would merge or drop are numbered."""
    names = [str(label).strip() for label in classes]
    are_apart = all(names) and len(set(map(folded, names))) == len(names) and classes.dtype.kind in "OU"
    return names if are_apart else list(map(str, range(len(names))))


def _plain(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A search may draw its values from NumPy."""
    return {key: value.item() if isinstance(value, np.generic) else value for key, value in settings.items()}
