"""How a module gets its backbone, head and weights: from a data module's rows, or from a checkpoint."""

import json
import logging
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from mvp_lightning.atomic import require_writable
from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.config.auto import Loaded, resolve, resolve_loaded
from mvp_lightning.config.checks import check, check_backbone
from mvp_lightning.config.options import AUTO, DataOptions, Settings, is_open
from mvp_lightning.data.encoders import encoder_of, own_chat_template, plain_chat_template
from mvp_lightning.data.own_file import savable
from mvp_lightning.data.sources import sample_order
from mvp_lightning.data.splits import whole_splits
from mvp_lightning.data.template import Encoder
from mvp_lightning.errors import MVPError
from mvp_lightning.formats.fingerprints import same_backbone
from mvp_lightning.model.catalog import build_method, describe, modules_needed
from mvp_lightning.model.method import Method
from mvp_lightning.packs.backbones import BackboneCache, BackboneSource
from mvp_lightning.packs.build import build_model
from mvp_lightning.packs.manifest import Manifest, Member, read_manifest
from mvp_lightning.packs.pack import write_pack
from mvp_lightning.packs.weights import read_weights
from mvp_lightning.tasks.generation_model import GenerationModel
from mvp_lightning.tasks.task_model import TaskModel
from mvp_lightning.training.transfer import Transfer

if TYPE_CHECKING:
    from mvp_lightning.training.datamodule import MVPDataModule
    from mvp_lightning.training.module import MVPModule

log = logging.getLogger(__name__)
TARGETS_SEEN = 2000
"""By a head that starts from their frequencies or their scale."""
_FIXED = (
    *("task", "labels", "template", "text_prefix", "label_words", "max_length", "windows", "metrics"),
    *DataOptions.of_generation,
)
"""The data settings that a model keeps, whatever rows it is given later."""


class Assembly:
    """Works in the order that finds bad input soonest: settings, the backbone's config, the rows, and then weights."""

    model: TaskModel
    encoder: Encoder

    def __init__(self, method: Method) -> None:
        self.method = method
        self.settings: Settings = {}
        """Those that the model was made with, once it is made."""
        self.members: list[Member] = []
        self.kept: BackboneCache | None = None
        """Where a backbone is shared with other modules."""
        self.carried: list[list[bool]] = [[]]
        """For the model and for each source, which of its head's rows came from a pack."""

    def prepare(
        self, model_settings: Settings, optimising: Settings, data: "MVPDataModule", module: "MVPModule"
    ) -> None:
        """`optimising` has the optimiser and the scheduler, on which an `auto` may depend."""
        asked = self._as_trained(data.settings) if self.settings else data.settings
        limits = {key: getattr(data.trainer, key) for key in ("max_epochs", "max_steps")} if data.trainer else {}
        around = optimising | {"trainer": limits}
        resolved, *others = resolve({"model": model_settings, "data": asked, **around}, self.method)
        settings = {key: value for key, value in resolved.items() if key not in around}
        if others:
            raise MVPError("A module learns one label column. Make one for each, or use mvp_lightning.fit.")
        check(settings, None if AUTO in model_settings["method"].values() else self.method)
        if self.settings:
            self._read_other_rows(settings, data, module)
        else:
            self._make(settings, data, module)

    def _make(self, settings: Settings, data: "MVPDataModule", module: "MVPModule") -> None:
        transfer, source = Transfer(settings, self.method), self._source(settings)
        head = _earlier_head(source, settings) if settings["model"]["start_from_head"] else None
        own, whole = source.sentence_encoder(), whole_splits(DataOptions(**settings["data"]))
        backbone = self._loaded(source, settings)
        loaded = Loaded(backbone.has_head, backbone.family.positions, whole.train.size, own, transfer.has_whole_head)
        settings = resolve_loaded(
            settings, loaded._replace(lengths=transfer.lengths, **self._decoder(backbone, settings))
        )
        transfer.check(settings, self.backbone_id)
        options = DataOptions(**settings["data"])
        data.load(module, options, whole, encoder_of(backbone, options))
        if options.words and not backbone.has_head:
            log.info("The backbone has no language-model head, so label words start from its encoding of them.")
        rows, labels = data.train.take(sample_order(len(data.train), 0)[:TARGETS_SEEN]), options.label_names
        trained = [labels[at] for at in np.unique(data.train.labels)] if options.task_class.single_label else labels
        transfer.give_notices(options, trained)
        self.members = transfer.members(settings)
        with seeded(module.seed):
            self._build(backbone, settings).initialise([row.target for row in rows])
        self.carried = transfer.carry_over(self.model)
        if head:
            self.model.task.load_state_dict(head)

    def _read_other_rows(self, settings: Settings, data: "MVPDataModule", module: "MVPModule") -> None:
        backbone, whole = self.model.backbone, whole_splits(DataOptions(**settings["data"]))
        settings = resolve_loaded(settings, Loaded(backbone.has_head, backbone.family.positions, whole.train.size))
        options = DataOptions(**settings["data"])
        if len(options.inputs.fields) != len(self.encoder.inputs.fields):
            raise MVPError(f"The module reads {len(self.encoder.inputs.fields)} text(s) a row, unlike these rows.")
        data.load(module, options, whole, self.encoder)

    def about(self) -> dict[str, Any]:
        """What `restore` needs besides the settings."""
        members = [member.model_dump() for member in self.members]
        return {"members": members, "carried": self.carried, **self.backbone_id.model_dump(exclude={"name"})}

    def restore(self, model_settings: Settings, about: Mapping[str, Any]) -> None:
        """Make the model that a checkpoint describes, or check that the one already made is that model."""
        saved = {"model": model_settings, "data": about["settings"]["data"]}
        for option, absent in (("read_only", False), ("pooling", None)):
            if model_settings["method"].get(option) == AUTO:  # The method was given anew.
                saved["model"]["method"][option] = about["settings"]["model"]["method"].get(option, absent)
        backbone = (
            self.model.backbone
            if self.settings
            else self._loaded(self._source(saved, about["revision"], about["fingerprint"]), saved)
        )
        if not same_backbone(about["fingerprint"], self.backbone_id.fingerprint):
            raise MVPError(
                f"The checkpoint was trained on other backbone weights, tokenizer or config than those in "
                f"'{self.backbone_id.name}'."
            )
        settings = resolve_loaded(saved, Loaded(backbone.has_head, backbone.family.positions))
        if self.settings:
            self._as_trained({key: settings["data"].get(key) for key in _FIXED}, fills=False)
        else:
            self.members = [Member(**member) for member in about.get("members", ())]
            if unknown := modules_needed(*(member.method for member in self.members[1:])) - sys.modules.keys():
                raise MVPError(f"A source needs the module '{min(unknown)}'. If you trust it, import it (--plugin).")
            self._build(backbone, settings)
        self.carried = about.get("carried", [[]])

    def save_pack(self, folder: Path, name: str | None, results: Mapping[str, Any], num_beams: int | None) -> None:
        if not self.settings:
            raise MVPError("This module has no weights yet. Fit it, or load it from a checkpoint.")
        folder = require_writable(folder, "Give the pack a new folder.")
        if not all(tensor.isfinite().all() for tensor in self.model.trained_state().values()):
            raise MVPError("The weights are no longer finite, so no pack was written. Lower the learning rate.")
        build_method(self.settings["model"]["method"])  # Refuses a class that no program could load.
        data, task = DataOptions(**self.settings["data"]), self.model.task
        manifest = Manifest(
            name=name or data.dialect or str(data.name),
            task=task.kind,
            method=self.settings["model"]["method"],
            fields=data.inputs.fields,
            label_field=data.label_columns[0],
            template=data.template,
            text_prefix=self.encoder.prefix,
            max_length=self.encoder.max_length,
            labels=task.labels,
            label_words=task.label_words,
            metrics=task.metric_names,
            temperature=task.temperature,
            backbone=self.backbone_id,
            members=self.members,
            windows=data.windows,
            chat_template=self.settings["data"].get("chat_template"),
            max_new_tokens=self.settings["data"].get("max_new_tokens"),
            num_beams=num_beams,
        )
        write_pack(folder, manifest, self.model, results)

    def _source(
        self, settings: Settings, revision: str | None = None, fingerprint: str | None = None
    ) -> BackboneSource:
        if settings["model"]["on_standard_run"]:
            raise MVPError(
                "on_standard_run is for `mvp fit`. Here, name the run as the backbone, with start_from_head."
            )
        source = BackboneSource(settings["model"]["backbone"], revision, fingerprint)
        check_backbone(DataOptions(**settings["data"]), self.method, source.family)
        return source

    def _loaded(self, source: BackboneSource, settings: Settings) -> Backbone:
        generates = DataOptions(**settings["data"]).task_class.generates
        backbone, self.backbone_id = source.load(None if self.method.alters_backbone else self.kept, generates)
        return backbone

    def _decoder(self, backbone: Backbone, settings: Settings) -> dict[str, Any]:
        """What `Loaded` says of one that generates."""
        data = DataOptions(**settings["data"])
        if not (data.task_class.generates and backbone.family.causal):
            return {}
        is_bare = data.template is None or (
            data.template == AUTO and not (data.auto_template or data.auto_decoder_template)
        )
        plain = plain_chat_template(backbone.tokenizer) if is_bare and self.method.trains else None
        own = own_chat_template(backbone.tokenizer) if data.chat_template == AUTO else None
        return {"causal": True, "chat_template": own or plain}

    def _build(self, backbone: Backbone, settings: Settings) -> TaskModel:
        data, description = DataOptions(**settings["data"]), settings["model"]["method"]
        if description != describe(self.method):
            self.method = build_method(description)
        metrics, dropout = settings["data"]["metrics"], settings["model"]["dropout"]
        self.model = build_model(
            backbone, self.method, data.task_class.kind, data.label_names, data.words, metrics, self.members, dropout
        ).train()
        self.encoder = encoder_of(backbone, data)
        if isinstance(self.model, GenerationModel):
            self.model.require_room(self.encoder.max_length, settings["data"]["max_new_tokens"])
        self.settings = {AUTO: {}} | settings | {"data": savable(settings["data"])}
        return self.model

    def _as_trained(self, data: Settings, fills: bool = True) -> Settings:
        """Other rows for a model that is made. What they leave open is the model's, and the rest must agree."""
        trained = {key: self.settings["data"].get(key) for key in _FIXED}
        for key, value in trained.items():
            if data[key] != value and not (fills and (is_open(data[key]) or data[key] == [])):
                raise MVPError(f"The module was made with {key}={json.dumps(value)}, not {json.dumps(data[key])}.")
        return data | trained


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Leaves the program's own random numbers as they were."""
    gpus = [device] if device and device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        yield


def seed_from_environment() -> int:
    """That of `lightning.seed_everything`, or else a draw from torch's generator."""
    return int(os.environ.get("PL_GLOBAL_SEED") or torch.randint(2**31, ()))


def _earlier_head(source: BackboneSource, settings: Settings) -> dict[str, torch.Tensor]:
    if not source.pack:
        raise MVPError("--model.start_from_head needs the directory of a `full` run as --model.backbone.")
    earlier, data = read_manifest(source.pack), DataOptions(**resolve_loaded(settings, Loaded())["data"])
    if (earlier.task, earlier.labels, bool(earlier.label_words)) != (data.task, data.labels, bool(data.words)):
        raise MVPError(
            f"The head of {source.pack} has the labels {earlier.labels} and the label words {earlier.label_words}; "
            f"this run has {data.labels} and {data.words}."
        )
    weights = read_weights(source.pack, earlier)
    return {name.removeprefix("task."): tensor for name, tensor in weights.items() if name.startswith("task.")}
