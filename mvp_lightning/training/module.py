"""The one LightningModule, for every method and kind of task."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import fields, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.utilities import AttributeDict, rank_zero_only
from torch import Tensor

from mvp_lightning.backbone.int8 import linear_layers, require_int8
from mvp_lightning.config.checks import check_spec
from mvp_lightning.config.options import CacheOptions, ModelOptions, Settings, values_of
from mvp_lightning.config.reading import stored_request
from mvp_lightning.config.resolve import resolve
from mvp_lightning.config.spec import Request, RunSpec
from mvp_lightning.configs import AUTO
from mvp_lightning.data.examples import Example
from mvp_lightning.data.holdout import Learned
from mvp_lightning.data.splits import whole_splits
from mvp_lightning.decoding import Decoding
from mvp_lightning.errors import MVPError
from mvp_lightning.formats import FORMAT
from mvp_lightning.formats.checkpoints import KEY, upgrade_checkpoint
from mvp_lightning.kinds import Prediction
from mvp_lightning.model import equations
from mvp_lightning.model.catalog import describe, modules_needed
from mvp_lightning.model.depths import Depths
from mvp_lightning.model.method import Method
from mvp_lightning.packs.learned import learned_by
from mvp_lightning.packs.manifest import MANIFEST, pack_folder
from mvp_lightning.packs.places import from_argument
from mvp_lightning.tasks.generation_model import GenerationModel
from mvp_lightning.tasks.task_model import Output, TaskModel
from mvp_lightning.training import checkpoints
from mvp_lightning.training.arguments import require_same_task, set_hyperparameters
from mvp_lightning.training.base import BaseModule
from mvp_lightning.training.building import BuiltModel, new_model, restore_model
from mvp_lightning.training.curves import Curves
from mvp_lightning.training.datamodule import MVPDataModule
from mvp_lightning.training.depth_fit import fit_depths
from mvp_lightning.training.exit_fit import fit_exits
from mvp_lightning.training.head_fit import fit_head
from mvp_lightning.training.loaders import Batch
from mvp_lightning.training.optimizers import (
    OptimizerFactory,
    SchedulerFactory,
    optimizer_and_schedule,
)
from mvp_lightning.training.scores import Scores
from mvp_lightning.training.seeding import seeded
from mvp_lightning.training.speedups import product_dtype


class MVPModule(BaseModule):
    """A frozen backbone, a method and a head. Its labels and kind of task come from the `MVPDataModule`.

    Nothing is loaded until a `Trainer` sets the two up, or until `prepare` is called.

    Args:
        backbone: A hub name, a folder, the run directory of a `full` run, or a transformers model that is loaded
            already. A model that came from no folder or hub name goes in a pair with its tokenizer. Default: that of
            the pack in `init_from` or `sources`, or else RoBERTa-base.
        method: A name such as "lora" or "fast", or a `Method`, of which a copy is trained. It brings its recipe.
        optimizer: Makes an optimiser from parameter groups, such as `partial(SGD, momentum=0.9)`. Default: AdamW.
        lr_scheduler: Makes a scheduler from the optimiser. It steps each epoch. Default: linear warm-up and decay.
        cache: The text cache's budgets, `memory_gb` and `disk_gb`.
        options: Any other `--model.*` flag of `mvp fit`, such as `lr` or `fit_head`.
    """

    model: TaskModel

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
        self.request: Request | None = None
        """The whole run that `from_config` or `mvp fit` made this module for."""
        self.built: BuiltModel | None = None
        """The model with its settings, once `prepare` or a checkpoint has made it."""
        self.can_fold = False
        """Whether the run that it belongs to is able to cross-validate, which a plain `Trainer` is not."""
        self.curves, self._is_untrained = Curves(), True

    @property
    def method(self) -> Method:
        return self.built.model.method if self.built else self._arguments.draft

    @property
    def plugins(self) -> set[str]:
        """The users' modules that its pack will need."""
        members = self.built.members if self.built else []
        return modules_needed(describe(self.method), *(member.method for member in members))

    @property
    def options(self) -> ModelOptions:
        """The `--model.*` settings. They are read from `hparams`, which is where `Tuner.lr_find` puts its rate."""
        values = {**self.hparams, **self._plain_arguments}
        return ModelOptions(**{option.name: values[option.name] for option in fields(ModelOptions)})

    @property
    def hparams_initial(self) -> Any:
        """What Lightning gives the loggers: the settings, the seed, and in a fit the epochs."""
        is_fitting = self._trainer and self._trainer.state.fn == "fit"
        epochs = {"max_epochs": self.trainer.max_epochs} if is_fitting else {}
        return AttributeDict({"seed": self.seed, **epochs, **super().hparams_initial})

    @property
    def spec(self) -> RunSpec:
        """The settings with no `auto` left. They are there once the module has weights."""
        spec = self._require_built().spec
        run = replace(spec.run, seed_everything=self.seed)
        return RunSpec.of(replace(spec, run=run, model=self.options))  # type: ignore[arg-type]

    @property
    def settings(self) -> Settings:
        """`spec` as plain data, laid out as in `config.yaml`."""
        return self.spec.settings()

    @cached_property
    def learned(self) -> Learned:
        """The texts that the packs which it builds on have learned. The data module holds none of them out."""
        options, backbone = self.options, pack_folder(Path(self.options.backbone).expanduser())
        places = [options.init_from, backbone if (backbone / MANIFEST).is_file() else None]
        return learned_by([*filter(None, places), *map(from_argument, options.sources or ())])

    def prepare(self, data: MVPDataModule) -> None:
        """Load the backbone, tokenise the rows, and make the weights. A module that has weights keeps them."""
        if data.module is self:
            return
        before = values_of(self._arguments.options)
        changes = {name: value for name, value in values_of(self.options).items() if value != before[name]}
        trained = self.built.spec if self.built else None
        request = self._in_run(self._arguments.request(data.configs, changes, trained))
        tokenise = partial(data.tokenise, self)
        if not self.built:
            draft = self._arguments.method_for(request)
            self._adopt(new_model(request, draft, tokenise, self.seed, self.backbones, self._loaded, self.can_fold))
            return
        if len(request.data.inputs.fields) != (texts := len(self.built.encoder.inputs.fields)):
            raise MVPError(f"The module reads {texts} text(s) a row, unlike these rows.")
        whole = whole_splits(request.data)
        spec = resolve(request, replace(self.built.facts, training_rows=whole.train.size), self.method)
        check_spec(replace(spec, model=self.spec.model), self.method)
        tokenise(spec.data, whole, self.built.encoder)

    def forward(self, examples: list[Example]) -> Output:
        return self.model(examples)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        # Dropout depends on the step alone, so a resumed run draws what the unbroken run would have.
        with seeded(hash((self.seed, self.global_step, batch_idx, self.global_rank)), self.device):
            output = self(batch.examples)
        own, *_ = output.branches.members or [output.branches]
        with torch.autocast(self.device.type, enabled=False):
            supervised = batch.global_batch.share(self.model.task.loss(output.mixed, batch.examples))
            penalties = self.method.penalties(own, batch.global_batch)
            loss = equations.objective(supervised, penalties.values())
        terms = {"loss": loss, "supervised_loss": supervised}
        self.curves.add(batch, output, terms | {f"{name}_loss": value for name, (_, value) in penalties.items()})
        self._log_step(self.curves.before_step(self.trainer, batch_idx))
        return loss if batch.weight == 1 else loss * batch.weight

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self._scores[batch.split].update(self(batch.examples).mixed, batch)

    def test_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        with self._reported_precision():
            output = self._infer(batch.examples)
            answers = self.model.answers(output)
            compared = self._scores[batch.split].update(answers.outputs, batch, answers.layers)
        kept = {"outputs": answers.outputs, "deepest": output.mixed, "gate": output.branches.log_weights.exp()}
        if self.model.exits and output.branches.exits is not None:
            kept["exits"] = self.model.exits.logits(self.model.task, output.branches.exits)
        samples: dict[str, Any] = {"samples": self.model.task.samples(answers.outputs, batch.examples)}
        samples["entities"] = self.model.task.entities(answers.outputs, batch.examples)
        return compared | {name: rows[: len(batch)] for name, rows in (kept | samples).items()}

    def predict_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> list[Prediction]:
        """One for each row, as `Predictor` gives them."""
        with self._reported_precision():
            answers = self.model.answers(self._infer(batch.examples))
        return self.model.predictions(answers, batch.examples)[: len(batch)]

    def configure_optimizers(self) -> Any:
        self._optimised_with = self.options
        return optimizer_and_schedule(self, self.options, self._optimizer, self._lr_scheduler)

    def save_pack(self, folder: str | Path, name: str | None = None, results: Mapping[str, Any] | None = None) -> None:
        """Write the present weights as a pack, in a new folder. Under DDP, only rank 0 writes.

        Args:
            folder: Where it goes.
            name: Default: the benchmark's or the file's.
            results: For the model card, laid out as in `metrics.json`. Default: the newest scores.
        """
        if rank_zero_only.rank == 0:  # type: ignore[attr-defined]
            results = results or {"metrics": self.results}
            self._require_built().save_pack(Path(folder).expanduser(), name, results, self.options.num_beams)

    # Training and scoring

    def setup(self, stage: str) -> None:
        if not hasattr(self, "model") or getattr(self.trainer, "datamodule", None) is None:
            raise MVPError("An MVPModule takes its rows from an MVPDataModule: trainer.fit(module, data).")
        self.speedups.stop()  # In case an error or an interrupt ended the last fit.
        backbone, device = self.model.backbone, self.trainer.strategy.root_device
        if stage == "fit" and self.options.int8:
            require_int8(device)
            linear_layers(backbone)
        elif stage in ("fit", "validate"):
            self.speedups.prepare(backbone, product_dtype(backbone, self.trainer.precision), device, stage == "fit")
        else:
            self.speedups.prepare(backbone, self._reported_dtype(), device, trains=False)
        if stage == "fit":
            backbone.checkpoint_activations(self.options.activation_checkpointing)
            backbone.train()  # Until training starts, or Lightning warns of modules in eval mode.
        # They never change, and DDP would broadcast them at every step.
        self._ddp_params_and_buffers_to_ignore = list(dict(backbone.named_buffers("model.backbone")))

    def on_train_start(self) -> None:
        if getattr(self, "_optimised_with", self.options) != self.options:  # The schedule would undo a found rate.
            self.trainer.strategy.setup_optimizers(self.trainer)
        self.train()
        self.results = {}
        self.curves.start(self.model.task, self.device)
        self.speed_up()
        self._weigh_classes()
        if self._is_untrained and self.options.fit_head and not self.options.start_from_head:
            built = self._require_built()
            for member, carried in zip(self.model.members, built.carried, strict=True):
                if isinstance(member.method, Depths) and member.task.single_label and not any(carried):
                    fit_depths(member, member.method, built.encoder, self.trainer, self.options)
                else:
                    fit_head(member, built.encoder, self.trainer, carried, self.options)
            self.train()
        self._is_untrained, self._calibrated_at = False, -1

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        self.speedups.expect(batch)

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        self._log_step(self.curves.after_step())
        self.calibrate_after_last_step()

    def calibrate_after_last_step(self) -> None:
        if self.trainer.is_last_batch or self.trainer.should_stop or self.global_step == self.trainer.max_steps:
            self._calibrate()

    def on_train_epoch_end(self) -> None:
        self._log_epoch(self.curves.rest_of_epoch(self.trainer))

    def on_train_end(self) -> None:
        self._calibrate()
        self.speedups.end_training()

    def on_validation_start(self) -> None:
        if self.trainer.state.fn == "fit" and not self.trainer.sanity_checking:
            self._calibrate()

    def on_validation_epoch_start(self) -> None:
        task, testing = self.model.task, self.trainer.testing
        stops = self.model.stops_early() and testing
        self._scores: dict[str, Scores] = defaultdict(lambda: Scores(task, stops, testing, True).to(self.device))

    def on_validation_epoch_end(self) -> None:
        results = {split: scores.compute() for split, scores in vars(self).pop("_scores").items()}
        self._log_epoch({f"{split}/{name}": value for split in results for name, value in results[split].items()})
        if not self.trainer.sanity_checking:
            self.results |= results
        self.curves.skip_time()

    on_test_epoch_start, on_test_epoch_end = on_validation_epoch_start, on_validation_epoch_end

    def _infer(self, examples: list[Example]) -> Output:
        """The forward pass for scoring. Generation decodes, with no teacher forcing."""
        if not isinstance(self.model, GenerationModel):
            return self(examples)
        return self.model.generate(examples, Decoding(self.spec.data.max_new_tokens, self.options.num_beams))

    def speed_up(self) -> None:
        """Install the text cache and round the frozen weights, until `speedups.stop`."""
        budgets, fingerprint = CacheOptions(**self.hparams["cache"]), self._require_built().backbone_id.fingerprint
        self.speedups.start(self.model, self.trainer.precision, self.options.int8, budgets, fingerprint)

    def _weigh_classes(self) -> None:
        """The weights' mean over the training rows is 1."""
        if not (asked := self.options.class_weight):
            return
        names, labels = self.model.task.labels, torch.tensor(self.trainer.datamodule.train.labels)  # type: ignore[attr-defined]
        if isinstance(asked, str):
            weights = 1 / labels.bincount(minlength=len(names)).clamp(min=1)
        elif unknown := [name for name in asked if str(name) not in names]:
            raise MVPError(f"--model.class_weight names {unknown[0]!r}, which is not among the labels {names}.")
        else:
            weights = torch.ones(len(names))
            weights[[names.index(str(name)) for name in asked]] = torch.tensor(list(map(float, asked.values())))
        if not weights[labels].any():
            raise MVPError("--model.class_weight gives every row a weight of 0. Give some label more.")
        for member in self.model.members:
            member.task.class_weights = (weights / weights[labels].mean()).to(self.device)

    def _calibrate(self) -> None:
        """Fit the exits again. This runs wherever weights may be kept, so that they agree with those."""
        if self.model.exits and self._calibrated_at != self.global_step:
            fit_exits(self.model, self.model.exits, self.trainer)
            self._calibrated_at = self.global_step

    def _reported_dtype(self) -> torch.dtype:
        """Scores are computed as the pack will predict, and never in fewer bits than the trainer has."""
        backbone = self.model.backbone
        trainers = product_dtype(backbone, self.trainer.precision)
        default = backbone.default_dtype(self.trainer.strategy.root_device)
        is_packs = trainers == default and not self.model.task.needs_fp32
        return trainers if is_packs or self.options.quick_scores else backbone.dtype

    def _reported_precision(self) -> AbstractContextManager[Any]:
        is_exact = self._reported_dtype() == self.model.backbone.dtype
        return torch.autocast(self.device.type, enabled=False) if is_exact else nullcontext()

    # Checkpoints

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """The frozen backbone stays out."""
        checkpoint.update({key: self._trained(checkpoint[key]) for key in checkpoints.STATES if key in checkpoint})
        checkpoint[KEY] = self._checkpoint_metadata() | checkpoint.get(KEY, {})

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if KEY not in checkpoint:
            raise MVPError("This is not a checkpoint of mvp-lightning.")
        upgrade_checkpoint(checkpoint)
        self._restore(checkpoint[KEY])
        state, own = checkpoint["state_dict"], self.state_dict()
        if {name: state[name].shape for name in state} != {name: own[name].shape for name in self._trained(own)}:
            raise MVPError("The checkpoint's weights are those of another method, or of one with other options.")
        checkpoint.update({key: own | checkpoint[key] for key in checkpoints.STATES if key in checkpoint})

    def _trained(self, state: Mapping[str, Any]) -> dict[str, Tensor]:
        """Leave the frozen weights out of a state dict. Whatever a subclass has added stays."""
        frozen = {f"model.{name}" for name in self.model.state_dict().keys() - self.model.trained_state().keys()}
        return {name: value for name, value in state.items() if name not in frozen and name != KEY}

    def _checkpoint_metadata(self) -> dict[str, Any]:
        progress = {"seconds": self.curves.seconds, "is_untrained": self._is_untrained}
        return {"format": FORMAT, "settings": self.settings, **progress, **self._require_built().checkpoint_metadata()}

    def _restore(self, metadata: Mapping[str, Any]) -> None:
        if "tasks" in metadata:
            raise MVPError("This is a checkpoint of a run on several tasks. Load it with MultiTaskModule.")
        stored = stored_request(metadata["settings"])
        self.seed, self.curves.seconds = stored.run.seed_everything, metadata["seconds"]
        self._is_untrained = metadata["is_untrained"]
        if self._trainer:  # It goes on with the checkpoint's optimiser, whose groups depend on the scale.
            self.hparams["prompt_scale"] = stored.model.prompt_scale
        if self.built:
            self.built.require_backbone(metadata["fingerprint"])
            require_same_task(stored.data, self.built.spec.data)
        else:
            options = _or_stored(values_of(self.options), values_of(stored.model))
            method = _or_stored(self._arguments.method, stored.method)
            request = self._in_run(replace(stored, model=ModelOptions(**options), method=method))
            draft = self._arguments.method_for(request)
            self._adopt(restore_model(request, draft, metadata, self.backbones, self._loaded))
        self._require_built().carried = metadata["carried"]

    def _in_run(self, request: Request) -> Request:
        """Complete the settings of the model and its rows with those of the rest of the run."""
        if self.request:
            return replace(self.request, model=request.model, method=request.method, data=request.data)
        plain = self._plain_arguments
        cache = CacheOptions(**plain["cache"])
        return replace(request, cache=cache, optimizer=plain["optimizer"], lr_scheduler=plain["lr_scheduler"])

    def _adopt(self, built: BuiltModel) -> None:
        self.built, self.model, self._loaded = built, built.model, None
        # A subclass's `save_hyperparameters` may have put the objects themselves there.
        set_hyperparameters(self, built.spec.settings()["model"] | self._plain_arguments)

    def _require_built(self) -> BuiltModel:
        if not self.built:
            raise MVPError("This module has no weights yet. Fit it, or load it from a checkpoint.")
        return self.built


def _or_stored(given: Settings, stored: Settings) -> Settings:
    """Give each setting that is `auto` the value that a checkpoint has for it."""
    return {name: stored.get(name, value) if value == AUTO else value for name, value in given.items()}
