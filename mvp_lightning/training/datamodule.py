"""The LightningDataModule of any benchmark, file, DataFrame or `Dataset`."""

from dataclasses import replace
from typing import Any, ClassVar

from lightning import LightningDataModule

from mvp_lightning import configs
from mvp_lightning.config.options import DataOptions, Settings, values_of
from mvp_lightning.config.stacking import Stack
from mvp_lightning.data.own_file import as_source, savable
from mvp_lightning.data.splits import SELECTION, Split, Splits, divided
from mvp_lightning.data.template import Encoder
from mvp_lightning.data.tokenised import Rows, tokenise
from mvp_lightning.errors import MVPError
from mvp_lightning.training.hyperparameters import keywords_of, require_known, set_hyperparameters
from mvp_lightning.training.loaders import Loader, PredictionLoader, TrainingLoader
from mvp_lightning.training.module import MVPModule

DataKeywords: Any = keywords_of(DataOptions)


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

    def __init__(self, source: Any = None, **options: DataKeywords) -> None:
        super().__init__()
        is_config = (isinstance(source, str) and bool(configs.benchmark(source))) or str(source).endswith(".yaml")
        given = options if is_config or source is None else {"train": source, **options}
        require_known(self, given, DataOptions, "data")
        stacked = Stack(*filter(None, [self.benchmark, source if is_config else None]), {"data": given}).merged()
        data = {key.removeprefix("data."): value for key, value in stacked.items() if key.startswith("data.")}
        data |= {key: as_source(data.get(key)) for key in ("train", "validation")}
        self._given = values_of(DataOptions(**data))
        self._trainers_own: dict[str, Any] = {}
        self.module: MVPModule | None = None
        """The one that the rows are tokenised for."""
        self._fold: int | None = None
        set_hyperparameters(self, savable(self._given))

    @property
    def settings(self) -> Settings:
        """As they were given."""
        return self._given | self._batch_sizes()

    @property
    def options(self) -> DataOptions:
        """With `auto` resolved. Like the rows, it is there after `setup`."""
        return replace(self._options, **self._batch_sizes())

    def setup(self, stage: str) -> None:
        """Runs on every rank. The first to need a split downloads and tokenises it, and the others map its file."""
        if self.trainer is None or not isinstance(module := self.trainer.lightning_module, MVPModule):
            if self.module:
                return
            raise MVPError(
                "The tokenizer comes from an MVPModule. Pass both to a Trainer, or call module.prepare(data)."
            )
        module.seed = self.trainer.strategy.broadcast(module.seed)  # The ranks must shuffle alike.
        module.prepare(self)
        if stage == "fit" and not self.selection:
            self._set_on_trainer("limit_val_batches", 0)  # Or Lightning warns of an empty loader.

    def teardown(self, stage: str) -> None:
        """The trainer may go on to other rows."""
        while self._trainers_own:
            setattr(self.trainer, *self._trainers_own.popitem())

    def on_exception(self, exception: BaseException) -> None:
        self.teardown("")

    def load(self, module: MVPModule, options: DataOptions, whole: Splits, encoder: Encoder) -> None:
        """`MVPModule.prepare` calls this, with the settings resolved."""

        def rows(name: str, split: Split) -> Rows:
            try:
                return tokenise(name, split, encoder, options.label_names)
            except MVPError as error:
                raise MVPError(f"In the {name} rows of {options.name}: {error}") from error

        self.splits = train, selection, reported = divided(whole, options, self._fold, module.learned)
        self.selection = rows(SELECTION, selection) if selection and len(selection.table) else None
        self.train = rows("train", train)
        self.reported = {name: rows(name, split) for name, split in reported.items()}
        self._options, self.module = options, module
        set_hyperparameters(self, savable(values_of(options)))

    def train_dataloader(self) -> Loader:
        module = self._prepared_for()
        splits = {"train": self.train} if module.method.trains else {}
        loader = TrainingLoader(splits, self.options, self.trainer, seed=lambda: module.seed)
        if self.trainer and self.trainer.state.status == "running" and self.options.micro_batch_size:
            own = self._trainers_own.get("accumulate_grad_batches", self.trainer.accumulate_grad_batches)
            if loader.passes > 1 and own not in (1, loader.passes):
                raise MVPError("Set micro_batch_size or the Trainer's accumulate_grad_batches, not both.")
            self._set_on_trainer("accumulate_grad_batches", max(own, loader.passes))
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
        """From `hparams`, which is where `Tuner.scale_batch_size` puts its result."""
        return {name: self.hparams[name] for name in ("batch_size", "micro_batch_size")}

    def _set_on_trainer(self, name: str, value: Any) -> None:
        self._trainers_own.setdefault(name, getattr(self.trainer, name))
        setattr(self.trainer, name, value)

    def _prepared_for(self) -> MVPModule:
        if self.module is None:
            raise MVPError("The rows are not tokenised yet. Pass this to a Trainer, or call module.prepare(data).")
        return self.module

    def __getstate__(self) -> dict[str, Any]:
        """A spawned rank maps the rows for itself."""
        loaded = ("splits", "train", "selection", "reported")
        return {name: value for name, value in vars(self).items() if name not in loaded} | {"module": None}
