"""A model that holds other packs' methods beside its own: the result of `--model.sources`, or of `mvp merge`.

Each member is a whole model of the task: a method, with its own gate if it has one, and a head. A further gate mixes
the members' answers as Eq. 6 mixes branches, so a prompt's weight is its member's times its weight in that member.
"""

from collections.abc import Sequence
from typing import Any, Self, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.backbone.precision import at_least_fp32
from mvp_lightning.model.catalog import build_method
from mvp_lightning.model.method import Branches, Method
from mvp_lightning.packs.manifest import Member
from mvp_lightning.tasks.label_sets import LabelSets
from mvp_lightning.tasks.task import Task
from mvp_lightning.tasks.task_model import Output, TaskModel

WEIGHT_UNIT, BIAS_UNIT = 5.0, 50.0
"""The gate trains at the head's rate, at which it would otherwise hardly move in a short run."""


class MemberGate(nn.Module):
    """A linear score for each member, of the state that its head reads. All start equal."""

    def __init__(self, dim: int, members: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.zeros(members, dim)), nn.Parameter(torch.zeros(members))

    def forward(self, states: Tensor) -> Tensor:
        """From `Mixture.states` to the logarithms of the weights, `(batch, members)`."""
        return (WEIGHT_UNIT * (states * self.weight).sum(-1) + BIAS_UNIT * at_least_fp32(self.bias)).log_softmax(-1)


class Source(TaskModel):
    """Another pack's method, frozen, with a head for this task."""

    def __init__(self, backbone: Backbone, member: Member, task: Task) -> None:
        head = type(task)(backbone.dim, task.labels, member.label_words, task.metric_names)
        super().__init__(backbone, build_method(member.method), head)
        self.method.requires_grad_(False)
        vars(self)["backbone"] = self._modules.pop("backbone")  # The mixture holds it, and saves or moves it once.


class Mixture(TaskModel):
    """Its own method and head are the first of `described`."""

    def __init__(
        self, backbone: Backbone, method: Method, task: Task, described: Sequence[Member], dropout: bool = False
    ) -> None:
        super().__init__(backbone, method, task, dropout)
        with torch.random.fork_rng([]):  # The own method starts as it would alone.
            self.sources = nn.ModuleList(Source(backbone, member, task) for member in described[1:])
        self.gate, self.label_sets = MemberGate(backbone.dim, len(described)), None
        if any(member.lacks for member in described):
            known = [[label not in member.lacks for label in task.labels] for member in described]
            self.label_sets = LabelSets(torch.tensor(known), task.multi_label)

    @property
    def members(self) -> list[TaskModel]:
        return [self, *cast(Sequence[Source], self.sources)]

    def initialise(self, targets: Sequence[Any] = ()) -> Self:
        super().initialise(targets)
        with torch.no_grad():
            for source in self.members[1:]:
                source.task.initialise(self.backbone, targets)
        return self

    def joined(self, outputs: Sequence[Output]) -> Output:
        parts = [output.branches for output in outputs]
        with torch.autocast(self.backbone.device.type, enabled=False):
            shares = self.gate(self.states(parts))
            mixed = self.task_outputs(self.comparable([output.mixed for output in outputs]), shares)
        log_weights = torch.cat([part.log_weights + shares[:, at, None] for at, part in enumerate(parts)], 1)
        summary, answer = (torch.cat([getattr(part, name) for part in parts], 1) for name in ("summary", "answer"))
        own = parts[0]
        branches = Branches(summary, answer, log_weights, exits=own.exits, members=parts, embedding=own.embedding)
        return Output(mixed, branches)

    def states(self, parts: Sequence[Branches]) -> Tensor:
        """What each member's head reads, averaged over its branches and of length 1: `(batch, members, dim)`."""
        read = [
            at_least_fp32(part.answer if member.task.label_words else part.summary).mean(1)
            for member, part in zip(self.members, parts, strict=True)
        ]
        return F.normalize(torch.stack(read, 1), dim=-1)

    def comparable(self, outputs: Sequence[Tensor]) -> Tensor:
        """The members' outputs, `(batch, members, ...)`."""
        stacked = torch.stack(list(outputs), 1)
        return self.label_sets(stacked) if self.label_sets else stacked

    def task_outputs(self, comparable: Tensor, shares: Tensor) -> Tensor:
        mixed = self.task.mix(comparable, shares)
        return mixed.log_softmax(-1) if self.label_sets else mixed
