"""The packs that a run starts from and mixes in: whether they suit the run, and how their weights get there."""

import json
import logging
import sys
from collections.abc import Collection

from mvp_lightning import configs
from mvp_lightning.config.spec import Request
from mvp_lightning.configs import AUTO
from mvp_lightning.data.options import DataOptions
from mvp_lightning.data.template import MASK
from mvp_lightning.errors import MVPError
from mvp_lightning.files.cells import folded
from mvp_lightning.files.table import listed
from mvp_lightning.formats.fingerprints import same_backbone
from mvp_lightning.model.catalog import describe
from mvp_lightning.model.method import Method
from mvp_lightning.packs.manifest import BackboneId, Member
from mvp_lightning.packs.mixture import Mixture
from mvp_lightning.packs.parts import OWN, Part, named_apart, read_parts, require_few
from mvp_lightning.packs.places import from_argument
from mvp_lightning.tasks.task_model import TaskModel

log = logging.getLogger(__name__)


class Transfer:
    """The constructor reads the packs, and refuses what it can before the backbone is loaded.

    Like a checkpoint, a pack causes no import: the modules that it names must have been imported.
    """

    def __init__(self, request: Request, method: Method) -> None:
        init_from, sources = request.model.init_from, request.model.sources or ()
        self.method, imported = method, list(sys.modules)
        self.start = read_parts(init_from, imported) if init_from else []
        """The members of the pack that the run starts from."""
        added = [part for place in sources for part in read_parts(from_argument(place), imported)]
        self.sources = [*self.start[1:], *added]
        require_few(len(self.sources) + 1)
        self.check(request)

    def check(self, request: Request, backbone: BackboneId | None = None) -> None:
        """Refuse packs that do not suit the run. What is still `auto` passes."""
        data = request.data
        for part in (*self.start[:1], *self.sources):
            if part.manifest.task_class.generates != data.task_class.generates:
                raise MVPError(
                    f"The pack {part.folder} is for {part.manifest.task}, and this run for {data.task_class.kind}. "
                    "Generation shares no weights with the other task kinds."
                )
            if backbone:
                _require_backbone(part, backbone)
            if part in self.sources:
                _require_mixable(part, self.method, request)
            else:
                _require_same_method(part, self.method, request)
            _require_mask(part, data.template)

    def has_whole_head(self, data: DataOptions) -> bool:
        """Whether the starting pack has a row for each of the head's outputs."""
        is_same_kind = bool(self.start) and self.start[0].has_head_for(data.task_class.kind, data.words)
        return is_same_kind and all(None not in part.rows_of(data.label_names) for part in self.start)

    def members(self, request: Request) -> list[Member]:
        """Return the members of the run's model. One with no sources is no mixture, and has none."""
        data = request.data
        sources = [part.as_member(data.task_class, data.label_names, data.words) for part in self.sources]
        own = Member(name=OWN, method=request.method, label_words=data.words)
        return named_apart([own, *sources]) if sources else []

    def carry_over(self, model: TaskModel) -> list[list[bool]]:
        """Returns, for each member, which of its head's rows came from a pack."""
        if isinstance(model, Mixture):
            for at, part in enumerate(self.start):
                part.carry_gate(model, at)
        sources = [part.carry_over(member) for part, member in zip(self.sources, model.members[1:], strict=True)]
        return [self.start[0].carry_over(model) if self.start else [], *sources]

    def give_notices(self, data: DataOptions, trained: Collection[str]) -> None:
        """`trained` are the labels that the training rows have."""
        if not self.start:
            return
        part = self.start[0]
        ours, theirs = set(map(folded, trained)), set(map(folded, part.manifest.labels))
        if not part.has_head_for(data.task_class.kind, data.words):
            log.warning(
                "The head starts afresh: that of %s is for %s %s label words.",
                *(part.folder, part.manifest.task, "with" if part.manifest.label_words else "without"),
            )
        elif new := [name for name in trained if folded(name) not in theirs]:
            log.info("These labels are new to the head of %s: %s.", part.folder, listed(new))
        if lacking := [name for name in part.manifest.labels if folded(name) not in ours]:
            log.warning(
                "The training rows lack these labels of %s, so the new pack will not give them: %s. "
                "To keep a label, include rows of it.",
                *(part.folder, listed(lacking, len(lacking))),
            )


def _require_backbone(part: Part, backbone: BackboneId) -> None:
    own = part.manifest.backbone
    if not same_backbone(own.fingerprint, backbone.fingerprint):
        raise MVPError(
            f"The pack {part.folder} was trained on '{own.name}', whose weights, tokenizer or config differ from "
            f"'{backbone.name}'. Leave out --model.backbone and custom_e5, or name the pack's backbone."
        )


def _require_same_method(part: Part, method: Method, request: Request) -> None:
    """Require the pack's method and options. A subclass will do, such as one with a further loss term."""
    theirs, ours = configs.flatten(describe(part.method)), configs.flatten(request.method)
    if not isinstance(method, type(part.method)):
        raise MVPError(
            f"The pack {part.folder} is of the method '{theirs['name']}', and this run of '{ours['name']}'. "
            f"To start from it, use the config that it was trained with, or train it again as '{ours['name']}'."
        )
    for option, value in theirs.items():
        given = ours.get(option)
        if given not in (value, AUTO) and option not in ("name", *method.free_options):
            raise MVPError(
                f"The pack {part.folder} was trained with --model.method.{option} {json.dumps(value)}, and this run "
                f"has {json.dumps(given)}. To start from it, give this run the pack's value."
            )


def _require_mixable(part: Part, method: Method, request: Request) -> None:
    part.require_shareable()
    own, task = request.method, request.data.task_class
    if method.alters_backbone or not method.trains:
        raise MVPError(
            f"The method '{own['name']}' {'alters the backbone' if method.trains else 'trains no gate'}, so it cannot "
            "have sources. Use method/fast, method/steered or method/mvp."
        )
    if task.per_token and part.method.read_only and not part.manifest.task_class.per_token:
        raise MVPError(
            f"The prompts of {part.folder} are read-only, so they cannot change the output for each token that a "
            f"{task.kind} task has. Leave that source out."
        )
    if own.get("exits") and method.max_disagreement and not part.method.frozen_text:
        raise MVPError(
            f"A staged run needs sources with read-only prompts, unlike {part.folder}. "
            "Leave that source out, or use method/fast."
        )


def _require_mask(part: Part, template: str | None) -> None:
    theirs = part.manifest.template or ""
    if MASK in theirs and template != AUTO and MASK not in (template or ""):
        raise MVPError(
            f"The pack {part.folder} was trained to answer at the {MASK} of {theirs!r}, and these rows have none. "
            f"Give --data.template a {MASK}."
        )
