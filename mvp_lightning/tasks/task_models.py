"""The models of a run on several tasks, as one."""

from collections.abc import Mapping

from torch import Tensor

from mvp_lightning.tasks.task_model import TaskModel


class TaskModels:
    """Models on one backbone. It has what the text cache and a run's callbacks need of a `TaskModel`."""

    def __init__(self, models: Mapping[str, TaskModel]) -> None:
        self.models = models
        self.backbone = next(iter(models.values())).backbone
        self.members = [member for model in models.values() for member in model.members]

    @property
    def has_frozen_part(self) -> bool:
        return any(model.has_frozen_part for model in self.models.values())

    @property
    def trainable_weights(self) -> int:
        """A shared weight counts once."""
        trained = [weight for model in self.models.values() for weight in model.parameters() if weight.requires_grad]
        repeated = sum(weight.numel() for weight in trained) - sum(weight.numel() for weight in set(trained))
        return sum(model.trainable_weights for model in self.models.values()) - repeated

    def trained_state(self) -> dict[str, Tensor]:
        states = {task: model.trained_state() for task, model in self.models.items()}
        return {f"{task}/{name}": tensor for task, state in states.items() for name, tensor in state.items()}

    def load_trained_state(self, state: Mapping[str, Tensor]) -> None:
        for task, model in self.models.items():
            model.load_trained_state({name: state[f"{task}/{name}"] for name in model.trained_state()})
