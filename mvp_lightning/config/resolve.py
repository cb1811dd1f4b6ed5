"""What each `auto` becomes. No other value is changed, here or elsewhere."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mvp_lightning.backbone.sentence_encoder import SentenceEncoder
from mvp_lightning.config.options import Settings
from mvp_lightning.config.spec import Request, RunSpec
from mvp_lightning.configs import AUTO
from mvp_lightning.data.holdout import SHARE
from mvp_lightning.data.options import DataOptions
from mvp_lightning.errors import MVPError
from mvp_lightning.model.catalog import build_method
from mvp_lightning.model.method import Method

MAX_LENGTH, MAX_SOURCE_LENGTH, MAX_NEW_TOKENS = 256, 512, 128
MAX_SELECTION_ROWS = 2000
FOLDS, MAX_FOLDED_ROWS = 5, 20_000
EPOCHS, MAX_STEPS = 3, 6000
MIN_STEPS, MIN_READ_ONLY_STEPS = 160, 40
"""On a small file, the epochs are raised to reach these. Read-only prompts start nearer to their answer."""
PROMPT_SCALE = 10.0
"""Prompts at the input have the size of normalised embeddings, about ten times that of newly drawn weights."""


def _has_no_start(data: DataOptions) -> bool:
    """Unlike a lambda, this can be pickled with a module, as ddp_spawn does."""
    return False


@dataclass(frozen=True)
class Facts:
    """What only the backbone, the rows and a starting pack can tell. The defaults are those of the usual run."""

    has_head: bool = True
    """Whether the backbone has a language-model head, which can fill in a template's mask."""
    positions: int = MAX_LENGTH
    sentence_encoder: SentenceEncoder = SentenceEncoder()  # noqa: RUF009
    is_decoder: bool = False
    """Whether a decoder-only model generates."""
    own_chat_template: str | None = None
    plain_chat_template: str | None = None
    """The tokens that end a source, for a decoder that has no chat template and is given no other template."""
    training_rows: int | None = None
    divisible_texts: int = 0
    """The distinct texts of a user's file, if the run must score some of them and is able to train further models."""
    start_has_labels: Callable[[DataOptions], bool] = _has_no_start
    """Whether the head of the pack that the run starts from has a row for each label."""


def resolve(request: Request, facts: Facts, method: Method | None = None) -> RunSpec:
    """Decide every `auto`. `method` spares building the request's method, to ask about its properties."""
    method = method or draft_method(request.method)
    request = _decide(request, _templates(request, facts))
    request = _decide(request, _lengths(request, facts) | {"model.method.pooling": _pooling(request, facts)})
    data, generates = request.data, request.data.task_class.generates
    is_bare = data.template is None and method.trains
    request = _decide(
        request,
        {
            "data.text_prefix": facts.sentence_encoder.text_prefix or None,
            "data.chat_template": facts.own_chat_template or (facts.plain_chat_template if is_bare else None),
            "data.folds": _folds(request, facts),
            "data.selection_rows": _selection_rows(data, facts),
            "data.batching": "random" if method.needs_random_batches else "by_length",
            "model.prompt_scale": PROMPT_SCALE if method.has_input_prompts and not generates else 1.0,
            "trainer.max_epochs": epochs(request),
            "model.fit_head": _fits_head(request, facts, method),
        },
    )
    return RunSpec.of(_decide(request, {"data.refit": facts.divisible_texts > 0 and not request.data.folds}))


def draft_method(description: Settings) -> Method:
    """Build a method with its default in place of `auto`. It answers questions, and is never trained."""
    return build_method({option: value for option, value in description.items() if value != AUTO})


def epochs(request: Request) -> int | None:
    """Return `trainer.max_epochs`. It needs no facts of the backbone, so a `Trainer` can be made before that loads."""
    data, asked = request.data, request.trainer.get("max_epochs")
    if asked == AUTO and request.model.fit_head is not False and draft_method(request.method).reads_depths:
        return 1  # The fit leaves little to learn.
    if asked != AUTO or request.file_rows is None:
        return EPOCHS if asked == AUTO else asked
    rows = request.file_rows * (1 - SHARE if data.validation is None and not data.folds else 1)
    steps = math.ceil(max(min(rows, data.train_rows or math.inf), 1) / data.batch_size)
    min_steps = MIN_STEPS
    if request.method.get("read_only"):  # Beside a fitted head, they would only learn a few rows by heart.
        min_steps = 1 if request.model.fit_head is True else MIN_READ_ONLY_STEPS
    usual = 1 if request.model.init_from else EPOCHS
    return max(min(usual, MAX_STEPS // steps), math.ceil(min_steps / steps))


def _decide(request: Request, values: Settings) -> Request:
    still_auto = request.auto_keys
    return request.with_values({key: value for key, value in values.items() if key in still_auto})


def _templates(request: Request, facts: Facts) -> Settings:
    data, kind = request.data, request.data.task_class
    reads_mask = facts.has_head or kind.per_token or request.model.start_from_head
    if not reads_mask and data.label_words in (AUTO, None):
        return {"data.template": None, "data.label_words": None}
    template = (facts.is_decoder and data.auto_decoder_template) or data.auto_template
    suggested: dict[str, Any] = {"template": template, "label_words": data.auto_label_words}
    for name, suggestion in suggested.items():
        if getattr(data, name) == AUTO and suggestion is None and data.train is None and not kind.per_token:
            raise MVPError(f"The benchmark '{data.name}' suggests no {name}. Set --data.{name}.")
    return {f"data.{name}": suggestion for name, suggestion in suggested.items()}


def _pooling(request: Request, facts: Facts) -> str:
    """The head reads the text's embedding where there is no filled-in mask to read."""
    data = request.data
    has_answer = data.label_words or (data.template and facts.has_head) or request.model.start_from_head
    return "first" if has_answer or data.task_class.per_token else facts.sentence_encoder.pooling or "mean"


def _lengths(request: Request, facts: Facts) -> Settings:
    """In generation, the source gets the positions that the prompt and a decoder's new tokens leave."""
    data, method = request.data, request.method
    if not data.task_class.generates:
        limit = min(MAX_LENGTH, facts.positions, facts.sentence_encoder.max_length or MAX_LENGTH)
        return {"data.max_length": limit, "data.max_new_tokens": None}
    if data.max_new_tokens is None:
        raise MVPError("Generation needs a limit on new tokens. Set --data.max_new_tokens to a number, or to auto.")
    new_tokens = min(MAX_NEW_TOKENS, facts.positions // 4) if data.max_new_tokens == AUTO else data.max_new_tokens
    left = facts.positions - max(method.get("lengths") or [method.get("length", 0)])
    if facts.is_decoder:
        left -= new_tokens
    return {
        "data.max_length": min(MAX_SOURCE_LENGTH, max(left, facts.positions // 8)),
        "data.max_new_tokens": new_tokens,
    }


def _folds(request: Request, facts: Facts) -> int | None:
    """Rows that a starting pack has learned cannot be scored, so a run that builds on one has no folds."""
    has_size = facts.divisible_texts >= FOLDS and (facts.training_rows or 0) <= MAX_FOLDED_ROWS
    return FOLDS if has_size and not request.model.packs else None


def _selection_rows(data: DataOptions, facts: Facts) -> int | None:
    if data.train is not None or not facts.training_rows:
        return None
    trained = min(data.train_rows or facts.training_rows, facts.training_rows)
    return max(1, min(trained // 10, MAX_SELECTION_ROWS))


def _fits_head(request: Request, facts: Facts, method: Method) -> bool:
    if request.data.task_class.per_token:
        return False
    if method.reads_depths:
        return True
    if request.model.init_from:
        return not facts.start_has_labels(request.data)
    return request.method.get("pooling", "first") != "first"
