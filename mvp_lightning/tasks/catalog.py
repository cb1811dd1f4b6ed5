"""The module of each kind of task, by the kind's name."""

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
