"""The options of a run, of `MVPModule` and of the text cache. Each is a flag, and its docstring is its help."""

from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal

from pydantic import Field

from mvp_lightning.configs import AUTO, Auto
from mvp_lightning.decoding import Decoding
from mvp_lightning.errors import MVPError

Settings = dict[str, Any]
"""Settings as plain data, nested as in `config.yaml` or under dotted keys."""
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]


def values_of(options: Any) -> Settings:
    """Return a dataclass's fields by name. Unlike `dataclasses.asdict`, this does not copy a DataFrame."""
    return {option.name: getattr(options, option.name) for option in fields(options)}


@dataclass(frozen=True)
class RunOptions:
    """What `mvp fit` adds to the module and the data module."""

    seed_everything: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Seeds the weights, the order of the rows, and dropout."""
    name: str | None = None
    """The pack's name. Default: the benchmark's or the file's."""
    run_dir: str | None = None
    """A new or empty folder for the run. Default: a new folder in runs/."""
    ckpt_path: str | None = None
    """A checkpoint to continue, or 'last' for that in --run_dir, if any."""
    checkpoint_steps: Annotated[int, Field(ge=1)] = 500
    """Steps between checkpoints."""
    wandb: bool | None = None
    """Log to W&B. Default: if logged in, on benchmarks only."""
    plugin: str | None = None
    """A module of yours that adds model families, or has a class that the checkpoint needs."""
    protocol: str | None = None
    """The budget's name, for reports."""
    tuning: bool = False
    """This run is one of several rates. A report compares only the best on the selection rows."""


@dataclass(frozen=True)
class ModelOptions:
    """The backbone and the optimiser."""

    backbone: str = "FacebookAI/roberta-base"
    """A hub name, a folder, or the run directory of a `full` run. auto: a sentence encoder for the language of your
    file. Unless one is named, a run that builds on a pack takes that pack's."""
    lr: NonNegative = 2e-3
    """The method's peak learning rate."""
    head_lr: NonNegative | None = None
    """The learning rate of the head and the gate. Default: the method's."""
    prompt_scale: Positive | Auto = AUTO
    """Multiplies the prompts' rate, as storing them that many times smaller would under Adam. auto: 10 for prompts
    at the input, as the paper's are, and otherwise 1."""
    weight_decay: NonNegative = 0.0
    """AdamW's decay, on the matrices of the method."""
    warmup: Annotated[float, Field(ge=0, le=1)] = 0.06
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
    fit_head: bool | Auto = AUTO
    """Before the first step, fit the head alone to the untrained model. auto: where the head reads an embedding of
    the text, or with --model.init_from, where that pack lacks some label."""
    head_variance: Positive = 10.0
    """On few rows, how far a fitted head may stray from the labels' names, as scikit-learn's C."""
    name_norm: NonNegative | None = None
    """The mean norm that a fitted head's rows take from the labels' names. Default: ten times the names' own."""
    class_weight: Literal["balanced"] | dict[str, NonNegative] | None = None
    """balanced: each class counts equally in the loss, however few rows it has. Or a weight for some labels, as in
    '{spam: 5}'. Default: each row counts equally."""
    int8: bool = False
    """While training on a CPU, multiply with the frozen layers in 8-bit integers. Scores and the pack do not."""
    activation_checkpointing: bool = False
    """Keep only each layer's input, and run the layer again in the backward pass: less memory, and the same result."""
    quick_scores: bool = False
    """Score the reported splits in --trainer.precision even where a pack predicts in fp32, as in generation."""
    num_beams: int | None = None
    """In generation, the beams of the final scoring and of the pack, 16 at most. Default: greedy search."""

    def __post_init__(self) -> None:
        if self.init_from == "":
            raise MVPError("--model.init_from is empty. Name a pack, or leave it out.")
        if "" in (self.sources or ()):
            raise MVPError("One of --model.sources is empty. Name a pack, or leave it out.")
        if self.init_from and self.start_from_head:
            raise MVPError("--model.init_from gives the head its start, so leave out --model.start_from_head.")
        Decoding(num_beams=self.num_beams)

    @property
    def packs(self) -> list[str]:
        """The packs that the run starts from or mixes in."""
        return [place for place in (self.init_from, *(self.sources or ())) if place]


@dataclass(frozen=True, kw_only=True)
class ModelSpec(ModelOptions):
    """`ModelOptions` once every `auto` is decided."""

    prompt_scale: float
    fit_head: bool


@dataclass(frozen=True)
class CacheOptions:
    """Budgets for what the frozen layers make of each text. 0 turns a store off."""

    memory_gb: NonNegative = 4.0
    """Kept on the training device, by each rank."""
    disk_gb: NonNegative | None = None
    """Kept under MVP_CACHE_DIR, by all runs together. Default: 10 on a CPU, 0 on a GPU."""
