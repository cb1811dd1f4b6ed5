"""A pack as material for another model: each of its methods and heads, with their weights."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from mvp_lightning.errors import MVPError
from mvp_lightning.files.cells import distinct_names, folded
from mvp_lightning.files.labels import spoken
from mvp_lightning.files.table import listed
from mvp_lightning.kinds import TaskKind
from mvp_lightning.model.catalog import build_method
from mvp_lightning.model.method import Method
from mvp_lightning.packs.manifest import MANIFEST, MAX_MEMBERS, Manifest, Member, damaged
from mvp_lightning.packs.mixture import Mixture
from mvp_lightning.packs.pack import Pack
from mvp_lightning.packs.places import Place, find_packs
from mvp_lightning.tasks.task import Task
from mvp_lightning.tasks.task_model import TaskModel

OWN = "own"
"""The name of the member that a run trains."""


@dataclass(eq=False)
class Part:
    """A plain pack, or one member of a mixture."""

    folder: Path
    manifest: Manifest
    member: Member
    state: dict[str, Tensor]
    """Named as in a plain pack. A member's row of the mixture's gate is under `gate.`."""

    @property
    def method(self) -> Method:
        """A new instance of its method, which is not attached and only answers questions about itself."""
        return build_method(self.member.method)

    def require_shareable(self) -> None:
        if self.manifest.task_class.generates:
            raise MVPError(f"The pack {self.folder} is for generation, so it cannot be merged or mixed with others.")
        if self.method.alters_backbone:
            raise MVPError(
                f"The pack {self.folder} is of the method '{self.member.method['name']}', which alters its backbone, "
                "so it cannot be mixed with others. Train it with method/fast, method/steered or method/mvp."
            )

    def has_head_for(self, kind: str, label_words: Sequence[str] | None) -> bool:
        """Return whether its head suits a task. A head of label words reads other features than a plain one."""
        return (self.manifest.task, bool(self.member.label_words)) == (kind, bool(label_words))

    def rows_of(self, labels: Sequence[str]) -> list[int | None]:
        """Return each label's row in the head, by its name, whatever its case and spaces."""
        exact = {name: row for row, name in enumerate(self.manifest.labels) if name not in self.member.lacks}
        loose = {folded(name): row for name, row in exact.items()}
        return [exact.get(name, loose.get(folded(name))) for name in labels]

    def as_member(self, task: type[TaskKind], labels: Sequence[str], words: Sequence[str] | None) -> Member:
        """Describe it as a member for a task with these label words, or none. Its head reads what it did, if it can."""
        method, own = self.member.method.copy(), self.member.label_words
        if method.get("exits"):
            method["exits"] = []
        if not own or task.per_token:
            words = None
        elif not words and task.has_labels:
            words = list(map(spoken, labels))
        elif not words and self.manifest.task == task.kind:
            words = own
        return Member(name=self.member.name, method=method, label_words=list(words) if words else None)

    @torch.no_grad()
    def carry_over(self, model: TaskModel) -> list[bool]:
        """Copy its weights into an initialised model. Return which of the head's rows came from here."""
        task, manifest = model.task, self.manifest
        is_same_head = self.has_head_for(task.kind, task.label_words) and task.labels == manifest.labels
        if self.method.has_heads and not is_same_head:
            raise MVPError(
                f"The method of {self.folder} has heads of its own, so it serves only {manifest.task} with its own "
                f"labels, in their order: {listed(manifest.labels)}. Use those, or a pack with no such heads."
            )
        own = model.trained_state()
        shared = [name for name in own if name in self.state and name.startswith(("method.", "backbone."))]
        try:
            model.load_trained_state(own | {name: self.state[name] for name in shared})
            return [] if model.task.generates else self._carry_head(model.task)
        except (RuntimeError, KeyError, IndexError) as error:
            raise damaged(self.folder, f"its weights do not fit what {MANIFEST} describes") from error

    @torch.no_grad()
    def carry_gate(self, model: Mixture, at: int) -> None:
        for name, weights in model.gate.named_parameters():
            weights[at] = self.state.get(f"gate.{name}", 0)

    def _carry_head(self, task: Task) -> list[bool]:
        rows = self.rows_of(task.labels) if task.has_labels else list(range(task.width()))
        if not self.has_head_for(task.kind, task.label_words) or all(row is None for row in rows):
            return [False] * len(rows)
        known = [row for row, name in enumerate(self.manifest.labels) if name not in self.member.lacks]
        for name, ours in task.head.named_parameters():
            theirs = self.state[f"task.head.{name}"].to(ours)
            if task.has_labels and not task.multi_label:
                ours.add_(theirs[known].mean(0) - ours.mean(0))  # Under a softmax, new rows start among the pack's.
            for at, row in enumerate(rows):
                if row is not None:
                    ours[at] = theirs[row]
        return [row is not None for row in rows]


def read_parts(place: Place, plugins: Collection[str]) -> list[Part]:
    """Return the parts of one pack. The first is the pack's own method."""
    (name, (folder, _)), *others = find_packs([place]).items()
    if others:
        raise MVPError(f"{place} holds {1 + len(others)} packs. Name one of them, such as {folder}.")
    pack = Pack(folder, plugins)
    manifest, state, parts = pack.manifest, pack.state, []
    if not manifest.members:
        member = Member(name=name, method=manifest.method, label_words=manifest.label_words)
        return [Part(folder, manifest, member, state)]
    for at, member in enumerate(manifest.members):
        prefix = f"sources.{at - 1}." if at else ""
        own = {key.removeprefix(prefix): tensor for key, tensor in state.items() if key.startswith(prefix)}
        try:
            own |= {key: state[key][at] for key in ("gate.weight", "gate.bias")}
        except (KeyError, IndexError) as error:
            raise damaged(folder, f"its weights do not fit what {MANIFEST} describes") from error
        named = member.model_copy(update={"name": name}) if member.name == OWN else member
        parts.append(Part(folder, manifest, named, own))
    return parts


def named_apart(members: Iterable[Member]) -> list[Member]:
    members = list(members)
    names = distinct_names(member.name for member in members)
    return [member.model_copy(update={"name": name}) for member, name in zip(members, names, strict=True)]


def require_few(members: int) -> None:
    if members > MAX_MEMBERS:
        raise MVPError(f"A pack can mix at most {MAX_MEMBERS} others, not {members}. Name fewer.")
