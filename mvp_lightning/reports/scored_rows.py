"""A finished run's answers to the rows that it scored, from its folder or from a file of kept runs.

Accuracy depends only on which rows were right, so a kept run has that as a bit for each row, and no labels.
"""

import base64
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from mvp_lightning.errors import MVPError
from mvp_lightning.runs.answers import Answers, read_answers
from mvp_lightning.runs.records import Record
from mvp_lightning.runs.run_dir import RunDir

ACCURACY = "accuracy"


def has_answers(run: Record, split: str, metric: str) -> bool:
    """Whether this metric can be computed again on any choice of the split's rows."""
    is_kept = metric == ACCURACY and split in (run.correct or {})
    return is_kept or (run.path is not None and RunDir(run.path).answers.is_file())


def answers_of(run: Record, split: str) -> Answers:
    """Read the answers of a run that has its folder."""
    file, rows = RunDir(str(run.path)).answers, run.results["metrics"][split]["rows"]
    answers = read_answers(file, split)
    if not len(answers.found) == len(answers.wanted) == rows:
        raise MVPError(
            f"{file} has {len(answers.found)} answers, and its run scored {rows} rows. Restore it, or delete it."
        )
    return answers


def correct_rows(run: Record, split: str) -> NDArray[np.bool_]:
    """Return whether each row was answered correctly, in the split's order."""
    if not run.correct:
        answers = answers_of(run, split)
        return (answers.found == answers.wanted).numpy()
    rows = run.results["metrics"][split]["rows"]
    with suppress(ValueError):
        bits = np.unpackbits(np.frombuffer(base64.b64decode(run.correct[split], validate=True), np.uint8))
        if 0 <= len(bits) - rows < 8:
            return bits[:rows].astype(bool)
    name = f"{run.identity.method} on {run.identity.benchmark}"
    raise MVPError(f"The kept run of {name} does not have a bit for each of its {rows} rows. Restore its file.")


def packed_correct_rows(run: Record) -> dict[str, str]:
    """Return `correct_rows` in Base64, for each split that has an accuracy and answers."""
    metrics = run.results["metrics"]
    splits = [split for split in metrics if ACCURACY in metrics[split] and has_answers(run, split, ACCURACY)]
    return {split: base64.b64encode(np.packbits(correct_rows(run, split)).tobytes()).decode() for split in splits}
