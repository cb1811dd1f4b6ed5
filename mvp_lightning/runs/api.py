"""`mvp_lightning.fit`."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mvp_lightning.config.layers import around
from mvp_lightning.files.texts import unpacked
from mvp_lightning.packs.predictor import Predictor
from mvp_lightning.runs import fitting

Named = str | int | Sequence[str | int] | None


def fit(
    train: Any = None,
    validation: Any = None,
    *,
    text: Named = None,
    text_pair: Named = None,
    label: Named = None,
    labels: Sequence[str] | None = None,
    name: str | None = None,
    backbone: str | Path | None = None,
    run_dir: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Predictor:
    """Train as `mvp fit --config custom` does, and return the result, with one pack for each label column.

    Args:
        train: A file, a hub name, a DataFrame or a `datasets.Dataset`.
        validation: The same, to score and calibrate on. Default: rows held out of `train`.
        text: The text's column, or several to join. Like `text_pair` and `label`, by default found from the contents.
        text_pair: The second text's column.
        label: The label's column, or several.
        labels: The classes' names. With no `train`, a pack is made from them alone.
        name: The pack's name. Default: the file's, or "data".
        backbone: A hub name or a folder.
        run_dir: Where the run goes. Default: a new folder under `runs/`.
        settings: Any other flags of `mvp fit`, such as `{"trainer.max_epochs": 5}`.
    """
    given = {
        **{"data.train": train, "data.validation": validation},
        **{"data.text": unpacked(text), "data.text_pair": unpacked(text_pair), "data.label": unpacked(label)},
        **{"data.labels": unpacked(labels), "name": name, "model.backbone": backbone, "run_dir": run_dir},
    }
    arguments = {key: value for key, value in given.items() if value is not None}
    with _notices_shown():
        # With more devices, Lightning would run the caller's whole script once for each.
        runs = fitting.fit("custom", {"trainer.devices": 1}, *around(arguments, settings or {}))
    plugins = [module for run in runs for module in run.plugins]
    return Predictor.load(*(run.pack for run in runs), plugins=plugins)


@contextmanager
def _notices_shown() -> Iterator[None]:
    """Such as which columns were chosen. A level or a handler that the caller has set up is respected."""
    log = logging.getLogger("mvp_lightning")
    level, handler = log.level, logging.NullHandler() if log.hasHandlers() else logging.StreamHandler()
    log.setLevel(level or logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
