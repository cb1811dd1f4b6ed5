"""The score that each label needs for its answers to reach a precision."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from mvp_lightning.kinds import Prediction, TaskKind

Steps = dict[str, dict[int, float]]
"""For each label: precisions in percent, each with the lowest score that reached it on held-out rows."""
MOST_PRECISION = 0.99
_DIGITS = 10**6


def precision_steps(task: TaskKind, predictions: Iterable[Prediction], right: Iterable[Collection[str]]) -> Steps:
    """One more wrong answer is counted than was seen, which offsets the luck in choosing the lowest score."""
    answers: dict[str, list[tuple[float, bool]]] = {}
    for prediction, labels in zip(predictions, right, strict=True):
        for label in task.answered(prediction):
            score = math.floor(prediction["scores"][label] * _DIGITS) / _DIGITS
            answers.setdefault(label, []).append((score, label in labels))
    return {label: _steps(own) for label, own in answers.items()}


def _steps(answers: list[tuple[float, bool]]) -> dict[int, float]:
    given, right = Counter(score for score, _ in answers), Counter(score for score, is_right in answers if is_right)
    steps, best, count, hits = {}, 0, given.total(), right.total()
    for score in sorted(given):
        if (percent := 100 * hits // (count + 1)) > best:
            steps[best := percent] = score
        count, hits = count - given[score], hits - right[score]
    return steps


def at_precision(task: TaskKind, prediction: Prediction, steps: Steps, precision: float) -> Prediction:
    """Without the labels whose score is too low. A label that never reached the precision is never given."""

    def is_sure(label: str) -> bool:
        needed = (score for percent, score in steps.get(label, {}).items() if percent / 100 >= precision)
        return prediction["scores"][label] >= min(needed, default=math.inf)

    return prediction | task.answer_of(list(filter(is_sure, task.answered(prediction))))


@dataclass
class Coverage:
    """Counts the rows that get an answer, and the labels that are right."""

    rows: int = 0
    answered: int = 0
    given: int = 0
    right: int = 0

    def add(self, labels: Collection[str], right: Collection[str]) -> None:
        self.rows, self.answered = self.rows + 1, self.answered + bool(labels)
        self.given, self.right = self.given + len(labels), self.right + sum(label in right for label in labels)

    def shares(self) -> dict[str, float]:
        return {"coverage": self.answered / self.rows, "precision": self.right / max(self.given, 1)}
