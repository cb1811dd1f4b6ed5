"""Calibrates a classifier on held-out rows: its temperature or thresholds, and the scores for each precision."""

from torch import Tensor

from mvp_lightning.tasks.exits import for_decoding
from mvp_lightning.tasks.precision import Coverage, at_precision, precision_steps
from mvp_lightning.tasks.task_model import TaskModel

PRECISIONS = (0.8, 0.9, 0.95, 0.99)


def calibrate(model: TaskModel, outputs: Tensor, deepest: Tensor, targets: Tensor) -> dict[str, float]:
    """Calibrate the model, and return the share of the rows that get an answer at each of `PRECISIONS`.

    `outputs` are those that the rows were answered with, at an exit or not, and `deepest` those at full depth.
    """
    task = model.task
    task.calibrate(deepest, targets, bool(model.exits))
    predictions, right = task.decode(calibrated_outputs(model, outputs, deepest), ()), task.named(targets)
    steps = model.precisions = precision_steps(task, predictions, right)
    shares = {}
    for precision in PRECISIONS:
        coverage = Coverage()
        for prediction, labels in zip(predictions, right, strict=True):
            coverage.add(task.answered(at_precision(task, prediction, steps, precision)), labels)
        shares[str(precision)] = coverage.shares()["coverage"]
    return shares


def calibrated_outputs(model: TaskModel, outputs: Tensor, deepest: Tensor) -> Tensor:
    """The outputs to decode. A row that stopped early was calibrated at its exit, which a temperature must not undo."""
    outputs, stopped = outputs.clone(), (outputs != deepest).flatten(1).any(1)
    outputs[stopped] = for_decoding(model.task, outputs[stopped])
    return outputs
