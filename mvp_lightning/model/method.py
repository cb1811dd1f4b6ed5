"""The interface that MVP and every baseline share."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn

from mvp_lightning.backbone.attention import Context
from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.backbone.passes import Pass, run
from mvp_lightning.errors import MVPError
from mvp_lightning.model.global_batch import GlobalBatch
from mvp_lightning.model.plan import Branches as Branches
from mvp_lightning.model.plan import Encoded, Plan, Reads
from mvp_lightning.model.scheduler import Job, job_pass
from mvp_lightning.model.text_pass import TextPass
from mvp_lightning.tokens import Tokens


class Penalty(NamedTuple):
    """An extra loss term. The product of its weight and its value is added to the loss."""

    weight: float
    value: Tensor


class Method(nn.Module):
    """A way to adapt a backbone. As it stands it runs the plain encoder, so that only the head learns.

    The constructor takes and checks options, which become `--model.method.*` flags. Weights are made in `attach`.
    Whatever then requires a gradient, here or in the backbone, is trained and saved. `plan` says how a batch goes
    through the backbone. The attributes below are for checking a run's settings, before any backbone is loaded.
    """

    alters_backbone = False
    """True if `attach` changes what the backbone computes, so that other packs cannot share it."""
    replaces_backbone = False
    """True if the pack holds the whole model, which can then serve as the backbone of other runs."""
    read_only = False
    """True if the text does not attend to what the method adds, so that no token's output can change."""
    appends_prompts = False
    """True if what the method adds comes after the text, where a decoder's tokens cannot see it."""
    has_input_prompts = False
    """True if its prompts stand for words at the input, and not for changes to states."""
    needs_mask = False
    """True if the template must hold `<mask>`."""
    needs_random_batches = False
    """True if a loss term takes each batch for a fair sample of the rows."""
    has_heads = False
    """True if it returns `Branches.logits`. Its weights then belong to one list of labels."""
    reads_depths = False
    """True if the head reads the text's mean states at several depths, to which it is fitted before training."""
    trains = True
    """False if not even the head learns."""
    free_options: ClassVar[tuple[str, ...]] = ()
    """Options that do not change what the weights mean, so a run may differ in them from the pack it starts from."""
    task_parts: ClassVar[tuple[str, ...]] = ("gate", "heads", "gain")
    """In a run on several tasks, the attributes whose weights each task has for itself. It shares all others."""
    max_disagreement = 0.01
    """For a plan with exits, the share of answers that may differ from those at full depth."""
    exits_at_depths = False
    """True if a row may stop at each of `Plan.depths`. None does unless some disagreement is allowed."""

    reads: Reads = "summary"
    """What the task's head reads. The model sets this and `outputs` before `attach`."""
    outputs = 0
    """The number of logits that the task's head gives."""
    arguments: tuple[Sequence[Any], dict[str, Any]]
    """What the constructor was given, by position and by name."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        method = super().__new__(cls)
        method.arguments = _copied(args, kwargs)
        return method

    def fresh(self) -> Self:
        """Return a new method with the same options, not yet attached."""
        args, kwargs = _copied(*self.arguments)
        return type(self)(*args, **kwargs)

    @property
    def has_own_pass(self) -> bool:
        """True if a subclass calls the backbone itself, which neither generation nor an ONNX export can follow."""
        return self.overrides(Method, "forward", "steps")

    @property
    def frozen_text(self) -> bool:
        """True if nothing that the method trains or changes affects the text's pass, so it can be cached or shared."""
        return self.read_only and not (self.has_own_pass or self.alters_backbone or self.replaces_backbone)

    def overrides(self, parent: type, *names: str) -> bool:
        return any(getattr(type(self), name) is not getattr(parent, name) for name in names)

    def attach(self, backbone: Backbone) -> None:
        """Make this method's weights, or unfreeze the backbone's."""

    def initialise(self, backbone: Backbone) -> None:
        """Set starting values that take work to find. Loading a pack skips this."""

    def plan(self) -> Plan:
        """Say how a batch goes through the backbone. A subclass changes fields of this with `dataclasses.replace`."""
        return Plan(
            self.read,
            edit=self.edit if self.overrides(Method, "edit") else None,
            contexts=self.contexts if self.overrides(Method, "contexts") else None,
            every_token=self.reads == "tokens",
            alters_backbone=self.alters_backbone,
            own_pass=self._own_pass if self.has_own_pass else None,
        )

    def edit(self, layer: int, states: Tensor) -> Tensor:
        """Return the states, `(tokens, dim)`, as they are to enter a layer."""
        return states

    def contexts(self, layer: int, rows: int) -> Sequence[Context]:
        """Return extra keys and values that the text attends to in a layer."""
        return ()

    def read(self, encoded: Encoded) -> Branches:
        """Turn the backbone's final states into branches."""
        tokens = None if encoded.tokens is None else encoded.tokens[:, 0]
        return Branches.single(encoded.summary[:, 0], encoded.mask[:, 0], tokens)

    def exit_features(self, texts: TextPass, layers: Sequence[int]) -> Tensor:
        """Return `Branches.exits` for the exits after `layers`, from a pass that has come only that far."""
        return torch.stack([texts.exit_features(layer) for layer in layers], 1)

    def forward(self, backbone: Backbone, batch: Sequence[Tokens]) -> Branches:
        """Carry out the plan for one batch. A subclass that overrides this shares nothing with other packs."""
        return run(backbone, self.steps(backbone, batch))

    def steps(self, backbone: Backbone, batch: Sequence[Tokens]) -> Pass[Branches]:
        """`forward` as a generator of the layers' calls. A subclass that overrides this still shares those calls."""
        return job_pass(backbone, Job(replace(self.plan(), own_pass=None), batch))

    def _own_pass(self, backbone: Backbone, batch: Sequence[Tokens]) -> Pass[Branches]:
        if self.overrides(Method, "forward"):
            return self(backbone, batch)
        return (yield from self.steps(backbone, batch))

    def penalties(self, branches: Branches, batch: GlobalBatch) -> dict[str, Penalty]:
        """Return extra loss terms by name. `batch` takes sums and means over the rows on all ranks."""
        return {}


def layers_from(entry: float, depth: int) -> range:
    """Return the layers above a share of the depth: always at least the last."""
    if not 0 <= entry < 1:
        raise MVPError(f"--model.method.entry is a share of the depth, at least 0 and below 1, not {entry}.")
    return range(min(int(entry * depth + 1e-9), depth - 1), depth)


def check_exits(exits: Sequence[float], max_disagreement: float) -> None:
    if not all(0 <= share < 1 for share in exits):
        raise MVPError(f"--model.method.exits are shares of the depth, at least 0 and below 1, not {exits}.")
    if not 0 <= max_disagreement <= 1:
        raise MVPError(f"--model.method.max_disagreement is a share from 0 to 1, not {max_disagreement}.")


def exit_layers(exits: Sequence[float], depth: int) -> tuple[int, ...]:
    """Return how many layers lie below each exit, given as a share of the depth. Only 0 stands for the embeddings."""
    layers = {share: layers_from(share, depth).start for share in exits}
    return tuple(sorted({layer for share, layer in layers.items() if layer or not share}))


def require_one_of(option: str, value: Any, choices: Sequence[Any]) -> None:
    if value not in choices:
        raise MVPError(f"--model.method.{option} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def _copied(args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Sequence[Any], dict[str, Any]]:
    """Copy the lists and dicts among a constructor's arguments, since the caller may go on to change them."""

    def own(value: Any) -> Any:
        return copy(value) if isinstance(value, list | dict) else value

    return [own(value) for value in args], {name: own(value) for name, value in kwargs.items()}
