"""One pack from several that were trained apart for one task. Each stays as it is, as a member of a mixture."""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean, mean
from typing import Any

import torch

from mvp_lightning.atomic import require_writable
from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.data.examples import examples_of
from mvp_lightning.data.holdout import text_hash
from mvp_lightning.data.template import parse_template
from mvp_lightning.errors import MVPError
from mvp_lightning.files.cells import folded
from mvp_lightning.files.labels import LabelIndex, numbered
from mvp_lightning.files.table import listed
from mvp_lightning.formats.fingerprints import same_backbone
from mvp_lightning.kinds import Texts
from mvp_lightning.model.catalog import import_plugins
from mvp_lightning.packs.backbones import backbone_of
from mvp_lightning.packs.build import build_model
from mvp_lightning.packs.gate_fit import fit_gate, sample
from mvp_lightning.packs.learned import learned_by
from mvp_lightning.packs.manifest import Manifest, Member
from mvp_lightning.packs.mixture import Mixture
from mvp_lightning.packs.pack import write_pack
from mvp_lightning.packs.parts import Part, named_apart, read_parts, require_few
from mvp_lightning.packs.places import Place
from mvp_lightning.packs.predictor import Predictor, labelled_rows
from mvp_lightning.tasks.multi_label import THRESHOLD
from mvp_lightning.tasks.task import NEVER

log = logging.getLogger(__name__)


def merge(
    *packs: Place,
    out: str | Path,
    inputs: Iterable[Any] | None = None,
    labels: Iterable[Any] | None = None,
    name: str | None = None,
    backbone: str | Path | None = None,
    plugins: Collection[str] = (),
) -> Predictor:
    """Merge packs as `mvp merge` does, and return the result.

    Args:
        packs: Two or more, each as `Predictor.load` takes it.
        out: A new folder for the pack.
        inputs: A few rows to fit the gate on, as `Predictor.evaluate` takes them. Default: none.
        labels: Their labels.
        name: The new pack's name. Default: the first pack's.
        backbone: Where the backbone is now, if it has moved.
        plugins: Modules with your own methods, gates or model families.
    """
    if (inputs is None) != (labels is None):
        raise MVPError("To fit the gate, pass both `inputs` and `labels`.")
    merger = Merger(packs, Path(out), name, [plugins] if isinstance(plugins, str) else plugins)
    merger.write(None if inputs is None or labels is None else labelled_rows(inputs, labels), backbone)
    return Predictor.load(merger.out, plugins=plugins)


class Merger:
    """The constructor reads the packs and refuses those that do not combine. Only `write` loads the backbone."""

    def __init__(self, places: Iterable[Place], out: Path, name: str | None, plugins: Collection[str]) -> None:
        out = require_writable(out, "Give the merged pack a new folder.")
        each: list[Place] = []
        for place in places:
            each += [dict([named]) for named in place.items()] if isinstance(place, Mapping) else [place]
        if len(each) < 2:
            raise MVPError("Name at least two packs to merge.")
        self.out, self.plugins = out, plugins
        self.parts = [part for place in each for part in read_parts(place, plugins)]
        require_few(len(self.parts))
        for part in self.parts:
            _require_alike(self.parts[0], part)
        self.manifest = _merged_manifest(self.parts, name)

    def write(self, rows: Iterable[tuple[Any, Any]] | None = None, moved_to: str | Path | None = None) -> None:
        """`rows` are inputs with their labels."""
        manifest, index = self.manifest, LabelIndex(self.manifest.labels)
        read = ((manifest.inputs.texts(row), label) for row, label in rows or ())
        usable = [numbered(manifest.task, x, y, index) for x, y in read if manifest.task_class.has_text(x)]
        chosen = sample(self._unlearned(usable))
        if rows is not None and not chosen:
            raise MVPError("There are no rows to fit the gate on. Give some, or none.")
        self._give_notices()
        import_plugins(self.plugins)
        backbone, found = backbone_of(self.parts[0].folder, manifest, moved_to).load()
        if not same_backbone(found.fingerprint, manifest.backbone.fingerprint):
            raise MVPError(
                f"The packs were trained on other backbone weights, or another tokenizer, than those in "
                f"'{found.name}'. Name the original with --backbone."
            )
        model = self._model(backbone)
        if chosen:
            examples = examples_of(manifest.encoder(backbone), [x for x, _ in chosen])
            fit_gate(model, [example._replace(target=y) for example, (_, y) in zip(examples, chosen, strict=True)])
        manifest = manifest.model_copy(update={"backbone": found, "temperature": model.task.temperature})
        write_pack(self.out, manifest, model, {"metrics": {}})

    def _unlearned(self, rows: list[tuple[Texts, Any]]) -> list[tuple[Texts, Any]]:
        """The rows that no party is known to have learned. On the others, a party seems better than it is."""
        learned = set(learned_by({part.folder for part in self.parts}).trained.tolist()) if rows else set()
        kept = [row for row in rows if text_hash(row[0]) not in learned]
        if rows and not kept:
            raise MVPError("The packs were trained on all of these rows. Fit the gate on other rows, or on none.")
        if len(kept) < len(rows):
            log.warning("%d of the %d rows are left out: a pack was trained on them.", len(rows) - len(kept), len(rows))
        return kept

    @torch.no_grad()
    def _model(self, backbone: Backbone) -> Mixture:
        manifest = self.manifest
        model = build_model(
            backbone,
            manifest.method,
            manifest.task,
            manifest.labels,
            manifest.label_words,
            manifest.metrics,
            manifest.members,
        ).eval()
        assert isinstance(model, Mixture)
        model.task.temperature, model.task.thresholds = manifest.temperature, _thresholds(self.parts, manifest.labels)
        for at, (part, member) in enumerate(zip(self.parts, model.members, strict=True)):
            unknown = ~torch.tensor(part.carry_over(member))
            member.task.head.weight[unknown], member.task.head.bias[unknown] = 0, NEVER
            for name, scale in member.task.named_buffers():  # A regression's units.
                scale.copy_(part.state[f"task.{name}"])
            part.carry_gate(model, at)
        return model

    def _give_notices(self) -> None:
        for part, member in zip(self.parts, self.manifest.members, strict=True):
            if member.lacks:
                log.info("'%s' (%s) lacks the labels %s.", member.name, part.folder, listed(member.lacks, 10))
        if any(part.manifest.stops_early() for part in self.parts):
            log.warning("A merged pack has no exits: every row goes to full depth.")


def _require_alike(first: Part, part: Part) -> None:
    """Refuse a pack that reads other tokens than the first, or is for another task."""
    part.require_shareable()
    ours, theirs = first.manifest, part.manifest
    both = f"The packs {first.folder} and {part.folder}"
    if not same_backbone(ours.backbone.fingerprint, theirs.backbone.fingerprint):
        names = f"'{ours.backbone.name}' and '{theirs.backbone.name}'"
        raise MVPError(f"{both} were trained on different backbones ({names}). Train them on one.")
    if (ours.task, len(ours.fields)) != (theirs.task, len(theirs.fields)):
        tasks = " and ".join(f"{one.task} of {len(one.fields)} text(s) a row" for one in (ours, theirs))
        raise MVPError(f"{both} are for different tasks: {tasks}. To serve both, give each to `mvp serve --pack`.")
    if _layout(ours) != _layout(theirs):
        templates = " and ".join(repr(one.text_prefix + (one.template or "{text}")) for one in (ours, theirs))
        raise MVPError(f"{both} have different templates: {templates}. Train them with one --data.template.")


def _layout(manifest: Manifest) -> tuple[Any, ...]:
    """Return a value that is equal for templates that differ only in what they call the columns."""
    return manifest.text_prefix, manifest.template and parse_template(manifest.template, manifest.inputs)


def _merged_manifest(parts: Sequence[Part], name: str | None) -> Manifest:
    first, labels = parts[0].manifest, list[str]()
    for part in parts:
        seen = set(map(folded, labels))
        labels += [label for label in part.manifest.labels if folded(label) not in seen]
    members = named_apart(_member(part, labels) for part in parts)
    changes = {
        **{"name": name or first.name, "labels": labels, "members": members},
        **members[0].model_dump(include={"method", "label_words"}),
        "max_length": max(part.manifest.max_length for part in parts),
        "windows": max(filter(None, (part.manifest.windows for part in parts)), default=None),
        "temperature": geometric_mean(part.manifest.temperature for part in parts),
    }
    return first.model_copy(update=changes)


def _thresholds(parts: Sequence[Part], labels: Sequence[str]) -> list[float] | None:
    """Return each label's mean threshold over the parties that know it, since their scores are averaged too."""
    if not any(part.manifest.thresholds for part in parts):
        return None
    known: list[list[float]] = [[] for _ in labels]
    for part in parts:
        own = part.manifest.thresholds or [THRESHOLD] * len(part.manifest.labels)
        for thresholds, row in zip(known, part.rows_of(labels), strict=True):
            if row is not None:
                thresholds.append(own[row])
    return list(map(mean, known))


def _member(part: Part, labels: Sequence[str]) -> Member:
    rows, own = dict(zip(labels, part.rows_of(labels), strict=True)), part.member.label_words
    words = own and [label if row is None else own[row] for label, row in rows.items()]
    lacks = [label for label, row in rows.items() if row is None]
    return part.as_member(part.manifest.task_class, labels, words).model_copy(update={"lacks": lacks})
