"""The task kinds by name."""

from typing import TYPE_CHECKING, Literal

from mvp_lightning.tasks.classification import Classification
from mvp_lightning.tasks.generation import Generation
from mvp_lightning.tasks.multi_label import MultiLabel
from mvp_lightning.tasks.multiple_choice import MultipleChoice
from mvp_lightning.tasks.qa import QuestionAnswering
from mvp_lightning.tasks.regression import Regression
from mvp_lightning.tasks.tagging import Tagging
from mvp_lightning.tasks.task import Task

TASKS: dict[str, type[Task]] = {
    task.kind: task
    for task in (Classification, Regression, MultiLabel, Tagging, QuestionAnswering, MultipleChoice, Generation)
}
"""From the general to the special: a table is of the last kind that recognises it."""
DEFAULT_KIND = Classification.kind
METRICS = {name: metric for task in TASKS.values() for name, metric in task.known_metrics.items()}
"""Those of all kinds. Metrics of one name agree on their direction, and on whether they are shares."""

if TYPE_CHECKING:
    Kind = str
else:
    Kind = Literal[tuple(TASKS)]
