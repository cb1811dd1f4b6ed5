"""The one way from plain values to a model. Training, checkpoints, packs and merging all take it."""

from collections.abc import Sequence

from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.model.catalog import Description, build_method
from mvp_lightning.model.method import Method
from mvp_lightning.packs.manifest import Member
from mvp_lightning.packs.mixture import Mixture
from mvp_lightning.tasks.catalog import TASKS
from mvp_lightning.tasks.generation_model import GenerationModel
from mvp_lightning.tasks.task_model import TaskModel


def build_model(
    backbone: Backbone,
    method: Description | Method,
    kind: str,
    labels: Sequence[str],
    label_words: Sequence[str] | None = None,
    metrics: Sequence[str] | None = None,
    members: Sequence[Member] = (),
    dropout: bool = False,
) -> TaskModel:
    """Put a method and a head on a backbone. Then call `initialise` to train it, or `load_trained_state`.

    Args:
        backbone: It is changed in place if the method alters its backbone.
        method: A description with concrete values, or a method that is not attached yet.
        kind: The kind of task, such as "classification".
        labels: The names of the head's outputs. Empty for kinds that have none.
        label_words: A word for each label, if the head starts from words.
        metrics: Their names. Default: the kind's own.
        members: For a mixture, all that it mixes. The first stands for `method` and its head.
        dropout: Whether the backbone's dropout is on in training.
    """
    method = method if isinstance(method, Method) else build_method(method)
    task = TASKS[kind](backbone.dim, labels, label_words, metrics)
    if task.generates:
        return GenerationModel(backbone, method, task, dropout)
    if members:
        return Mixture(backbone, method, task, members, dropout)
    return TaskModel(backbone, method, task, dropout)
