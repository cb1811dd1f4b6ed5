"""The arguments of `MVPModule` and `MVPDataModule`, which are the flags of `mvp fit`. Each docstring is their help.

`auto.py` says what each `auto` becomes. A new option defaults to `None` or `auto`, so that earlier runs still compare
equal to new ones.
"""

import math
import os
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Final, Literal

from mvp_lightning.data.encoders import MESSAGE
from mvp_lightning.data.template import MAX_WINDOWS
from mvp_lightning.decoding import Decoding
from mvp_lightning.errors import MVPError
from mvp_lightning.files.inputs import Inputs
from mvp_lightning.files.labels import spoken
from mvp_lightning.kinds import DEFAULT_KIND, KINDS, Kind, TaskKind

AUTO: Final = "auto"
NAMES = "names"
MOST_FOLDS = 20
Auto = Literal["auto"]
Column = str | int
Settings = dict[str, Any]
"""All that describes a run, as plain data: the contents of its `config.yaml`."""
TRAINER_DEFAULTS = {"log_every_n_steps": 10, "num_sanity_val_steps": 0, "enable_model_summary": False}


def is_open(value: Any) -> bool:
    """For the options that have no use for `null`, it is another spelling of `auto`."""
    return value is None or (isinstance(value, str) and value == AUTO)


def values_of(options: Any) -> dict[str, Any]:
    """Unlike `dataclasses.asdict`, this does not copy a DataFrame."""
    return {option.name: getattr(options, option.name) for option in fields(options)}


def _require(holds: bool, message: str) -> None:
    if not holds:
        raise MVPError(message)


@dataclass
class RunOptions:
    """What `mvp fit` adds to the two."""

    seed_everything: int = 0
    """Seeds the weights, the order of the rows, and dropout."""
    name: str | None = None
    """The pack's name. Default: the benchmark's or the file's."""
    run_dir: str | None = None
    """Where the run goes. Default: a new folder in runs/."""
    ckpt_path: str | None = None
    """A checkpoint, or 'last' for that in --run_dir, if any."""
    checkpoint_steps: int = 500
    """Steps between checkpoints."""
    wandb: bool | None = None
    """Log to W&B. Default: if logged in, on benchmarks only."""
    plugin: str | None = None
    """A module of yours that adds model families."""
    protocol: str | None = None
    """The budget's name, for reports."""
    tuning: bool = False
    """This run is one of several rates. A report compares only the best on the selection rows."""
    auto_epochs: int | None = None
    """What auto stands for as --trainer.max_epochs. Default: 10."""


@dataclass
class ModelOptions:
    """The backbone and the optimiser."""

    backbone: str = "FacebookAI/roberta-base"
    """A hub name, a folder, or the run directory of a `full` run."""
    lr: float | Auto = 2e-3
    """The method's peak learning rate. auto, for the steered recipe: 5e-3, or 2e-3 in a long run on --data.train."""
    head_lr: float | Auto | None = None
    """The rate of head and gate. null: the method's. auto: --model.auto_head_lr, or in tagging and question answering
    the method's."""
    auto_head_lr: float | None = None
    """What auto stands for as the head's rate."""
    prompt_scale: float | Auto = AUTO
    """Multiplies the prompts' rate, as storing them that many times smaller would under Adam. auto: 10 for the paper's
    prompts, except in generation or with your own optimiser or scheduler, and otherwise 1."""
    weight_decay: float = 0.0
    """AdamW's decay, on the matrices of the method."""
    warmup: float = 0.06
    """Share of the steps over which the rate rises, before it falls linearly to zero."""
    dropout: bool = False
    """Use the backbone's own dropout while training."""
    start_from_head: bool = False
    """Start from the head of the `full` run that serves as the backbone."""
    on_standard_run: bool = False
    """Find this benchmark's finished `full` run under MVP_RUNS_DIR, and start from its weights and head."""
    init_from: str | None = None
    """A pack, or its run, to start from: its method's weights, and its head's rows for labels of the same name."""
    sources: list[str] | None = None
    """Packs, each as [NAME=]DIR, whose frozen prompts or edits a gate mixes with this run's own."""
    fit_head: bool | Auto | None = AUTO
    """Before the first step, fit the head alone to the untrained model. auto: where that was measured to help, as
    docs/training.md lists."""
    auto_fit_head: bool | None = None
    """What auto stands for in tasks with one answer a row, in place of that list."""
    head_variance: float | None = None
    """On few rows, how far a fitted head may stray from the labels' names, as scikit-learn's C. Default: 10."""
    name_norm: float | None = None
    """The mean norm that a fitted head's rows take from the labels' names. Default: ten times the names' own."""
    auto_pooling: Literal["mean", "cls", "last"] | None = None
    """What auto stands for as the method's pooling, unless the backbone is a sentence encoder that names its own."""
    class_weight: Literal["balanced"] | dict[str, float] | None = None
    """balanced: each class counts equally in the loss, however few rows it has. Or a weight for some labels, as in
    '{spam: 5}'. Default: each row counts equally."""
    int8: bool | None = None
    """While training on a CPU, multiply with the frozen layers in 8-bit integers. The pack still predicts in fp32."""
    quick_scores: bool | None = None
    """Score the reported splits in --trainer.precision. Default: in fp32, as a pack predicts."""
    num_beams: int | None = None
    """In generation, the beams of the final scoring and of the pack, 16 at most. Default: greedy search."""

    def __post_init__(self) -> None:
        self.init_from = None if self.init_from is None else os.fspath(self.init_from)
        _require(isinstance(self.sources, list | tuple | None), "--model.sources takes a list of packs: '[A,B]'.")
        self.sources = None if self.sources is None else list(map(os.fspath, self.sources))
        _require(self.init_from != "", "--model.init_from is empty. Name a pack, or leave it out.")
        _require("" not in (self.sources or ()), "One of --model.sources is empty. Name a pack, or leave it out.")
        _require(
            not (self.init_from and self.start_from_head),
            "--model.init_from gives the head its start, so leave out --model.start_from_head.",
        )
        rates = [rate for rate in (self.lr, self.head_lr, self.auto_head_lr) if not is_open(rate)]
        _require(self.prompt_scale == AUTO or float(self.prompt_scale) > 0, "--model.prompt_scale must be above 0.")
        _require(all(float(rate or 0) >= 0 for rate in rates), "--model.lr and --model.head_lr cannot be negative.")
        _require(self.head_variance is None or self.head_variance > 0, "--model.head_variance must be above 0.")
        _require(self.name_norm is None or self.name_norm >= 0, "--model.name_norm cannot be negative.")
        _require(
            all(0 <= weight < math.inf for weight in self.class_weight.values())
            if isinstance(self.class_weight, dict)
            else self.class_weight in ("balanced", None),
            "--model.class_weight must be balanced, null, or labels with weights of 0 or more.",
        )
        Decoding(num_beams=self.num_beams)
        _require(self.weight_decay >= 0, "--model.weight_decay cannot be negative.")
        _require(0 <= self.warmup <= 1, f"--model.warmup is a share from 0 to 1, not {self.warmup}.")


@dataclass
class DataOptions:
    """The benchmark or the file, and how its rows become batches."""

    sources: ClassVar = ("hub", "folder", "dialect", "dialect_hub")
    """Where a benchmark's rows are, which `train` replaces."""
    of_generation: ClassVar = ("max_new_tokens", "chat_template")
    """No other task kind has a use for these."""

    train: str | None = None
    """Your own file, or a hub data set. Its columns, labels and kind of task are found from its contents."""
    validation: str | None = None
    """With --data.train, a file to score and calibrate on. Default: an eighth of the rows, at most 2,000."""
    folds: int | None = None
    """With --data.train, score and calibrate by cross-validation with so many folds, and train on all the rows."""
    sheet: str | int | None = None
    """The sheet, JSON key or zipped file of --data.train, by name or by number from 1."""
    validation_sheet: str | int | None = None
    """That of --data.validation, which may be the same workbook."""
    header: bool | None = None
    """Whether your files name their columns. Default: as their contents suggest."""
    encoding: str | None = None
    """That of your text files, such as cp1251. Default: as their contents suggest."""
    task: Kind | Auto | None = AUTO
    """The kind of task. auto: what the contents of --data.train call for, or else classification."""
    metrics: list[str] | Auto | None = AUTO
    """The metrics to report. The first chooses the best epoch. auto: the kind's usual ones."""
    name: str | None = None
    """The benchmark's name, and its folder under MVP_DATA_DIR."""
    hub: str | None = None
    """Where it is on the hub: namespace/name, or namespace/name:subset."""
    folder: str | None = None
    """Read <split>.parquet, .jsonl, .csv, .tsv or .xlsx from this folder, not from the hub or MVP_DATA_DIR."""
    splits: list[str] = field(default_factory=lambda: ["validation"])
    """The splits to report. A local `test` split that has labels is reported too. With none, only the selection
    rows are scored."""
    text: Column | list[Column] = AUTO
    """The text's column, or several to join. auto: found from the contents of --data.train, or else 'text'."""
    text_pair: Column | list[Column] | None = None
    """The second text's column, in a task on pairs."""
    label: Column | list[Column] = AUTO
    """The label's column. auto: found from the contents of --data.train, or else 'label'. Several give a pack each."""
    labels: list[str] | Auto = AUTO
    """The labels' names, in the order of their numbers. auto: those in --data.train. With no rows, a pack is made
    from the names alone."""
    template: str | None = None
    """Words around the text, such as '{text} It was <mask>.', or 'auto' for the benchmark's."""
    text_prefix: str | None = AUTO
    """Words before each row, such as 'query: ', or '' for none. auto: a sentence encoder's default prompt, if any."""
    chat_template: str | None = AUTO
    """In generation, the tokens round the filled template, which stands at {text}, or null for none. auto: an
    instruction-tuned decoder's own; for another decoder that trains with no --data.template, a blank line."""
    label_words: str | list[str] | None = None
    """A word for each label to start the head from, 'names' for their names, or 'auto' for the benchmark's."""
    auto_template: str | None = None
    """What 'auto' stands for as a template."""
    auto_decoder_template: str | None = None
    """In its place where a decoder-only model generates."""
    auto_label_words: str | list[str] | None = None
    """What 'auto' stands for as label words."""
    auto_benchmark: dict[str, Any] | None = None
    """The columns and labels of the benchmark whose rows --data.train replaces. Stacking the two sets this."""
    dialect: str | None = None
    """A dialect's folder under MVP_DATA_DIR. It is trained on, and both its splits and the standard ones reported."""
    dialect_hub: str | None = None
    """Where the dialect is on the hub."""
    dialect_columns: dict[str, str] = field(default_factory=dict)
    """The dialect's name for a column, where it differs: {sentence: its_name}."""
    max_length: int | Auto | None = AUTO
    """Most tokens in a row, template included. auto: 256 (in generation, 512), or the backbone's limit if that is
    lower. null: the same, but by the backbone's positions alone, whatever limit it names as a sentence encoder."""
    max_new_tokens: int | Auto | None = AUTO
    """In generation, most tokens in a target or an output, up to 1,024. auto: 128, or a quarter of the backbone's
    positions if that is lower."""
    windows: int | None = None
    """Read a long text in up to so many windows of --data.max_length tokens, 64 at most. Default: cut it."""
    batch_size: int = 64
    """Rows in one optimiser step, over all ranks."""
    batching: Literal["by_length", "random"] | Auto = AUTO
    """Which rows share a training batch. auto: random for the paper's recipe, whose Eq. 13 would otherwise keep the
    gate from dividing rows by length; for other methods by_length, which needs less padding."""
    micro_batch_size: int | None = None
    """Most rows on one device at once; gradients accumulate up to the batch size."""
    train_rows: int | None = None
    """Train on a random sample of this size."""
    eval_rows: int | None = None
    """Score a random sample of this size from each reported split."""
    selection_rows: int | Auto | None = AUTO
    """Rows held out of the training split to choose the best epoch. auto: a tenth, at most 2,000, or none of
    --data.train."""
    sample_seed: int = 0
    """Seeds those samples, so that runs with different --seed_everything see the same rows."""

    def __post_init__(self) -> None:
        is_own = self.train is not None
        _require(
            is_own or bool(self.name),
            "No rows are named. Pass a benchmark, such as --config sst2, or --data.train FILE.",
        )
        for name in () if is_own else ("validation", "folds", "sheet", "validation_sheet", "header", "encoding"):
            _require(getattr(self, name) is None, f"--data.{name} needs --data.train.")
        _require(
            not is_own or not any(getattr(self, name) for name in self.sources),
            "--data.train names the rows, so leave out --data.folder, --data.hub and --data.dialect.",
        )
        _require(is_own or len(self.label_columns) == 1, "Several label columns need --data.train.")
        _require(self.batching in ("by_length", "random", AUTO), "--data.batching must be by_length, random or auto.")
        _require(
            self.folds is None or 2 <= self.folds <= MOST_FOLDS,
            f"--data.folds must be from 2 to {MOST_FOLDS}, not {self.folds}.",
        )
        _require(
            not self.folds or self.validation is None,
            "--data.folds takes the place of --data.validation. Score that file afterwards, with `mvp evaluate`.",
        )
        _require(
            self.windows is None or 1 <= self.windows <= MAX_WINDOWS,
            f"--data.windows must be from 1 to {MAX_WINDOWS}, not {self.windows}.",
        )
        if isinstance(self.max_new_tokens, int):
            Decoding(self.max_new_tokens)
        _require(
            is_open(self.chat_template) or str(self.chat_template).count(MESSAGE) == 1,
            f"--data.chat_template must hold {MESSAGE} exactly once, or be auto or null.",
        )
        _require(bool(self.text), "--data.text must name a column.")
        _require(self.sample_seed >= 0, "--data.sample_seed cannot be negative.")
        _require(is_open(self.task) or self.task in KINDS, f"--data.task must be one of {', '.join(KINDS)}.")
        for name in ("max_length", "batch_size", "micro_batch_size", "train_rows", "eval_rows", "selection_rows"):
            value = getattr(self, name)
            _require(is_open(value) or value >= 1, f"--data.{name} must be at least 1, not {value}.")

    @property
    def task_class(self) -> type[TaskKind]:
        return KINDS[DEFAULT_KIND if is_open(self.task) else str(self.task)]

    @property
    def inputs(self) -> Inputs:
        return Inputs.of(self.text, self.text_pair, self.task_class.kind)

    @property
    def label_columns(self) -> list[str]:
        return list(map(str, self.label if isinstance(self.label, list) else [self.label]))

    @property
    def label_names(self) -> list[str]:
        return [] if is_open(self.labels) else list(self.labels)

    @property
    def words(self) -> list[str] | None:
        """The label words, once `auto` is resolved."""
        if self.label_words == NAMES:
            return [spoken(label) for label in self.label_names]
        if isinstance(self.label_words, str):
            raise MVPError(
                f"--data.label_words must be a list with a word for each label, or 'names', not {self.label_words!r}. "
                "Put quotes round words such as 'Yes', which YAML reads as true."
            )
        return self.label_words


@dataclass
class CacheOptions:
    """Budgets for what read-only prompts read of each text. 0 turns a store off."""

    memory_gb: float = 4.0
    """Kept on the training device, by each rank."""
    disk_gb: float | None = None
    """Kept under MVP_CACHE_DIR, by all runs together. Default: 10 on a CPU, 0 on a GPU."""

    def __post_init__(self) -> None:
        _require(
            all(0 <= gb < math.inf for gb in (self.memory_gb, self.disk_gb or 0)),
            "The cache's budgets must be finite, and at least 0.",
        )
