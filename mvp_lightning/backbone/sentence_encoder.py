"""What a sentence encoder's own files, in the layout of sentence-transformers, say about how to run it."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from tokenizers import normalizers

from mvp_lightning.errors import MVPError, first_line

log = logging.getLogger(__name__)
MODULE_FILE = "sentence_bert_config.json"
FILES = ("1_Pooling/config.json", MODULE_FILE, "config_sentence_transformers.json")
SentencePooling = Literal["mean", "cls", "last"]
_POOLINGS: dict[str, SentencePooling] = {
    **dict.fromkeys(("mean", "mean_tokens"), "mean"),
    **dict.fromkeys(("cls", "cls_token"), "cls"),
    "lasttoken": "last",
}
"""The poolings, by their names before and after sentence-transformers joined its `pooling_mode_*` switches."""


class SentenceEncoder(NamedTuple):
    """How a sentence encoder is meant to be run. The defaults are those of a model that has no such files."""

    pooling: SentencePooling | None = None
    max_length: int | None = None
    text_prefix: str = ""


def read_sentence_encoder(name: str, files: Mapping[str, Path], tokenizer_limit: int) -> SentenceEncoder:
    """Reads those of `FILES` that the model has. Later layouts leave the length limit to the tokenizer."""
    try:
        contents: list[Any] = [json.loads(files[file].read_bytes()) if file in files else {} for file in FILES]
        pooling, module, model = contents
        default = model.get("default_prompt_name")
        prefix = str(model["prompts"][default] or "") if default else ""
        limit = int(module.get("max_seq_length") or tokenizer_limit) if pooling or module else None
        settings = SentenceEncoder(_pooling(name, pooling) if pooling else None, limit, prefix)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise _damaged(name, " or ".join(files), error) from error
    if prefix and settings.pooling == "mean" and not pooling.get("include_prompt", True):
        log.warning("'%s' leaves its text prefix out of the mean over the tokens. Here the mean includes it.", name)
    return settings


def asks_for_lower_case(name: str, module_file: Path) -> bool:
    """Whether a sentence encoder was trained on texts that were put in lower case before its tokenizer saw them."""
    try:
        return bool(json.loads(module_file.read_bytes()).get("do_lower_case"))
    except (ValueError, AttributeError) as error:
        raise _damaged(name, MODULE_FILE, error) from error


def use_lower_case(tokenizer: Any) -> None:
    """Makes the tokenizer itself lower the case, so that offsets and exports follow."""
    backend = tokenizer.backend_tokenizer
    own = [] if backend.normalizer is None else [backend.normalizer]
    backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *own])


def _damaged(name: str, files: str, error: Exception) -> MVPError:
    return MVPError(
        f"The sentence encoder '{name}' has damaged settings in {files} "
        f"({type(error).__name__}: {first_line(error)}). Copy the model again."
    )


def _pooling(name: str, config: Mapping[str, Any]) -> SentencePooling:
    switches = [key.removeprefix("pooling_mode_") for key in config if key.startswith("pooling_mode_") and config[key]]
    modes = config.get("pooling_mode") or switches or "mean"
    if (mode := modes if isinstance(modes, str) else " and ".join(modes)) not in _POOLINGS:
        log.warning("'%s' pools by %s, which is not supported. Where the pooling is auto, it is the mean.", name, mode)
    return _POOLINGS.get(mode, "mean")
