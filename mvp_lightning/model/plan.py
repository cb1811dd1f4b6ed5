"""What a method asks of the backbone, as plain data, and what it gets back.

Three executors carry a `Plan` out: `ragged_pass.py` on rows without padding, `generation.py` through hooks on the
stock model, and `export/padded.py` in a form that can be traced. None of them knows any method's class.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import torch
from torch import Tensor

from mvp_lightning.backbone.attention import Context
from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.backbone.passes import Pass
from mvp_lightning.errors import MVPError
from mvp_lightning.model.text_pass import Pooling, TextView
from mvp_lightning.tokens import Tokens

Reads = Literal["summary", "answer", "tokens"]
"""The field of `Branches` that a task's head reads."""


@dataclass
class Branches:
    """A method's output for a batch: K branches a row, or one for a baseline."""

    summary: Tensor
    """`(batch, K, dim)`, read by a plain head."""
    answer: Tensor
    """`(batch, K, dim)`, read by a head of label words."""
    log_weights: Tensor
    """`(batch, K)`, the logarithm of the gate's weights."""
    tokens: Tensor | None = None
    """`(tokens, K, dim)`, the texts' final states end to end, for a task with an output for each token."""
    exits: Tensor | None = None
    """`(batch, exits, features)`, what the head at each exit reads."""
    members: Sequence["Branches"] = ()
    """In a mixture, whose branches these are end to end: those of its own method, and then of each source."""
    embedding: Tensor | None = None
    """`(batch, dim)`, the text's embedding, where `Plan.has_embedding`."""
    logits: Tensor | None = None
    """`(batch, K, outputs)`, or `(tokens, K, outputs)`: those of the method's own heads, added to the task's."""
    depths: Tensor | None = None
    """`(batch, depths, dim)`, the text's state at each of `Plan.depths`. The head then reads these, end to end."""

    @classmethod
    def single(cls, summary: Tensor, answer: Tensor, tokens: Tensor | None = None) -> "Branches":
        """Make one branch from states that lack the dimension K."""
        log_weights = summary.new_zeros(summary.shape[0], 1, dtype=torch.float32)
        return cls(summary[:, None], answer[:, None], log_weights, None if tokens is None else tokens[:, None])


class Encoded(NamedTuple):
    """The final states that an executor hands to `Plan.read`. K is 1 unless the text attends to several prompts."""

    summary: Tensor
    """`(batch, K, dim)`, the text pooled as `Plan.pooling` says."""
    mask: Tensor
    """`(batch, K, dim)`, the template's mask token. With read-only prompts, it is the state that they start from."""
    prompts: Tensor
    """`(batch, prompt tokens, dim)`, all prompts end to end. Without prompts, the second dimension is 0.

    With `Plan.row_prompts`, whose lengths may differ, it is `(batch, 1, dim)`: the mean over each row's prompt.
    """
    tokens: Tensor | None = None
    """`(tokens, K, dim)`, the texts end to end, if `Plan.every_token`."""
    texts: Sequence[Tensor] = ()
    """What `Plan.row_prompts` was given, if the plan has them."""
    depths: Tensor | None = None
    """`(batch, depths, dim)`, the text's mean state at each of `Plan.depths`. The last layer's follows `pooling`."""


class Prompts(Protocol):
    """K prompts, stored end to end."""

    lengths: list[int]
    layers: range
    """The layers that they go through."""

    def enter(self, mask_states: Tensor) -> Tensor:
        """Return their first states, `(batch, prompt tokens, dim)`, given the rows' mask states, `(batch, dim)`."""

    def shifts(self, layer: int) -> bool:
        """Return whether `offset` is added to their states before a layer."""

    def offset(self, layer: int) -> Tensor:
        """Return what is added to their states before a layer, `(prompt tokens, dim)`."""


@dataclass(frozen=True)
class Plan:
    """How a batch goes through the backbone for one method. The defaults are the plain encoder."""

    read: Callable[[Encoded], Branches]
    """Turns the final states into branches."""
    entry: int = 0
    """The number of lowest layers that the method leaves alone. Their states are shared between packs, and cached."""
    prompts: Prompts | None = None
    """They follow the text, one in each branch."""
    row_prompts: Callable[[Sequence[Tensor]], Sequence[Tensor]] | None = None
    """In place of `prompts`: maps each row's states at `entry`, `(tokens, dim)`, to its own prompt, `(length, dim)`."""
    read_only: bool = False
    """True if the text does not attend to the prompts, if there are any. Its whole pass is then shared and cached."""
    edit: Callable[[int, Tensor], Tensor] | None = None
    """Changes the states, `(tokens, dim)`, before each layer from `entry` up."""
    contexts: Callable[[int, int], Sequence[Context]] | None = None
    """Gives, for a layer and a number of rows, extra keys and values that those rows attend to."""
    pooling: Pooling = "first"
    """What `Encoded.summary` holds of the text: its first token, or its embedding."""
    every_token: bool = False
    """True if `read` needs `Encoded.tokens`."""
    exits: tuple[int, ...] = ()
    """After how many layers a head is added, at which a row may stop. Only a read-only plan has exits."""
    depths: tuple[int, ...] = ()
    """In place of read-only prompts: after how many layers the head reads the text."""
    alters_backbone: bool = False
    """True if the method has changed the layers themselves, so that no states can be cached."""
    own_pass: Callable[[Backbone, Sequence[Tokens]], Pass[Branches]] | None = None
    """Runs in place of an executor, for a method that calls the backbone itself."""

    def __post_init__(self) -> None:
        faults = {
            "both prompts and row_prompts": self.prompts and self.row_prompts,
            "read_only without prompts or depths": self.read_only and not (self.prompts or self.depths),
            "depths with prompts, or without read_only": self.depths and (self.prompts or not self.read_only),
            "read_only with an edit or contexts, which change the text's pass": self.read_only
            and (self.edit or self.contexts),
            "an entry above its prompts' first layer": self.entry > self.joins_at,
            "read_only with an entry below its prompts' first layer": self.read_only and self.entry < self.joins_at,
        }
        if fault := next((fault for fault, is_there in faults.items() if is_there), None):
            raise MVPError(f"A method's plan cannot have {fault}.")

    @property
    def lengths(self) -> list[int]:
        """The length of each prompt."""
        return self.prompts.lengths if self.prompts else []

    @property
    def joins_at(self) -> int:
        """The layer at which the prompts, or else the edits, begin. An embedding includes the states that enter it."""
        return self.prompts.layers.start if self.prompts else self.entry

    @property
    def view(self) -> TextView:
        """What a read-only plan needs of the text's pass."""
        return TextView(self.entry, self.pooling, self.exits, self.depths, self.prompts is not None)

    @property
    def shares_text(self) -> bool:
        """Whether some of a text's pass depends on the text alone, so that it can be shared and cached."""
        return (self.read_only or self.entry > 0) and not (self.own_pass or self.alters_backbone)

    @property
    def has_embedding(self) -> bool:
        """Whether the head reads an embedding of the text, of which training cannot change that at `entry`."""
        return self.pooling != "first" and not (self.own_pass or self.alters_backbone)


def require_family(backbone: Backbone, plan: Plan, generates: bool) -> None:
    """Refuse a plan that changes what tokens attend to, if the backbone's type has no family."""
    if not backbone.stock:
        return
    if plan.depths:
        raise backbone.stock.family.refusal("Heads at several depths, as in method/depths, need")
    if plan.read_only:
        raise backbone.stock.family.refusal("Read-only prompts, as in method/fast and method/staged, need")
    if plan.contexts:
        raise backbone.stock.family.refusal("Further keys and values need")
    if generates and plan.prompts and plan.joins_at:
        raise backbone.stock.family.refusal("In generation, prompts above the first layer, as in method/fast, need")
