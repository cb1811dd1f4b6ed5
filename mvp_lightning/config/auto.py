"""What each `auto` becomes, once `recipes.py` has chosen the method. No other value is changed, here or elsewhere.

`resolve` needs at most the user's file, so that a sweep can plan its trials without a download. `resolve_loaded`
finishes once the backbone and the rows are loaded. Both note each result under the settings' key `auto`.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from mvp_lightning import configs
from mvp_lightning.backbone.sentence_encoder import SentenceEncoder
from mvp_lightning.config.options import AUTO, DataOptions, Settings, is_open
from mvp_lightning.data import own_file
from mvp_lightning.data.holdout import SHARE
from mvp_lightning.errors import MVPError
from mvp_lightning.files import Table
from mvp_lightning.files.cells import folded
from mvp_lightning.files.columns import kind_of, task_columns
from mvp_lightning.files.columns import resolve as named_columns
from mvp_lightning.files.inputs import Inputs
from mvp_lightning.files.labelled import TargetRows
from mvp_lightning.files.labels import spoken
from mvp_lightning.files.texts import SLOTS
from mvp_lightning.model.catalog import build_method
from mvp_lightning.model.method import Method

EPOCHS, MAX_LENGTH, MOST_SELECTION_ROWS = 10, 256, 2000
SOURCE_LENGTH, NEW_TOKENS = 512, 128
LEAST_STEPS, MOST_STEPS = 40, 6000
"""On a user's file, the epochs are raised or lowered to come within these."""
LEAST_ROWS_TO_FIT_HEAD, LEAST_ROWS_IN_ONE_EPOCH = 2000, 8000
"""A fitted head forgets the label words, which may know more than few rows do, and its pass slows a short run."""
PROMPT_SCALE = 10.0
"""Prompts at the input have the size of normalised embeddings, about ten times that of newly drawn weights."""
STEERED_RATE, LONG_RUN_RATE = 5e-3, 2e-3
LONG_RUN_STEPS, LONG_RUN_STEPS_PER_TOKEN = 400, 200
"""Steering learns sooner at the first rate, but may diverge if it stays there for long."""
DEFAULT_COLUMNS: dict[str, Any] = {"text": "text", "label": "label", "labels": []}
"""Of a benchmark."""
_COLUMNS = (*SLOTS, "label")


def auto_lengths(per_token: bool, generates: bool) -> list[int]:
    return [16] if generates else [4, 2] if per_token else [1, 1]


def draft_method(description: Settings) -> Method:
    """The method with its defaults in place of `auto`. It answers questions, and is never trained."""
    return build_method({option: value for option, value in description.items() if value != AUTO})


class Loaded(NamedTuple):
    """What only the backbone and the rows can tell. The defaults serve to check settings before they are loaded."""

    has_head: bool = True
    positions: int = MAX_LENGTH
    training_rows: int | None = None
    sentence_encoder: SentenceEncoder = SentenceEncoder()
    has_whole_head: Callable[[DataOptions], bool] = lambda data: False
    """Whether the pack that the run starts from has a row for each label."""
    lengths: list[int] | None = None
    """Of the prompts of that pack."""
    causal: bool = False
    chat_template: str | None = None
    """These two are for generation."""


class _Draft:
    """A copy of the settings that notes what is filled in."""

    def __init__(self, settings: Settings) -> None:
        self.settings: Settings = {
            key: dict(value) if isinstance(value, dict) else value for key, value in settings.items()
        }
        self.model, self.data = self.settings["model"], self.settings["data"]
        self.method = self.model["method"] = dict(self.model["method"])
        self.trainer = self.settings.get("trainer", {})
        self._groups = {"model": self.model, "model.method": self.method, "data": self.data, "trainer": self.trainer}

    def fill(self, key: str, value: Any, null_too: bool = False) -> None:
        """Only where the setting is `auto`, or with `null_too`, `null`."""
        group, _, name = key.rpartition(".")
        if name in (options := self._groups[group]) and (is_open(options[name]) if null_too else options[name] == AUTO):
            options[name] = value
            self.settings.setdefault(AUTO, {})[key] = value

    @property
    def options(self) -> DataOptions:
        return DataOptions(**self.data)


def resolve(settings: Settings, method: Method | None = None) -> list[Settings]:
    """The settings of one run for each label column. `method` spares building it from its description."""
    method, draft = method or draft_method(settings["model"]["method"]), _Draft(settings)
    if draft.data["train"] is None and not draft.data["name"] and not is_open(draft.data["labels"]):
        draft.fill("data.train", own_file.LABEL_NAMES, null_too=True)
    drafts = [draft] if draft.options.train is None else _of_file(draft)
    for draft in drafts:
        for key, value in DEFAULT_COLUMNS.items():
            draft.fill(f"data.{key}", value)
        per_token, generates = draft.options.task_class.per_token, draft.options.task_class.generates
        for key in () if generates else DataOptions.of_generation:
            draft.fill(f"data.{key}", None)
        draft.fill("trainer.max_epochs", _epochs(draft, method))
        draft.fill("model.lr", _steered_rate(draft))
        if not draft.model.get("init_from"):
            draft.fill("model.method.lengths", auto_lengths(per_token, generates))
        draft.fill("model.method.entry", 0.0 if generates else 0.5)
        draft.fill("model.method.read_only", not per_token)
        draft.fill("data.batching", "random" if method.needs_random_batches else "by_length")
        is_usual = not (generates or settings.get("optimizer") or settings.get("lr_scheduler"))
        draft.fill("model.prompt_scale", PROMPT_SCALE if method.has_input_prompts and is_usual else 1.0)
        # A low rate suits a head that starts from label words, which these tasks do not have.
        draft.fill("model.head_lr", None if per_token else draft.model["auto_head_lr"])
        if not per_token and (fitted := _fits_head(draft, method)) is not None:
            draft.fill("model.fit_head", fitted)
        draft.model.update(auto_head_lr=None, auto_fit_head=None)
        draft.settings.pop("auto_epochs", None)
    return [draft.settings for draft in drafts]


def resolve_loaded(settings: Settings, loaded: Loaded) -> Settings:
    """What `resolve` left open. Only `auto` follows a sentence encoder's files: `null` keeps its released meaning."""
    draft, own = _Draft(settings), loaded.sentence_encoder
    usual = draft.model.get("auto_pooling") if draft.method.get("pooling") == AUTO else None
    options, task = draft.options, draft.options.task_class
    # With no language-model head nothing can fill in a template, so the fast and steered recipes read an embedding.
    is_cloze = draft.method.get("start", "mask") == "mask" and is_open(draft.method.get("pooling", "first"))
    needs_head = is_cloze and options.label_words == AUTO and not (task.per_token or draft.model["start_from_head"])
    embeds = needs_head and not usual and not loaded.has_head
    pooling = usual or ("mean" if embeds else "first")
    if own.pooling and pooling != "first":
        draft.fill("model.method.pooling", own.pooling)
    draft.fill("model.method.pooling", pooling, null_too=True)
    for name in ("template", "label_words"):
        suggestion = (loaded.causal and draft.data.get(f"auto_decoder_{name}")) or draft.data[f"auto_{name}"]
        if draft.data[name] == AUTO and suggestion is None and options.train is None and not task.per_token:
            raise MVPError(f"The benchmark '{options.name}' suggests no {name}. Set --data.{name}.")
        draft.fill(f"data.{name}", None if embeds else suggestion)
    draft.fill("model.method.lengths", loaded.lengths or auto_lengths(task.per_token, task.generates))
    if task.generates:
        _share_positions(draft, loaded)
        draft.fill("data.chat_template", loaded.chat_template)
    lacks_rows = not (task.per_token or loaded.has_whole_head(draft.options))
    draft.fill("model.fit_head", lacks_rows if draft.model.get("init_from") else embeds, null_too=True)
    draft.fill("data.task", task.kind, null_too=True)
    draft.fill("data.metrics", list(task.usual_metrics), null_too=True)
    draft.fill("data.max_length", min(MAX_LENGTH, loaded.positions, own.max_length or MAX_LENGTH))
    draft.fill("data.max_length", min(MAX_LENGTH, loaded.positions), null_too=True)
    draft.fill("data.text_prefix", own.text_prefix)
    draft.fill("data.text_prefix", "", null_too=True)
    if options.train is not None:
        draft.fill("data.selection_rows", None)
    elif loaded.training_rows:
        trained = min(options.train_rows or math.inf, loaded.training_rows)
        draft.fill("data.selection_rows", int(max(1, min(trained // 10, MOST_SELECTION_ROWS))), null_too=True)
    return draft.settings


def _share_positions(draft: _Draft, loaded: Loaded) -> None:
    """The source gets those that the prompt and, in a decoder, the new tokens leave."""
    draft.fill("data.max_new_tokens", min(NEW_TOKENS, loaded.positions // 4), null_too=True)
    prompt = max(draft.method.get("lengths") or [draft.method.get("length", 0)])
    left = loaded.positions - prompt - loaded.causal * draft.data["max_new_tokens"]
    draft.fill("data.max_length", min(SOURCE_LENGTH, max(left, loaded.positions // 8)), null_too=True)


def _fits_head(draft: _Draft, method: Method) -> bool | None:
    """`None` where the backbone decides, or the pack that the run starts from."""
    options = draft.options
    if draft.model.get("init_from"):
        return None
    if draft.model["auto_fit_head"] is not None:
        return draft.model["auto_fit_head"]
    if options.task_class.multi_label and options.label_words and method.trains:
        return True  # Words' logits rank the labels, but say nothing of where each one's threshold is.
    # The gain was measured for read-only prompts, with the label words of the shipped classification benchmarks.
    words = configs.benchmark(options.name).get("auto_label_words") if options.train is None else None
    is_measured = words and (options.label_words, options.auto_label_words) == (AUTO, words)
    least = LEAST_ROWS_IN_ONE_EPOCH if draft.trainer.get("max_epochs") == 1 else LEAST_ROWS_TO_FIT_HEAD
    has_rows = (options.train_rows or math.inf) >= least
    return bool(is_measured and has_rows and options.task_class.single_label and draft.method.get("read_only")) or None


def _epochs(draft: _Draft, method: Method) -> int:
    options, epochs = draft.options, draft.settings.get("auto_epochs") or EPOCHS
    if draft.trainer.get("max_epochs") != AUTO or options.train is None:
        return epochs
    if draft.settings["protocol"] or draft.trainer["max_steps"] >= 0:
        return epochs
    epochs = 1 if draft.model.get("init_from") else epochs
    steps = _steps_an_epoch(options)
    # Beside a fitted head, read-only prompts only learn a few rows by heart.
    asked = _fits_head(draft, method) if is_open(draft.model["fit_head"]) else draft.model["fit_head"]
    is_fitted = asked and draft.method.get("read_only") and not options.task_class.per_token
    return max(min(epochs, MOST_STEPS // steps), 1 if is_fitted else math.ceil(LEAST_STEPS / steps))


def _steered_rate(draft: _Draft) -> float:
    options = draft.options
    if draft.model["lr"] != AUTO or options.train is None:
        return STEERED_RATE
    epochs, most = draft.trainer.get("max_epochs"), draft.trainer.get("max_steps", -1)
    steps = _steps_an_epoch(options) * (math.inf if epochs in (None, -1) else epochs)
    is_per_token = options.task_class.per_token and not options.task_class.generates
    longest = LONG_RUN_STEPS_PER_TOKEN if is_per_token else LONG_RUN_STEPS
    return STEERED_RATE if steps <= longest or 0 <= most <= longest else LONG_RUN_RATE


def _steps_an_epoch(options: DataOptions) -> int:
    """On a user's file."""
    rows = len(own_file.training_rows(options)) * (1 - SHARE if options.validation is None and not options.folds else 1)
    return math.ceil(max(min(rows, options.train_rows or math.inf), 1) / options.batch_size)


def _of_file(draft: _Draft) -> list[_Draft]:
    """The columns, the kind and the labels, as the file's contents show them."""
    data = draft.data
    data.update({key: own_file.absolute(data[key]) for key in ("train", "validation")})
    options, table = draft.options, own_file.training_table(draft.options)
    is_decided = not any(map(is_open, (options.name, options.task, options.text, options.label, options.labels)))
    is_one_run = len(options.label_columns) == 1 or options.task_class.multi_label
    if is_decided and is_one_run and {*options.inputs.columns, *options.label_columns} <= set(table.columns):
        return [_with_rows(draft, table, options.inputs, options.label_columns)]

    given = _benchmarks_columns(table, options) | {key: data[key] for key in _COLUMNS if not is_open(data[key])}
    labels = named_columns(table, given.get("label"))
    if len(labels) > 1 and not options.task_class.multi_label and options.validation is not None:
        named_columns(own_file.validation_table(options), labels)  # By contents, one could be taken for another.
    kinds = [
        kind_of(table, named) if is_open(options.task) else data["task"]
        for named in [[name] for name in labels] or [[]]
    ]
    columns = task_columns(table, kinds[0], **given)
    drafts = []
    for targets, kind in zip(columns.targets, kinds, strict=False):
        drafts.append(run := _with_rows(_Draft(draft.settings), table, replace(columns.inputs, kind=kind), targets))
        if len(columns.targets) > 1:
            run.settings["name"] = "_".join(filter(None, [draft.settings.get("name"), targets[0]]))
    return drafts


def _benchmarks_columns(table: Table, options: DataOptions) -> dict[str, Any]:
    """Those of the benchmark that the file stands in for, if the file has them."""
    if not options.auto_benchmark:
        return {}
    theirs = DEFAULT_COLUMNS | {"text_pair": None} | options.auto_benchmark
    if not set(Inputs.of(theirs["text"], theirs["text_pair"]).columns) <= set(table.columns):
        return {}
    return {key: theirs[key] for key in _COLUMNS if key != "label" or theirs[key] in table.columns}


def _with_rows(draft: _Draft, table: Table, inputs: Inputs, targets: list[str]) -> _Draft:
    data, known = draft.data, draft.options.label_names
    rows = (
        _lend(data, table, inputs, targets) if data["auto_benchmark"] else own_file.rows(table, inputs, targets, known)
    )
    # A column is saved under its exact name, however it was given. One called `auto` needs a list.
    for key, names in (*zip(SLOTS, inputs.fields, strict=False), ("label", targets)):
        draft.fill(f"data.{key}", value := names[0] if len(names) == 1 and names != [AUTO] else names, null_too=True)
        data[key] = value
    draft.fill("data.name", table.name, null_too=True)
    draft.fill("data.task", inputs.kind, null_too=True)
    data["labels"] = known or AUTO
    draft.fill("data.labels", list(rows.counts))
    if metrics := inputs.task.own_file_metrics:
        draft.fill("data.metrics", list(metrics), null_too=True)
    return draft


def _lend(data: dict[str, Any], table: Table, inputs: Inputs, targets: list[str]) -> TargetRows:
    """The benchmark's template and label words, for the file's columns and labels."""
    theirs, known = data["auto_benchmark"], [] if is_open(data["labels"]) else data["labels"]
    data["auto_benchmark"] = None
    if theirs.get("text_pair") and len(inputs.fields) == 1 and data["template"] == AUTO:
        raise MVPError(f"This config is for pairs of texts, and {table.source} has one. Use --config custom.")
    for slot in SLOTS:
        for key in ("auto_template", "auto_decoder_template"):
            if data.get(key) and isinstance(column := theirs.get(slot), str):
                data[key] = data[key].replace(f"{{{column}}}", f"{{{slot}}}")
    try:
        rows = own_file.rows(table, inputs, targets, known)
    except MVPError:
        if known or not (inputs.task.per_token and theirs.get("labels")):
            raise
        return own_file.rows(table, inputs, targets, theirs["labels"])  # Tags that are numbers need its names.
    if not known and theirs.get("labels") and isinstance(data["auto_label_words"], list):
        words = dict(zip(map(folded, theirs["labels"]), data["auto_label_words"], strict=False))
        data["auto_label_words"] = [words.get(folded(name), spoken(name)) for name in rows.counts]
    return rows
