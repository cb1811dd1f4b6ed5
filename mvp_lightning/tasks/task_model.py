"""A backbone, a method and a task kind, put together."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.backbone.ragged import Ragged
from mvp_lightning.data.examples import Example
from mvp_lightning.kinds import Prediction
from mvp_lightning.model.method import Branches, Method
from mvp_lightning.model.plan import require_family
from mvp_lightning.model.scheduler import Job, TextCache, frozen_embeddings, run_jobs
from mvp_lightning.tasks.exits import AddedHeads, Exits, SummedHeads, confidence, first_sure, for_decoding
from mvp_lightning.tasks.familiarity import Familiarity
from mvp_lightning.tasks.precision import Steps, at_precision
from mvp_lightning.tasks.task import Task
from mvp_lightning.tokens import Tokens


class Output(NamedTuple):
    """What a model computes for a batch at full depth."""

    mixed: Tensor
    """The task's outputs, such as log-probabilities, mixed over the branches."""
    branches: Branches
    """One entry for each row."""


class Answers(NamedTuple):
    """What a model answers, at whatever depth."""

    outputs: Tensor
    gates: list[list[float]]
    """Empty for a row that stopped before the prompts."""
    layers: list[int] | None
    """How many layers each row went through. Only a model with exits reports them."""
    embeddings: Tensor | None = None
    """Each text's embedding, at the depth of its answer."""


class TaskModel(nn.Module):
    """A method and a task's head on a backbone. `packs.build.build_model` makes one from plain values."""

    def __init__(self, backbone: Backbone, method: Method, task: Task, dropout: bool = False) -> None:
        super().__init__()
        method.reads = "tokens" if task.per_token else "answer" if task.label_words else "summary"
        method.outputs = task.width()
        method.attach(backbone)
        if depths := method.plan().depths:
            task.make_head(len(depths) * backbone.dim)
        backbone.own_trained_weights()
        require_family(backbone, method.plan(), task.generates)
        self.backbone, self.method, self.task, self.dropout = backbone, method, task, dropout
        self.cache: TextCache | None = None
        """Training puts the text cache here."""
        self.exits: Exits | None = None
        self.precisions: Steps | None = None
        self.familiarity: Familiarity | None = None
        """Like the temperature, a run on a user's file fits these two after training."""
        if exits := method.plan().exits:
            self.exits = AddedHeads(exits, method.max_disagreement, 2 * backbone.dim, task.width())
        elif method.exits_at_depths and depths[:-1]:
            self.exits = SummedHeads(depths[:-1], method.max_disagreement)
        if not method.trains:
            task.requires_grad_(False)

    def __getstate__(self) -> dict[str, Any]:
        """A copy does not take the text cache with it."""
        return super().__getstate__() | {"cache": None}

    @property
    def members(self) -> list["TaskModel"]:
        """The models whose answers are mixed: this one, and then any sources (`packs/mixture.py`)."""
        return [self]

    @property
    def has_frozen_part(self) -> bool:
        """Whether some of a text's pass can be cached."""
        return any(member.method.plan().shares_text for member in self.members)

    def stops_early(self, max_disagreement: float | None = None) -> bool:
        """Return whether it is to stop early, as it was trained or at that share. Its answers then have `layers`."""
        if self.method.exits_at_depths:
            return bool(self.method.max_disagreement or max_disagreement)
        return bool(self.exits)

    def initialise(self, targets: Sequence[Any] = ()) -> Self:
        self.method.initialise(self.backbone)
        with torch.no_grad():
            self.task.initialise(self.backbone, targets)
        return self

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.backbone.train(mode and self.dropout)
        return self

    def forward(self, batch: Sequence[Example | Tokens]) -> Output:
        examples = [Example([row]) if isinstance(row, Tokens) else row for row in batch]
        return self.output(run_jobs(self.backbone, self.jobs(examples), self.cache), examples)

    def jobs(self, batch: Sequence[Example]) -> list[Job]:
        """Return what the scheduler must run for a batch: one job for each of `members`."""
        sequences = sequences_of(batch)
        return [Job(member.method.plan(), sequences) for member in self.members]

    def own_branches(self, sequences: Sequence[Tokens]) -> Branches:
        """Run this model's own method, without any sources and without the head."""
        return run_jobs(self.backbone, [Job(self.method.plan(), sequences)], self.cache)[0]

    @property
    def has_embedding(self) -> bool:
        """Whether the head reads an embedding of the text that training cannot change."""
        return self.method.plan().has_embedding

    def embeddings(self, batch: Sequence[Example]) -> Tensor:
        """Return each row's embedding, `(batch, depths, dim)`: at any exits that it uses, and then at full depth."""
        if self.method.exits_at_depths and self.stops_early():
            own = self.own_branches(sequences_of(batch))
            assert own.exits is not None and own.embedding is not None
            return torch.cat([own.exits, own.embedding[:, None].float()], 1)
        job = Job(self.method.plan(), sequences_of(batch))
        return self.row_mean(batch)(frozen_embeddings(self.backbone, job, self.cache).float())

    def output(self, branches: Iterable[Branches], batch: Sequence[Example]) -> Output:
        """Apply the heads to the results of `jobs`, and mix the members' answers."""
        return self.joined([member.mix(own, batch) for member, own in zip(self.members, branches, strict=True)])

    def joined(self, outputs: Sequence[Output]) -> Output:
        """Mix the members' outputs into one."""
        return outputs[0]

    def mix(self, branches: Branches, batch: Sequence[Example]) -> Output:
        """Apply the head. A row of several sequences has one set of gate weights: the mean of theirs."""
        if branches.log_weights.dtype.itemsize < 4:  # Rounded weights do not sum to 1, which would scale the outputs.
            branches = replace(branches, log_weights=branches.log_weights.float().log_softmax(-1))
        rows = branches
        if len(branches.log_weights) > len(batch):
            mean = self.row_mean(batch)
            weights = mean(branches.log_weights.exp()).clamp(min=torch.finfo(torch.float32).tiny)
            embedding = None if branches.embedding is None else mean(branches.embedding)
            rows = Branches(mean(branches.summary), mean(branches.answer), weights.log(), embedding=embedding)
            if self.task.pools_windows and branches.logits is not None:
                rows.logits = mean(branches.logits)
            if branches.depths is not None:
                rows.depths = mean(branches.depths)
            if branches.exits is not None:
                rows.exits = mean(branches.exits)
        read = rows if self.task.pools_windows else branches
        with torch.autocast(self.backbone.device.type, enabled=False):  # bf16 is too coarse for logits.
            return Output(self.task(self.backbone, read, rows.log_weights, batch), rows)

    def row_mean(self, batch: Sequence[Example]) -> Callable[[Tensor], Tensor]:
        """Return a function from a value for each of `sequences_of(batch)` to their mean for each row."""
        return Ragged([len(example.sequences) for example in batch], self.backbone.device).mean

    def each_branch(self, output: Output, batch: Sequence[Example]) -> list[Tensor]:
        """Return the outputs that each branch would give alone, for a task that `pools_windows`."""
        outputs = []
        for member, own in zip(self.members, output.branches.members or [output.branches], strict=True):
            alone = torch.eye(own.log_weights.shape[1], device=own.log_weights.device).log()
            outputs += [member.task(self.backbone, own, weights.expand_as(own.log_weights), batch) for weights in alone]
        return outputs

    def at_full_depth(self, output: Output, max_disagreement: float | None = None) -> Answers:
        gates = output.branches.log_weights.exp().tolist()
        layers = [self.backbone.depth] * len(gates) if self.stops_early(max_disagreement) else None
        return Answers(output.mixed, gates, layers, output.branches.embedding)

    def answers(self, output: Output, max_disagreement: float | None = None) -> Answers:
        """Answer each row at its first safe exit. This is the definition; `packs/batches.py` skips the work above."""
        deepest = self.at_full_depth(output, max_disagreement)
        if not (self.exits and deepest.layers) or output.branches.exits is None:
            return deepest
        early = self.exits.every_output(self.task, output.branches.exits)
        sure = confidence(early.flatten(0, 1)).view(early.shape[:2])
        stops = first_sure(sure, self.exits.threshold(max_disagreement)).tolist()
        outputs = torch.cat([for_decoding(self.task, early), output.mixed[:, None]], 1)[range(len(stops)), stops]
        gates = [gate if stop == early.shape[1] else [] for gate, stop in zip(deepest.gates, stops, strict=True)]
        if (embeddings := deepest.embeddings) is not None:
            embeddings = torch.cat([self.exits.embeddings(output.branches.exits), embeddings[:, None]], 1)
            embeddings = embeddings[range(len(stops)), stops]
        return Answers(outputs, gates, [self.depths[stop] for stop in stops], embeddings)

    @property
    def depths(self) -> list[int]:
        """After how many layers a row may be answered."""
        return [*(self.exits.layers if self.exits else ()), self.backbone.depth]

    def predictions(
        self, answers: Answers, batch: Sequence[Example], min_confidence: float = 0.0, min_precision: float = 0.0
    ) -> list[Prediction]:
        found = self.task.decode(answers.outputs, batch, min_confidence)
        if min_precision:
            found = [at_precision(self.task, row, self.precisions or {}, min_precision) for row in found]
        facts: dict[str, Any] = {"gate": answers.gates, "layers": answers.layers}
        if self.familiarity and answers.embeddings is not None:
            layers = answers.layers or self.depths[-1:] * len(batch)
            facts["unfamiliar"] = self._unfamiliar(self.familiarity, answers.embeddings, layers)
        return [
            row | {key: values[at] for key, values in facts.items() if values} | dict.fromkeys(batch[at].flags, True)
            for at, row in enumerate(found)
        ]

    def _unfamiliar(self, familiarity: Familiarity, embeddings: Tensor, layers: list[int]) -> list[bool | None]:
        """It is `None` for a row that stopped early in a model that was not trained to, and has no means for that."""
        known = {layer: at for at, layer in enumerate(self.depths[-len(familiarity.least) :])}
        flags = (familiarity.likeness(embeddings, [known.get(layer, 0) for layer in layers]) < 0).tolist()
        return [flag if layer in known else None for flag, layer in zip(flags, layers, strict=True)]

    @property
    def trainable_weights(self) -> int:
        fitted = [self.exits.centre, self.exits.weight, self.exits.bias] if isinstance(self.exits, AddedHeads) else []
        return sum(weight.numel() for weight in (*fitted, *(own for own in self.parameters() if own.requires_grad)))

    def trained_state(self) -> dict[str, Tensor]:
        """All that training can change: the method, the head, and what the method unfroze in the backbone."""
        return {
            name: tensor.detach()
            for name, tensor in self.state_dict(keep_vars=True).items()
            if tensor.requires_grad or not name.startswith("backbone.")
        }

    def load_trained_state(self, state: Mapping[str, Tensor]) -> None:
        """Strict: raises `RuntimeError` if a trained tensor is missing, unknown or of another shape."""
        trained = self.trained_state()
        frozen = {name: tensor for name, tensor in self.state_dict().items() if name not in trained}
        self.load_state_dict({**frozen, **state})


def sequences_of(batch: Sequence[Example]) -> list[Tokens]:
    return [sequence for example in batch for sequence in example.sequences]
