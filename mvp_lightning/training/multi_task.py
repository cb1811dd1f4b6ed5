"""The LightningModule of several tasks. Each is an `MVPModule`, and all hold one backbone and one bank of weights."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from mvp_lightning.config.joint import SHARED, JointRequest
from mvp_lightning.config.options import CacheOptions, values_of
from mvp_lightning.config.reading import read_requests, stored_request
from mvp_lightning.config.stacking import Stack
from mvp_lightning.configs import AUTO
from mvp_lightning.data.splits import SELECTION
from mvp_lightning.errors import MVPError
from mvp_lightning.formats import FORMAT
from mvp_lightning.formats.checkpoints import KEY, upgrade_checkpoint
from mvp_lightning.kinds import Prediction
from mvp_lightning.model.method import Method
from mvp_lightning.model.sharing import share_weights
from mvp_lightning.tasks.task_models import TaskModels
from mvp_lightning.training import checkpoints
from mvp_lightning.training.arguments import set_hyperparameters
from mvp_lightning.training.base import BaseModule
from mvp_lightning.training.loaders import Batch
from mvp_lightning.training.module import MVPModule
from mvp_lightning.training.multi_task_data import MultiTaskDataModule
from mvp_lightning.training.optimizers import (
    OptimizerFactory,
    SchedulerFactory,
    optimizer_and_schedule,
    parameter_groups,
)
from mvp_lightning.training.scores import selection_rank


class _Task(MVPModule):
    """One task of a `MultiTaskModule`, which logs for it and installs the speed-ups."""

    owner_log: Callable[..., None]

    def log(self, *args: Any, **options: Any) -> None:
        self.owner_log(*args, **options)

    def speed_up(self) -> None:
        pass


class MultiTaskModule(BaseModule):
    """Trains the tasks of a `MultiTaskDataModule` together. It takes the arguments of `MVPModule`.

    The tasks share the backbone and the method's weights. Each has its own head and the method's `task_parts`.
    """

    def __init__(
        self,
        backbone: str | Path | Any = None,
        method: Method | str | dict[str, Any] = "mvp",
        *,
        optimizer: OptimizerFactory = None,
        lr_scheduler: SchedulerFactory = None,
        cache: dict[str, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(backbone, method, optimizer, lr_scheduler, cache, options)
        self.members = nn.ModuleList()
        self.tasks: dict[str, MVPModule] = {}
        """Each task's own module, once `prepare` or a checkpoint has made it."""
        self.request: JointRequest | None = None
        self._stepping: set[str] = set()

    @property
    def method(self) -> Method:
        return self._first.method

    @property
    def model(self) -> TaskModels:
        return TaskModels({name: task.model for name, task in self.tasks.items()})

    @property
    def spec(self) -> JointRequest:
        """The settings with no `auto` left. They are there once the module has weights."""
        assert self.request
        return self.request.with_tasks([task.spec for task in self.tasks.values()])

    @property
    def plugins(self) -> set[str]:
        return {module for task in self.tasks.values() for module in task.plugins}

    def adopt(self, request: JointRequest) -> None:
        """Make the module of each task. Nothing is loaded yet."""
        self.request = request
        for own in request.tasks:
            method = self._arguments.instance or own.method
            task = _Task(method=method, cache=self.hparams["cache"], **values_of(own.model))
            task.request, task.owner_log = own, partial(self._log_of_task, own.name)
            task.speedups, task.curves.histograms, task._loaded = self.speedups, f"gate/{own.name}", self._loaded
            self.tasks[own.name] = task
            self.members.append(task)
        self._loaded = None

    def prepare(self, data: MultiTaskDataModule) -> None:
        """Load the backbone, tokenise the rows, and make the weights. A module that has weights keeps them."""
        if not isinstance(data, MultiTaskDataModule):
            raise MVPError("A MultiTaskModule takes its rows from a MultiTaskDataModule.")
        if not (self.tasks and data.tasks):
            [request] = read_requests(Stack(*data.configs, self._arguments.config), with_trainer=False)
            assert isinstance(request, JointRequest)
            if not self.tasks:
                self.adopt(request)
            if not data.tasks:
                data.adopt(request)
        if data.tasks.keys() != self.tasks.keys():
            raise MVPError(f"The module's tasks are {list(self.tasks)}, and the rows' are {list(data.tasks)}.")
        if all(data.tasks[name].module is task for name, task in self.tasks.items()):
            return
        for name, task in self.tasks.items():
            task.seed = self.seed
            with self._sharing(task):
                task.prepare(data.tasks[name])
        data.keep_apart({name: task.built.encoder for name, task in self.tasks.items() if task.built})
        set_hyperparameters(self, self.spec.settings()["model"])

    def save_packs(self, folder: str | Path) -> None:
        """Write each task's present weights as a pack, in a new folder `folder/NAME`."""
        for name, task in self.tasks.items():
            task.save_pack(Path(folder) / name)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        self._stepping.add(batch.task)
        task = self.tasks[batch.task]
        loss = task.training_step(batch, batch_idx)
        if task.curves.is_due:  # Lightning would log the others' last points again.
            for other in self.tasks.values():
                if other is not task:
                    other._log_step(other.curves.rest_of_epoch(self.trainer))
        if self.trainer.world_size > 1:  # DDP needs a gradient for every weight.
            return loss + sum(0 * weight.sum() for weight in self._weights_not_of({batch.task}))
        return loss

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        """A gradient of zero would still let Adam move the heads of the tasks that had no rows in this step."""
        for weight in self._weights_not_of(self._stepping):
            weight.grad = None
        self._stepping.clear()

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self.tasks[batch.task].validation_step(batch, batch_idx)

    def test_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        return self.tasks[batch.task].test_step(batch, batch_idx)

    def predict_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> list[Prediction]:
        return self.tasks[batch.task].predict_step(batch, batch_idx)

    def configure_optimizers(self) -> Any:
        """The first task's groups hold the shared weights, and the other tasks add groups for their own."""
        groups: list[dict[str, Any]] = []
        for task in self.tasks.values():
            taken = {weight for group in groups for weight in group["params"]}
            for group in parameter_groups(task, task.options):
                group["params"] = [weight for weight in group["params"] if weight not in taken]
                if group["params"] or task is self._first:
                    groups.append(group)
        return optimizer_and_schedule(self, self._first.options, self._optimizer, self._lr_scheduler, groups)

    # Lightning's hooks, passed on to the tasks

    @contextmanager
    def as_task(self, name: str) -> Iterator[MVPModule]:
        """Yield a task's module. Inside the block, the trainer's `datamodule` is that task's own."""
        trainer: Any = self.trainer
        data = trainer.datamodule
        trainer.datamodule = data.tasks[name]
        try:
            yield self.tasks[name]
        finally:
            trainer.datamodule = data

    def setup(self, stage: str) -> None:
        if not isinstance(getattr(self.trainer, "datamodule", None), MultiTaskDataModule):
            raise MVPError("A MultiTaskModule takes its rows from a MultiTaskDataModule: trainer.fit(module, data).")
        for task in self.tasks.values():
            task.trainer = self.trainer
        with self.as_task(max(self.tasks, key=lambda name: self.tasks[name].model.task.needs_fp32)) as most_exact:
            most_exact.setup(stage)  # It readies the backbone.
        self._ddp_params_and_buffers_to_ignore = list(
            dict(self.model.backbone.named_buffers("members.0.model.backbone"))
        )
        self._trained = {
            name: {weight for weight in task.parameters() if weight.requires_grad} for name, task in self.tasks.items()
        }

    def on_train_start(self) -> None:
        first, self.results = self._first, {}
        assert first.built
        budgets, fingerprint = CacheOptions(**self.hparams["cache"]), first.built.backbone_id.fingerprint
        self.speedups.start(self.model, self.trainer.precision, first.options.int8, budgets, fingerprint)
        self._pass_on("on_train_start")

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        self.speedups.expect(batch)
        self.tasks[batch.task].curves.skip_time()

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        task = self.tasks[batch.task]
        task._log_step(task.curves.after_step())
        self._pass_on("calibrate_after_last_step")

    def on_train_epoch_end(self) -> None:
        self._pass_on("on_train_epoch_end")

    def on_train_end(self) -> None:
        self._pass_on("on_train_end")

    def on_validation_start(self) -> None:
        self._pass_on("on_validation_start")

    def on_validation_epoch_start(self) -> None:
        self._pass_on("on_validation_epoch_start")

    def on_validation_epoch_end(self) -> None:
        self._pass_on("on_validation_epoch_end")
        self.results |= {
            f"{split}/{name}": own for name in self.tasks for split, own in self.tasks[name].results.items()
        }
        chosen_on = {name: task.results[SELECTION] for name, task in self.tasks.items() if SELECTION in task.results}
        if chosen_on and not self.trainer.testing:
            score, loss = map(fmean, zip(*map(selection_rank, chosen_on.values()), strict=True))
            together = {"score": score, "loss": -loss, "rows": sum(own["rows"] for own in chosen_on.values())}
            apart = {f"{name}/{metric}": value for name, own in chosen_on.items() for metric, value in own.items()}
            self.results[SELECTION] = together | apart
            self._log_epoch({f"{SELECTION}/{name}": value for name, value in together.items()})

    on_test_epoch_start, on_test_epoch_end = on_validation_epoch_start, on_validation_epoch_end

    def _pass_on(self, hook: str, *arguments: Any) -> None:
        for name in self.tasks:
            with self.as_task(name) as task:
                getattr(task, hook)(*arguments)

    def _log_of_task(self, task: str, name: str, value: Tensor, prog_bar: bool = False, **options: Any) -> None:
        """A task's `train/loss` becomes `train/TASK/loss`. The plain name has that of the task that logged last."""
        section, _, rest = name.partition("/")
        if rest:
            self.log(f"{section}/{task}/{rest}", value, **options)
        if prog_bar or not rest:
            self.log(name, value, prog_bar=prog_bar, **options)

    def _weights_not_of(self, names: set[str]) -> list[nn.Parameter]:
        used = {weight for name in names for weight in self._trained[name]}
        return [weight for name, own in self._trained.items() if name not in names for weight in own - used]

    @property
    def _first(self) -> MVPModule:
        return next(iter(self.tasks.values()))

    @contextmanager
    def _sharing(self, task: MVPModule) -> Iterator[None]:
        """Give a task whose model is made inside the block the first task's backbone and shared weights."""
        is_new = task.built is None
        task.backbones = self.backbones = {} if self.backbones is None else self.backbones
        yield
        if is_new and task is not self._first:
            task.model.backbone = self._first.model.backbone
            share_weights(self._first.model.method, task.model.method)

    # Checkpoints

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        for task, part in self._parts(checkpoint):
            task.on_save_checkpoint(part)
        checkpoint[KEY] = self._checkpoint_metadata() | checkpoint.get(KEY, {})

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if "tasks" not in checkpoint.get(KEY, {}):
            raise MVPError("This is not a checkpoint of a run on several tasks.")
        upgrade_checkpoint(checkpoint)
        self._restore(checkpoint[KEY])
        for (task, part), metadata in zip(self._parts(checkpoint), checkpoint[KEY]["tasks"], strict=True):
            part[KEY] = metadata
            task.on_load_checkpoint(part)

    def _checkpoint_metadata(self) -> dict[str, Any]:
        tasks = [task._checkpoint_metadata() for task in self.tasks.values()]
        return {"format": FORMAT, "settings": self.spec.settings(), "tasks": tasks}

    def _restore(self, metadata: Mapping[str, Any]) -> None:
        stored = stored_request(metadata["settings"])
        assert isinstance(stored, JointRequest)
        if not self.tasks:
            given = {name: self.hparams[name] for name in SHARED["model"] if name != "method"}
            self.adopt(stored.with_values({f"model.{name}": value for name, value in given.items() if value != AUTO}))
        if list(self.tasks) != stored.data.tasks:
            raise MVPError(f"The checkpoint's tasks are {stored.data.tasks}, not {list(self.tasks)}.")
        for task, own in zip(self.tasks.values(), metadata["tasks"], strict=True):
            with self._sharing(task):
                task._restore(own)
        self.seed = self._first.seed

    def _parts(self, checkpoint: dict[str, Any]) -> Iterator[tuple[MVPModule, dict[str, Any]]]:
        """Yield each task with a checkpoint of its own weights. What it makes of those goes back into `checkpoint`."""
        for at, task in enumerate(self.tasks.values()):
            prefix, part = f"members.{at}.", dict[str, Any]()
            states = {key: checkpoint[key] for key in checkpoints.STATES if key in checkpoint}
            for key, state in states.items():
                state.pop(KEY, None)
                part[key] = {
                    name.removeprefix(prefix): state.pop(name) for name in list(state) if name.startswith(prefix)
                }
            yield task, part
            for key, state in states.items():
                state.update({prefix + name: value for name, value in part[key].items() if name != KEY})
