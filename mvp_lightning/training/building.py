"""Makes a module's model: from a request and its rows, or from a checkpoint.

The steps are in the order that finds bad input soonest: settings, the backbone's config, the rows, and then weights.
"""

import logging
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from mvp_lightning.atomic import require_writable
from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.config.checks import check_backbone, check_request, check_spec
from mvp_lightning.config.resolve import Facts, resolve
from mvp_lightning.config.spec import Request, RunSpec
from mvp_lightning.configs import AUTO
from mvp_lightning.data.encoders import encoder_of, own_chat_template, plain_chat_template
from mvp_lightning.data.options import DataSpec
from mvp_lightning.data.sources import sample_order
from mvp_lightning.data.splits import Splits, divisible_texts, whole_splits
from mvp_lightning.data.template import Encoder
from mvp_lightning.data.tokenised import Rows
from mvp_lightning.errors import MVPError
from mvp_lightning.formats.fingerprints import same_backbone
from mvp_lightning.model.catalog import build_method, modules_needed
from mvp_lightning.model.method import Method
from mvp_lightning.packs.backbones import BackboneCache, BackboneSource
from mvp_lightning.packs.build import build_model
from mvp_lightning.packs.manifest import BackboneId, Manifest, Member, read_manifest
from mvp_lightning.packs.pack import write_pack
from mvp_lightning.packs.weights import read_weights
from mvp_lightning.tasks.generation_model import GenerationModel
from mvp_lightning.tasks.task_model import TaskModel
from mvp_lightning.training.seeding import seeded
from mvp_lightning.training.transfer import Transfer

log = logging.getLogger(__name__)
HEAD_INIT_ROWS = 2000
"""Rows sampled to initialise the head's bias or scale."""
Tokenise = Callable[[DataSpec, Splits, Encoder], Rows]
"""Divides and tokenises a run's rows, and returns those to train on."""


@dataclass
class BuiltModel:
    """A model with all that its checkpoints and its pack must record."""

    spec: RunSpec
    model: TaskModel
    encoder: Encoder
    backbone_id: BackboneId
    facts: Facts
    members: list[Member]
    carried: list[list[bool]] = field(default_factory=lambda: [[]])
    """For the model and for each source, which of its head's rows came from a pack."""

    def checkpoint_metadata(self) -> dict[str, Any]:
        """Return what `restore_model` needs besides the settings."""
        members = [member.model_dump() for member in self.members]
        return {"members": members, "carried": self.carried, **self.backbone_id.model_dump(exclude={"name"})}

    def require_backbone(self, fingerprint: str) -> None:
        if not same_backbone(fingerprint, self.backbone_id.fingerprint):
            raise MVPError(
                "The checkpoint was trained on other backbone weights, tokenizer or config than those in "
                f"'{self.backbone_id.name}'. Pass the original, as a name or as a loaded model."
            )

    def save_pack(self, folder: Path, name: str | None, results: Mapping[str, Any], num_beams: int | None) -> None:
        folder = require_writable(folder, "Give the pack a new folder.")
        if not all(tensor.isfinite().all() for tensor in self.model.trained_state().values()):
            raise MVPError("The weights are no longer finite, so no pack was written. Lower the learning rate.")
        build_method(self.spec.method)  # Refuses a class that no program could load.
        data, task = self.spec.data, self.model.task
        manifest = Manifest(
            name=name or self.spec.name,
            task=task.kind,
            method=self.spec.method,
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
            chat_template=data.chat_template,
            max_new_tokens=data.max_new_tokens,
            num_beams=num_beams,
        )
        write_pack(folder, manifest, self.model, results)


def new_model(
    request: Request,
    draft: Method,
    tokenise: Tokenise,
    seed: int,
    backbones: BackboneCache | None,
    loaded: BackboneSource | None = None,
    can_fold: bool = False,
) -> BuiltModel:
    """Gather the facts, decide the settings, tokenise the rows, and make the starting weights.

    Args:
        request: What the module and the data module were given.
        draft: The request's method, not attached. It is the one that is trained, unless an option was `auto`.
        tokenise: The data module's method of that name.
        seed: It decides the starting weights.
        backbones: Where a backbone is shared with other modules.
        loaded: A model that the user has loaded, which stands in for the backbone that the request names.
        can_fold: Whether the caller is able to train further models, for folds or a refit.
    """
    check_request(request, draft)
    transfer, source = Transfer(request, draft), _source(request, draft, loaded)
    sentence_encoder, whole = source.sentence_encoder(), whole_splits(request.data)
    backbone, backbone_id = source.load(None if draft.alters_backbone else backbones, request.data.task_class.generates)
    is_decoder = request.data.task_class.generates and backbone.family.causal
    reads_chat = is_decoder and request.data.chat_template == AUTO
    facts = Facts(
        has_head=backbone.has_head,
        positions=backbone.family.positions,
        sentence_encoder=sentence_encoder,
        is_decoder=is_decoder,
        own_chat_template=own_chat_template(backbone.tokenizer) if reads_chat else None,
        plain_chat_template=plain_chat_template(backbone.tokenizer) if is_decoder else None,
        training_rows=whole.train.size,
        divisible_texts=divisible_texts(whole, request.data) if can_fold else 0,
        start_has_labels=transfer.has_whole_head,
    )
    spec = resolve(request, facts, draft)
    method = _decided_method(request, spec, draft)
    check_spec(spec, method)
    transfer.check(spec, backbone_id)
    head = _earlier_head(source, spec.data) if spec.model.start_from_head else None

    data = spec.data
    train = tokenise(data, whole, encoder_of(backbone, data))
    if data.words and not backbone.has_head:
        log.info("The backbone has no language-model head, so label words start from its encoding of them.")
    trained = [data.labels[at] for at in np.unique(train.labels)] if data.task_class.single_label else data.labels
    transfer.give_notices(data, trained)
    targets = [row.target for row in train.take(sample_order(len(train), 0)[:HEAD_INIT_ROWS])]
    with seeded(seed):
        built = _build(spec, method, backbone, backbone_id, facts, transfer.members(spec))
        built.model.initialise(targets)
    built.carried = transfer.carry_over(built.model)
    if head:
        built.model.task.load_state_dict(head)
    return built


def restore_model(
    request: Request,
    draft: Method,
    metadata: Mapping[str, Any],
    backbones: BackboneCache | None,
    loaded: BackboneSource | None = None,
) -> BuiltModel:
    """Make the model that a checkpoint describes, without its trained weights."""
    members = [Member(**member) for member in metadata["members"]]
    if unknown := modules_needed(*(member.method for member in members[1:])) - sys.modules.keys():
        raise MVPError(f"A source needs the module '{min(unknown)}'. If you trust it, import it (--plugin).")
    source = _source(request, draft, loaded, metadata["revision"], metadata["fingerprint"])
    backbone, backbone_id = source.load(None if draft.alters_backbone else backbones, request.data.task_class.generates)
    facts = Facts(has_head=backbone.has_head, positions=backbone.family.positions)
    spec = resolve(request, facts, draft)
    built = _build(spec, _decided_method(request, spec, draft), backbone, backbone_id, facts, members)
    built.require_backbone(metadata["fingerprint"])
    return built


def _decided_method(request: Request, spec: RunSpec, draft: Method) -> Method:
    return draft if spec.method == request.method else build_method(spec.method)


def _source(
    request: Request,
    method: Method,
    loaded: BackboneSource | None,
    revision: str | None = None,
    fingerprint: str | None = None,
) -> BackboneSource:
    if request.model.on_standard_run:
        raise MVPError("on_standard_run is for `mvp fit`. Here, name the run as the backbone, with start_from_head.")
    source = loaded or BackboneSource(request.model.backbone, revision, fingerprint)
    check_backbone(request.data, method, source.family)
    if request.model.start_from_head and not source.pack:
        raise MVPError("--model.start_from_head needs the directory of a `full` run as --model.backbone.")
    return source


def _build(
    spec: RunSpec, method: Method, backbone: Backbone, backbone_id: BackboneId, facts: Facts, members: list[Member]
) -> BuiltModel:
    data = spec.data
    model = build_model(backbone, method, data.task, data.labels, data.words, data.metrics, members, spec.model.dropout)
    model.to(backbone.device)  # A model that the user has loaded may be on a GPU already.
    encoder = encoder_of(backbone, data)
    if isinstance(model, GenerationModel):
        model.require_room(encoder.max_length, data.max_new_tokens or 0)
    return BuiltModel(spec, model.train(), encoder, backbone_id, facts, members)


def _earlier_head(source: BackboneSource, data: DataSpec) -> dict[str, Tensor]:
    """Return the weights of the head of the `full` run that serves as the backbone."""
    assert source.pack
    earlier = read_manifest(source.pack)
    if (earlier.task, earlier.labels, bool(earlier.label_words)) != (data.task, data.labels, bool(data.words)):
        raise MVPError(
            f"The head of {source.pack} has the labels {earlier.labels} and the label words {earlier.label_words}; "
            f"this run has {data.labels} and {data.words}."
        )
    weights = read_weights(source.pack, earlier)
    return {name.removeprefix("task."): tensor for name, tensor in weights.items() if name.startswith("task.")}
