"""A pack: a trained task without its backbone."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from mvp_lightning.atomic import staged
from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.data.examples import Example, examples_of
from mvp_lightning.decoding import Decoding
from mvp_lightning.errors import MVPError, first_line
from mvp_lightning.kinds import Texts
from mvp_lightning.model.catalog import METHODS, build_method, modules_needed
from mvp_lightning.packs.build import build_model
from mvp_lightning.packs.manifest import (
    CARD,
    MANIFEST,
    OWN_BACKBONE,
    Manifest,
    damaged,
    read_manifest,
    require_generation,
    write_manifest,
)
from mvp_lightning.packs.weights import read_weights, write_weights
from mvp_lightning.tasks.familiarity import Familiarity
from mvp_lightning.tasks.generation_model import GenerationModel
from mvp_lightning.tasks.task_model import TaskModel

_FAMILIARITY = [f"familiarity.{name}" for name in Familiarity._fields]


class Pack:
    """A pack that has been read and checked. `attach` puts it on a backbone."""

    dtype = torch.float32
    """The format of its backbone's matrix products."""

    def __init__(self, folder: Path, plugins: Collection[str] = ()) -> None:
        self.folder = folder
        self.manifest = read_manifest(self.folder)
        self.inputs = self.manifest.inputs
        self.state = read_weights(self.folder, self.manifest)
        methods = [self.manifest.method, *(member.method for member in self.manifest.members)]
        try:
            if unnamed := sorted(modules_needed(*methods) - set(plugins)):
                raise MVPError(
                    f"The pack {self.folder} was made with code from the module '{unnamed[0]}'. "
                    f"If you trust that module, pass --plugin {unnamed[0]} (in Python, plugins=['{unnamed[0]}'])."
                )
            self.method, *members = map(build_method, methods)
            if any(method.alters_backbone for method in members):
                raise damaged(self.folder, "it mixes a method that alters the backbone")
        except (KeyError, TypeError, AttributeError) as error:
            raise damaged(self.folder, f"its method cannot be built ({first_line(error)})") from error

    @property
    def is_own_backbone(self) -> bool:
        """Whether the pack holds the whole model, as one of `full` does."""
        return self.method.replaces_backbone

    @property
    def generates(self) -> bool:
        return self.manifest.task_class.generates

    @property
    def alters_backbone(self) -> bool:
        """Whether it changes a backbone that others could share. A pack that holds the whole model does not."""
        return self.method.alters_backbone and not self.is_own_backbone

    def attach(self, backbone: Backbone) -> None:
        manifest, state = self.manifest, self.state
        self.model = build_model(
            backbone,
            self.method,
            manifest.task,
            manifest.labels,
            manifest.label_words,
            manifest.metrics,
            manifest.members,
        ).eval()
        self.model.task.temperature, self.model.task.thresholds = manifest.temperature, manifest.thresholds
        self.model.precisions, self.encoder = manifest.precisions, manifest.encoder(backbone)
        plan = self.method.plan()
        self.shares_text, self.prompt_tokens = plan.shares_text, sum(plan.prompts.lengths) if plan.prompts else 0
        if self.is_own_backbone:  # Its weights came with the backbone.
            backbone.requires_grad_(False)
            state = {name: tensor for name, tensor in state.items() if not name.startswith("backbone.")}
        try:
            if manifest.unfamiliar:
                self.model.familiarity = Familiarity(*(state.pop(name) for name in _FAMILIARITY if name in state))
            self.model.load_trained_state(state)
        except (RuntimeError, KeyError, TypeError) as error:
            raise damaged(self.folder, f"its weights do not fit what {MANIFEST} describes") from error
        del self.state

    @property
    def why_no_evidence(self) -> str | None:
        """What keeps an attached pack from dividing its answer among a text's words, if anything does."""
        manifest, method = self.manifest, self.method
        if not manifest.task_class.pools_windows:
            return f"is for {manifest.task}"
        if len(manifest.fields) > 1:
            return "reads pairs of texts"
        if manifest.members:
            return "mixes several packs"
        is_plain = manifest.method["name"] in METHODS and not method.has_heads and method.reads == "summary"
        if not (is_plain and method.frozen_text and method.plan().has_embedding):
            return "has no single head on the frozen text's mean states"
        return None

    def require_evidence(self) -> None:
        if reason := self.why_no_evidence:
            raise MVPError(
                f"The pack '{self.manifest.name}' cannot explain its answers, since it {reason}. Leave out explain: it "
                "is for classifiers and regression on single texts, as `--config custom` trains them."
            )

    def examples(self, rows: Sequence[Texts]) -> list[Example]:
        """Tokenise rows as the pack's training did."""
        return examples_of(self.encoder, rows)


def require_decoding(packs: Sequence[Pack], asked: Decoding) -> None:
    """Refuse options for decoding that none of the packs takes, or that one of them has no room for."""
    if packs:
        require_generation((pack.manifest for pack in packs), asked)
    for pack in packs:
        if isinstance(pack.model, GenerationModel) and asked.max_new_tokens:
            pack.model.require_room(pack.manifest.max_length, asked.max_new_tokens)


def write_pack(folder: Path, manifest: Manifest, model: TaskModel, results: Mapping[str, Any]) -> None:
    from mvp_lightning.packs.card import model_card  # Prediction needs none of its libraries.

    with staged(folder) as draft:
        draft.mkdir()
        state = model.trained_state()
        if model.method.replaces_backbone:
            state = model.state_dict()
            model.backbone.save_files(draft / OWN_BACKBONE)
        parts = zip(_FAMILIARITY, model.familiarity or (), strict=False)
        digest = write_weights(draft, state | {name: part for name, part in parts if part is not None})
        fitted = {"thresholds": model.task.thresholds, "precisions": model.precisions}
        manifest = manifest.model_copy(
            update=fitted | {"unfamiliar": bool(model.familiarity), "weights_digest": digest}
        )
        write_manifest(draft, manifest)
        (draft / CARD).write_text(model_card(manifest, model.trainable_weights, results), encoding="utf-8")
