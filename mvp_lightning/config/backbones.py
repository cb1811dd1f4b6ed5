"""The backbone of a run that names none: that of the pack it builds on, or one that knows its texts' language."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple, Self

from mvp_lightning.config.options import ModelOptions, Settings
from mvp_lightning.config.spec import Request
from mvp_lightning.configs import AUTO
from mvp_lightning.data import own_file
from mvp_lightning.data.options import DataOptions
from mvp_lightning.errors import MVPError
from mvp_lightning.files.languages import other_languages
from mvp_lightning.packs.places import find_packs, from_argument

ENGLISH = "sentence-transformers/all-mpnet-base-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-mpnet-base-v2"
MIN_OTHER_SHARE = 0.2
"""The share of the texts in other languages from which the multilingual backbone is chosen."""


class Base(NamedTuple):
    """What a run takes from the pack that it starts from, or else from its first source."""

    method: Settings
    backbone: str
    text_prefix: str

    @classmethod
    def of_request(cls, request: Request) -> Self:
        return cls(request.method, request.model.backbone, request.data.text_prefix or "")


class Choice(NamedTuple):
    settings: Settings
    reason: str = ""


def read_base(model: ModelOptions) -> Base | None:
    if not model.packs:
        return None
    place = model.init_from or from_argument(model.packs[0])
    folder, manifest = next(iter(find_packs([place]).values()))
    return Base(manifest.method, manifest.backbone.place(folder), manifest.text_prefix)


def is_open(values: Mapping[str, Any]) -> bool:
    """Whether stacked settings leave the backbone to be chosen."""
    return values.get("model.backbone", AUTO) == AUTO


def choose_backbone(values: Mapping[str, Any], data: DataOptions, base: Base | None) -> Choice:
    """Return the settings to put over the stacked `values`, for a run whose rows are described."""
    if not is_open(values):
        return Choice({})
    if base and base.backbone:
        settings = {"model.backbone": base.backbone}
        if data.text_prefix == AUTO and base.text_prefix not in ("", AUTO):
            settings["data.text_prefix"] = base.text_prefix
        return Choice(settings, "that of the pack which the run builds on")
    if "model.backbone" not in values:
        return Choice({})
    texts = [] if data.train in (None, own_file.LABEL_NAMES) else _sampled_texts(data)
    others = other_languages(texts)
    if not texts or others.total() < MIN_OTHER_SHARE * len(texts):
        return Choice({"model.backbone": ENGLISH})
    [(commonest, _)] = others.most_common(1)
    share = others.total() / len(texts)
    reason = f"multilingual, since {share:.0%} of the texts are not in English: the commonest language is '{commonest}'"
    return Choice({"model.backbone": MULTILINGUAL}, reason)


def _sampled_texts(data: DataOptions) -> list[str]:
    """Return each text of a sample of the rows. A pair gives two, since their languages may differ."""
    table, inputs, texts = own_file.training_table(data), data.inputs, list[str]()
    for cells in table.sample:
        with suppress(MVPError):
            row = inputs.texts(dict.fromkeys(inputs.columns) | cells, table.packed)
            texts += row if inputs.task.list_slot is None else [" ".join(row)]
    return [text for text in texts if text.strip()]
