"""The arguments of `MVPDataModule`, which are the `--data.*` flags. Each field's docstring is its help."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field, StrictInt, ValidatorFunctionWrapHandler, WrapValidator

from mvp_lightning.configs import AUTO, Auto
from mvp_lightning.data.encoders import MESSAGE
from mvp_lightning.data.template import MAX_WINDOWS
from mvp_lightning.decoding import Decoding
from mvp_lightning.errors import MVPError
from mvp_lightning.files.inputs import Inputs
from mvp_lightning.files.labels import spoken
from mvp_lightning.kinds import DEFAULT_KIND, KINDS, Kind, TaskKind

NAMES = "names"
MAX_FOLDS = 20
SOURCES = ("hub", "folder", "dialect", "dialect_hub")
"""The options that say where a benchmark's rows are. `train` replaces them."""


def _path_or_table(value: Any, as_text: ValidatorFunctionWrapHandler) -> Any:
    """Let rows in memory stand where a file's name would."""
    return value if hasattr(value, "table") else as_text(value)


RowSource = Annotated[str, WrapValidator(_path_or_table)]
Column = str | StrictInt
Count = Annotated[int, Field(ge=1)]


@dataclass(frozen=True)
class DataOptions:
    """The benchmark or the file, and how its rows become batches."""

    train: RowSource | None = None
    """Your own file, or a hub data set. Its columns, labels and kind of task are found from its contents."""
    validation: RowSource | None = None
    """With --data.train, a file to score and calibrate on. Default: an eighth of the rows, at most 2,000."""
    unlabelled: RowSource | None = None
    """A file of further texts without labels, for method/depths. It also uses such rows of --data.train."""
    folds: Annotated[int, Field(ge=2, le=MAX_FOLDS)] | Auto | None = None
    """With --data.train, score and calibrate by cross-validation with so many folds, and train on all the rows.
    auto, as in method/depths: 5, on one device, in place of holding rows out of a file of up to 20,000."""
    refit: bool | Auto = False
    """Once the rows that were held out of --data.train are scored, train the pack on them too. auto, as in `custom`:
    on one device, unless the run has folds, other rows to score, selection rows or a sample."""
    tasks: list[str] | dict[str, Any] | None = None
    """Train on several benchmarks or files at once: '[mnli,rte]', or with names, '{spam: a.csv, topic: b.csv}'."""
    task_sampling: Annotated[float, Field(ge=0, le=1)] = 0.5
    """With --data.tasks, a task's steps grow as its rows to this power: 1 is in proportion, and 0 equally many. In an
    epoch, the largest task goes through its rows once."""
    sheet: Column | None = None
    """The sheet, JSON key or zipped file of --data.train, by name or by number from 1."""
    validation_sheet: Column | None = None
    """The sheet of --data.validation, which may be the same workbook."""
    header: bool | None = None
    """Whether your files name their columns. Default: as their contents suggest."""
    encoding: str | None = None
    """The encoding of your text files, such as cp1251. Default: as their contents suggest."""
    task: Kind | Auto = AUTO
    """The kind of task. auto: what the contents of --data.train call for, or else classification."""
    metrics: list[str] | Auto = AUTO
    """The metrics to report, by name or by class, as in '[accuracy,torchmetrics.AUROC]'. The first chooses the best
    epoch. auto: the kind's usual ones."""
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
    """Words before each row, such as 'query: ', or null for none. auto: a sentence encoder's default prompt, if any."""
    chat_template: str | None = AUTO
    """In generation, the tokens round the filled template, which stands at {text}, or null for none. auto: an
    instruction-tuned decoder's own; for another decoder that trains with no --data.template, a blank line."""
    label_words: str | list[str] | None = None
    """A word for each label to start the head from, 'names' for their names, or 'auto' for the benchmark's."""
    auto_template: str | None = None
    """What 'auto' stands for as a template."""
    auto_decoder_template: str | None = None
    """What 'auto' stands for as a template where a decoder-only model generates."""
    auto_label_words: str | list[str] | None = None
    """What 'auto' stands for as label words."""
    dialect: str | None = None
    """A dialect's folder under MVP_DATA_DIR. It is trained on, and both its splits and the standard ones reported."""
    dialect_hub: str | None = None
    """Where the dialect is on the hub."""
    dialect_columns: dict[str, str] = field(default_factory=dict)
    """The dialect's name for a column, where it differs: {sentence: its_name}."""
    max_length: Count | Auto = AUTO
    """Most tokens in a row, template included. auto: 256 (in generation, 512), or the backbone's limit if that is
    lower."""
    max_new_tokens: Count | Auto | None = AUTO
    """In generation, most tokens in a target or an output, up to 1,024. auto: 128, or a quarter of the backbone's
    positions if that is lower."""
    windows: Annotated[int, Field(ge=1, le=MAX_WINDOWS)] | None = None
    """Read a long text in up to so many windows of --data.max_length tokens, 64 at most. Default: cut it."""
    batch_size: Count = 64
    """Rows in one optimiser step, over all ranks."""
    batching: Literal["by_length", "random"] | Auto = AUTO
    """Which rows share a training batch. auto: random for the paper's recipe, whose Eq. 13 would otherwise keep the
    gate from dividing rows by length; for other methods by_length, which needs less padding."""
    micro_batch_size: Count | None = None
    """Most rows on one device at once; gradients accumulate up to the batch size."""
    train_rows: Count | None = None
    """Train on a random sample of this size."""
    eval_rows: Count | None = None
    """Score a random sample of this size from each reported split."""
    selection_rows: Count | Auto | None = AUTO
    """Rows held out of the training split to choose the best epoch. auto: a tenth, at most 2,000, or none of
    --data.train. With null, the last epoch is kept."""
    sample_seed: Annotated[int, Field(ge=0)] = 0
    """Seeds those samples, so that runs with different --seed_everything see the same rows."""

    def __post_init__(self) -> None:
        if self.train is None:
            for name in ("validation", "folds", "sheet", "validation_sheet", "header", "encoding"):
                if getattr(self, name) not in (None, AUTO):
                    raise MVPError(f"--data.{name} needs --data.train.")
            if len(self.label_columns) != 1:
                raise MVPError("Several label columns need --data.train.")
        elif any(getattr(self, name) for name in SOURCES):
            raise MVPError("--data.train names the rows, so leave out --data.folder, --data.hub and --data.dialect.")
        if isinstance(self.folds, int) and self.validation is not None:
            raise MVPError(
                "--data.folds takes the place of --data.validation. Score that file afterwards, with `mvp evaluate`."
            )
        if self.refit is True and (isinstance(self.folds, int) or not self.divides_whole_file):
            raise MVPError(
                "--data.refit needs a whole --data.train, of which only the scored rows are held out. Set it to false, "
                "or leave out the flags for folds, for a sample, and for validation or selection rows."
            )
        if isinstance(self.max_new_tokens, int):
            Decoding(self.max_new_tokens)
        if self.chat_template not in (AUTO, None) and str(self.chat_template).count(MESSAGE) != 1:
            raise MVPError(f"--data.chat_template must hold {MESSAGE} exactly once, or be auto or null.")
        if not self.text:
            raise MVPError("--data.text must name a column.")

    @property
    def task_class(self) -> type[TaskKind]:
        return KINDS[DEFAULT_KIND if self.task == AUTO else self.task]

    @property
    def divides_whole_file(self) -> bool:
        """Whether each row of a user's file is trained on or scored, and no others are."""
        is_limited = self.train_rows or self.eval_rows or isinstance(self.selection_rows, int) or not self.splits
        return self.train is not None and self.validation is None and not is_limited

    @property
    def trains_several_models(self) -> bool:
        """Whether folds or a refit were asked for, and not left to `auto`."""
        return isinstance(self.folds, int) or self.refit is True

    @property
    def inputs(self) -> Inputs:
        return Inputs.of(self.text, self.text_pair, self.task_class.kind)

    @property
    def label_columns(self) -> list[str]:
        return list(map(str, self.label if isinstance(self.label, list) else [self.label]))

    @property
    def label_names(self) -> list[str]:
        return [] if self.labels == AUTO else list(self.labels)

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


@dataclass(frozen=True, kw_only=True)
class DataSpec(DataOptions):
    """`DataOptions` once every `auto` is decided."""

    folds: int | None
    refit: bool
    task: Kind
    metrics: list[str]
    labels: list[str]
    max_length: int
    max_new_tokens: int | None
    batching: Literal["by_length", "random"]
    selection_rows: int | None
