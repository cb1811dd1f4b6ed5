"""The LightningDataModule of any benchmark, file, DataFrame or `Dataset`."""

from dataclasses import replace
from typing import Any, ClassVar, Protocol

import numpy as np
from lightning import LightningDataModule

from mvp_lightning import configs
from mvp_lightning.config.layers import Config, dotted
from mvp_lightning.config.options import values_of
from mvp_lightning.config.reading import read_data
from mvp_lightning.config.stacking import Stack
from mvp_lightning.data.batching import Indices
from mvp_lightning.data.examples import Example, examples_of
from mvp_lightning.data.holdout import Learned
from mvp_lightning.data.options import DataOptions, DataSpec
from mvp_lightning.data.own_file import savable, unlabelled_texts
from mvp_lightning.data.splits import SELECTION, Split, Splits, divided
from mvp_lightning.data.template import Encoder
from mvp_lightning.data.tokenised import Rows, tokenise
from mvp_lightning.errors import MVPError
from mvp_lightning.model.method import Method
from mvp_lightning.training.arguments import keywords_of, require_known, set_hyperparameters
from mvp_lightning.training.loaders import Loader, PredictionLoader, TrainingLoader

DataKeywords: Any = keywords_of(DataOptions)
_BATCH_SIZES = ("batch_size", "micro_batch_size")


class Module(Protocol):
    """What the data module needs of an `MVPModule`."""

    seed: int

    @property
    def method(self) -> Method: ...

    @property
    def learned(self) -> Learned: ...


class MVPDataModule(LightningDataModule):
    """A task's rows, tokenised once with the tokenizer of the `MVPModule` that it is used with.

    Args:
        source: A shipped benchmark's name, a benchmark's config, a file, a hub name, a DataFrame or a `Dataset`.
        options: Any `--data.*` flag of `mvp fit`, such as `train_rows=2000` or `template="auto"`.
    """

    benchmark: ClassVar[str | None] = None
    """The config that holds a subclass's facts."""

    splits: Splits
    train: Rows
    selection: Rows | None
    reported: dict[str, Rows]
    unlabelled: list[Example]
    """A sample of the texts that have no label, if the method learns from them."""

    def __init__(self, source: Any = None, **options: DataKeywords) -> None:
        super().__init__()
        is_config = (isinstance(source, str) and bool(configs.benchmark(source))) or str(source).endswith(".yaml")
        given = options if is_config or source is None else {"train": source, **options}
        require_known(self, given, DataOptions, "data")
        self._configs: list[Config] = [
            *filter(None, [self.benchmark, source if is_config else None]),
            dotted({"data": given}),
        ]
        self._given = read_data(Stack(*self._configs).stacked().values)
        if self._given.tasks is not None:
            raise MVPError("Several tasks need a MultiTaskDataModule and a MultiTaskModule.")
        if self._given.train is None and not self._given.name and not self._given.label_names:
            raise MVPError("No rows are named. Pass a benchmark's name, a file, a DataFrame or a Dataset.")
        self._trainers_own: dict[str, Any] = {}
        self.module: Module | None = None
        """The module that the rows are tokenised for."""
        self.fold: int | None = None
        """Which of `folds` is held out, in a run that cross-validates another."""
        self.left_out: Indices = np.zeros(0, np.int64)
        """The hashes of the texts that are not trained on, in a run that refits another."""
        set_hyperparameters(self, savable(values_of(self._given)))

    @property
    def configs(self) -> list[Config]:
        """What the data module was given, and any batch size that was changed since."""
        changed = {name: size for name, size in self._batch_sizes().items() if size != getattr(self._given, name)}
        return [*self._configs, {"data": changed}]

    @property
    def options(self) -> DataSpec:
        """The settings with no `auto` left. Like the rows, they are there after `setup`."""
        return replace(self._spec, **self._batch_sizes())

    def setup(self, stage: str) -> None:
        """Runs on every rank. The first to need a split downloads and tokenises it, and the others map its file."""
        module: Any = self.trainer and self.trainer.lightning_module
        if self.trainer is None or not hasattr(module, "prepare"):
            if self.module:
                return
            raise MVPError(
                "The tokenizer comes from an MVPModule. Pass both to a Trainer, or call module.prepare(data)."
            )
        module.seed = self.trainer.strategy.broadcast(module.seed)  # The ranks must shuffle alike.
        module.prepare(self)
        if stage == "fit" and not self.selection:
            self.set_on_trainer("limit_val_batches", 0)  # Or Lightning warns of an empty loader.

    def teardown(self, stage: str) -> None:
        """The trainer may go on to other rows."""
        while self._trainers_own:
            setattr(self.trainer, *self._trainers_own.popitem())

    def on_exception(self, exception: BaseException) -> None:
        self.teardown("")

    def tokenise(self, module: Module, options: DataSpec, whole: Splits, encoder: Encoder) -> Rows:
        """Divide and tokenise the rows, and return those to train on. `MVPModule.prepare` calls this."""

        def rows(name: str, split: Split) -> Rows:
            try:
                return tokenise(name, split, encoder, options.label_names)
            except MVPError as error:
                raise MVPError(f"In the {name} rows of {options.name}: {error}") from error

        whole = whole._replace(train=whole.train.without(self.left_out))
        self.splits = train, selection, reported = divided(whole, options, self.fold, module.learned)
        self.selection = rows(SELECTION, selection) if selection and len(selection.table) else None
        self.train = rows("train", train)
        self.reported = {name: rows(name, split) for name, split in reported.items()}
        if self.fold is None:  # A fold is given those of its run.
            has_use = module.method.reads_depths and options.task_class.single_label
            texts = unlabelled_texts(options) if has_use else []
            self.unlabelled = examples_of(encoder, texts) if texts else []
        self._spec, self.module = options, module
        set_hyperparameters(self, savable(values_of(options)))
        return self.train

    def train_dataloader(self) -> Loader:
        module = self._prepared_for()
        splits = {"train": self.train} if module.method.trains else {}
        loader = TrainingLoader(splits, self.options, self.trainer, seed=lambda: module.seed)
        if self.trainer and self.trainer.state.status == "running" and self.options.micro_batch_size:
            own = self._trainers_own.get("accumulate_grad_batches", self.trainer.accumulate_grad_batches)
            if loader.passes > 1 and own not in (1, loader.passes):
                raise MVPError("Set micro_batch_size or the Trainer's accumulate_grad_batches, not both.")
            self.set_on_trainer("accumulate_grad_batches", max(own, loader.passes))
        return loader

    def val_dataloader(self) -> list[Loader]:
        """The selection rows, which are held out of the training split."""
        self._prepared_for()
        return [Loader({SELECTION: self.selection}, self.options, self.trainer)] if self.selection else []

    def test_dataloader(self) -> Loader:
        """The reported splits, one after the other."""
        self._prepared_for()
        if self.options.folds and not self.reported:
            raise MVPError("A Trainer fits one model, on all the rows. To score folds, use mvp_lightning.fit.")
        return Loader(self.reported, self.options, self.trainer)

    def predict_dataloader(self) -> list[Loader]:
        """One for each reported split."""
        self._prepared_for()
        return [PredictionLoader({name: rows}, self.options, self.trainer) for name, rows in self.reported.items()]

    def _batch_sizes(self) -> dict[str, Any]:
        """Read them from `hparams`, which is where `Tuner.scale_batch_size` puts its result."""
        return {name: self.hparams[name] for name in _BATCH_SIZES}

    def set_on_trainer(self, name: str, value: Any) -> None:
        self._trainers_own.setdefault(name, getattr(self.trainer, name))
        setattr(self.trainer, name, value)

    def _prepared_for(self) -> Module:
        if self.module is None:
            raise MVPError("The rows are not tokenised yet. Pass this to a Trainer, or call module.prepare(data).")
        return self.module

    def __getstate__(self) -> dict[str, Any]:
        """A spawned rank maps the rows for itself."""
        loaded = ("splits", "train", "selection", "reported", "unlabelled")
        return {name: value for name, value in vars(self).items() if name not in loaded} | {"module": None}
