"""The score that each label needs for a classifier's answers to reach a precision on fresh rows."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from mvp_lightning.kinds import Prediction, TaskKind

Steps = dict[str, dict[int, float]]
"""For each label: precisions in percent, each with the lowest score at which the label is given."""
Answer = tuple[float, bool]
"""The score of a label that was given, and whether the label was right."""
MAX_PRECISION = 0.99
DEVIATIONS = 2.58
"""The half-width of a 99% interval. At 95%, the luckiest of the many scores that are tried passes too often."""
MARGIN = 2
"""The lowest score that shows a precision lies where a lucky run of right answers ends. So of the `n` answers from
there upwards, this many times the square root of `n` are given up, unless they are all the answers."""
_DIGITS = 10**6


def wilson(count: Any, rows: float, z: float) -> tuple[Any, Any]:
    """Wilson's interval for a share, `z` standard deviations wide on each side. It keeps a width at 0 and at 1."""
    reach = z * (count * (rows - count) / (rows or 1) + z**2 / 4) ** 0.5
    return (count + z**2 / 2 - reach) / (rows + z**2), (count + z**2 / 2 + reach) / (rows + z**2)


def answers_needed(precision: float) -> int:
    """The fewest held-out answers, all of them right, that show a precision."""
    return math.ceil(DEVIATIONS**2 * precision / (1 - precision))


def precision_steps(
    task: TaskKind | type[TaskKind], predictions: Iterable[Prediction], right: Iterable[Collection[str]]
) -> Steps:
    """Find the scores that each precision takes, from held-out rows and their `right` labels.

    From such a score upwards, the whole interval of the precision lies above the one asked for: that of the label's own
    answers, or else that of all answers. In the second case, the label's own answers must still reach the precision, so
    that good labels do not hide a bad one.
    """
    by_label: dict[str, list[Answer]] = {}
    for prediction, labels in zip(predictions, right, strict=True):
        for label in task.answered(prediction):
            score = math.floor(prediction["scores"][label] * _DIGITS) / _DIGITS
            by_label.setdefault(label, []).append((score, label in labels))
    shared = _floors([answer for answers in by_label.values() for answer in answers])
    steps = {}
    for label, answers in by_label.items():
        floors = [min(pair) for pair in zip_longest(shared, _floors(answers), fillvalue=math.inf)]
        steps[label] = _label_steps(answers, floors)
    return steps


def _floors(answers: list[Answer]) -> list[float]:
    """For each percent from 1 that the answers show, the lowest score from which they show it, with a margin."""
    floors, scores = list[float](), sorted(score for score, _ in answers)
    for _, hits, count in _from_each_score(answers):
        margin = round(MARGIN * count**0.5) if count < len(scores) else 0
        percent = int(100 * wilson(hits, count, DEVIATIONS)[0])
        if margin < count:
            floors += [max([scores[margin - count], *floors[-1:]])] * (percent - len(floors))
    return floors


def _from_each_score(answers: list[Answer]) -> Iterator[tuple[float, int, int]]:
    """Yield each score, the lowest first, with how many answers from there upwards are right and how many there are."""
    given, right = Counter(score for score, _ in answers), Counter(score for score, is_right in answers if is_right)
    count, hits = given.total(), right.total()
    for score in sorted(given):
        yield score, hits, count
        count, hits = count - given[score], hits - right[score]


def _label_steps(answers: list[Answer], floors: list[float]) -> dict[int, float]:
    """Raise each precision's floor until one label's answers reach it. Precisions that share a score are one step."""
    remaining, percents = iter(_from_each_score(answers)), {}
    needed, (score, hits, count) = 0.0, next(remaining)
    for percent, floor in enumerate(floors, 1):
        needed = max(needed, floor)
        while count and (score < needed or 100 * hits < percent * count):
            is_short = score >= needed
            score, hits, count = next(remaining, (math.inf, 0, 0))
            needed = score if is_short else needed
        if count:
            percents[needed] = percent
    return {percent: score for score, percent in percents.items()}


def score_needed(steps: Steps, label: str, precision: float) -> float:
    """The lowest score at which a label is given. It is infinite if the label never reached the precision."""
    scores = (score for percent, score in steps.get(label, {}).items() if percent / 100 >= precision)
    return min(scores, default=math.inf)


def at_precision(task: TaskKind, prediction: Prediction, steps: Steps, precision: float) -> Prediction:
    """A copy of a prediction without the labels whose score is too low for the precision."""
    scores, labels = prediction["scores"], task.answered(prediction)
    sure = [label for label in labels if scores[label] >= score_needed(steps, label, precision)]
    return prediction | task.answer_of(sure)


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
