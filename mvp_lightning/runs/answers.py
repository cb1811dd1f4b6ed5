"""A run's `answers.npz`: numbers for each scored row, from which its metrics follow on any choice of rows."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile
from zlib import error as ZlibError

import numpy as np
import torch
from torch import Tensor

from mvp_lightning import atomic
from mvp_lightning.errors import MVPError, first_line
from mvp_lightning.evaluation.calibration import calibrated_outputs
from mvp_lightning.tasks.task_model import TaskModel


class Answers(NamedTuple):
    """What `Task.compared` gave for one split, in the split's order."""

    found: Tensor
    wanted: Tensor


def kept_arrays(model: TaskModel, scored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return a split's `Answers`, its `gate` weights, and a classifier's `probabilities` as its pack gives them."""
    kept = {name: scored[name] for name in (*Answers._fields, "gate")}
    if model.task.has_scores:
        kept["probabilities"] = model.task.probabilities(
            calibrated_outputs(model, scored["outputs"], scored["deepest"])
        )
    return kept


def write_answers(path: Path, splits: Mapping[str, Mapping[str, Tensor]]) -> None:
    arrays: dict[str, Any] = {f"{split}/{name}": own[name].numpy() for split, own in splits.items() for name in own}
    with atomic.staged(path) as draft, draft.open("wb") as file:
        np.savez_compressed(file, **arrays)


def read_answers(path: Path, split: str) -> Answers:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            return Answers(*(torch.from_numpy(arrays[f"{split}/{name}"]) for name in Answers._fields))
    except (OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile, ZlibError) as error:
        raise MVPError(f"Cannot read {path}: {first_line(error)}. Restore it, or delete it.") from error
