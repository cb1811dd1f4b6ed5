"""The interface that MVP and every baseline share."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn

from mvp_lightning.backbone.attention import Attention, Context
from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.backbone.lower_layers import LowerEncoder, encode_lower, lower_pass
from mvp_lightning.backbone.passes import Pass, Step, last_layer, run
from mvp_lightning.backbone.ragged import Ragged, send
from mvp_lightning.errors import MVPError
from mvp_lightning.model.global_batch import GlobalBatch
from mvp_lightning.model.text_pass import Pooling, TextEncoder, blend, encode_text
from mvp_lightning.tokens import Tokens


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
    """`(tokens, K, dim)`, the texts' final states end to end, where `Method.per_token` asks for them."""
    exits: Tensor | None = None
    """`(batch, exits, 2 * dim)`, what the head at each of `Method.exit_layers` reads."""
    members: Sequence["Branches"] = ()
    """In a model with sources, whose branches these are end to end: its own method's, and then each source's."""
    embedding: Tensor | None = None
    """`(batch, dim)`, the text's own, where nothing that is trained can change it."""

    @classmethod
    def single(cls, summary: Tensor, answer: Tensor, tokens: Tensor | None = None) -> "Branches":
        """One branch, from states without the dimension K."""
        log_weights = summary.new_zeros(summary.shape[0], 1, dtype=torch.float32)
        return cls(summary[:, None], answer[:, None], log_weights, None if tokens is None else tokens[:, None])


class Penalty(NamedTuple):
    weight: float
    value: Tensor


class Method(nn.Module):
    """A way to adapt a backbone. As it stands it runs the plain encoder, so that only the head learns.

    The constructor takes and checks options, which become `--model.method.*` flags. Weights are made in `attach`.
    Whatever then requires a gradient, here or in the backbone, is trained and saved.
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
    trains = True
    """False if not even the head learns."""
    per_token = False
    """Set before `attach` by a task that needs `Branches.tokens`."""
    summarises = True
    """Cleared before `attach` by a task that does not read `Branches.summary`."""
    exit_layers: tuple[int, ...] = ()
    """Once attached: after how many layers a row may stop."""
    max_disagreement = 0.01
    pooling: Pooling = "first"
    """What `Branches.summary` holds of the text: its first token, or its embedding."""
    free_options: ClassVar[tuple[str, ...]] = ()
    """Options that do not change what the weights mean, so a run may differ in them from the pack it starts from."""
    arguments: tuple[Sequence[Any], dict[str, Any]]
    """What the constructor was given, by position and by name."""
    encode_text: TextEncoder = staticmethod(encode_text)
    """What a method with `frozen_text` encodes its texts with. Training puts the text cache here."""
    encode_lower: LowerEncoder = staticmethod(encode_lower)
    """The same for the layers that `frozen_layers` counts."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        method = super().__new__(cls)
        method.arguments = _copied(args, kwargs)
        return method

    def __getstate__(self) -> dict[str, Any]:
        """A copy does not take the text cache with it."""
        return super().__getstate__() | {"encode_text": encode_text, "encode_lower": encode_lower}

    def fresh(self) -> Self:
        """A new method with the same options, not yet attached."""
        args, kwargs = _copied(*self.arguments)
        return type(self)(*args, **kwargs)

    @property
    def frozen_text(self) -> bool:
        """True if nothing that the method trains or changes affects the text's pass, so it can be cached or shared."""
        return False

    @property
    def frozen_layers(self) -> int:
        """Once attached: how many of the lowest layers `steps` leaves as they are, so they can be cached or shared."""
        return 0

    @property
    def has_embedding(self) -> bool:
        """Once attached: whether the head reads an embedding of the text that training cannot change."""
        return self.pooling != "first" and bool(self.frozen_text or self.frozen_layers)

    @property
    def has_own_pass(self) -> bool:
        """True if a subclass runs the layers in a way of its own, which generation cannot follow."""
        return self.overrides(Method, "forward", "steps", "upper_steps")

    def overrides(self, parent: type, *names: str) -> bool:
        return any(getattr(type(self), name) is not getattr(parent, name) for name in names)

    def attach(self, backbone: Backbone) -> None:
        """Make this method's weights, or unfreeze the backbone's."""

    def initialise(self, backbone: Backbone) -> None:
        """Set starting values that take work to find. Loading a pack skips this."""

    def contexts(self, layer: int, rows: int) -> Sequence[Context]:
        """Extra keys and values that the text attends to in a layer."""
        return ()

    def edit(self, layer: int, states: Tensor) -> Tensor:
        """The text's states, `(tokens, dim)`, as they are to enter a layer."""
        return states

    def embeddings(self, backbone: Backbone, batch: Sequence[Tokens]) -> Tensor:
        """`(batch, exits + 1, dim)`, where `has_embedding`: that at each exit, and then `Branches.embedding`."""
        rows = Ragged([len(row.ids) for row in batch], backbone.device)
        return rows.mean(self.encode_lower(backbone, batch, self.frozen_layers))[:, None]

    def forward(self, backbone: Backbone, batch: Sequence[Tokens]) -> Branches:
        return run(backbone, self.steps(backbone, batch))

    def steps(self, backbone: Backbone, batch: Sequence[Tokens]) -> Pass[Branches]:
        """`forward` in the form that can share a batch with other packs."""
        if self.frozen_layers and not backbone.is_trained:
            states = self.encode_lower(backbone, batch, self.frozen_layers)
        else:
            states = yield from lower_pass(backbone, batch, self.frozen_layers)
        return (yield from self.upper_steps(backbone, batch, states))

    def upper_steps(self, backbone: Backbone, batch: Sequence[Tokens], states: Tensor) -> Pass[Branches]:
        """The rest of the pass, from the states that leave the frozen layers."""
        rows = Ragged([len(row.ids) for row in batch], backbone.device)
        last, wanted = backbone.depth - 1, rows.starts[:, None] + backbone.anchors(batch)
        plain, entering, embeds = Attention(rows), states, self.pooling != "first"

        def attention(layer: int) -> Attention:
            return Attention(rows, contexts) if (contexts := self.contexts(layer, len(batch))) else plain

        for layer in range(self.frozen_layers, backbone.depth if self.per_token or embeds else last):
            states = yield Step(layer, self.edit(layer, states), attention(layer))
        if self.per_token or embeds:
            summary, answer = states[send(wanted, backbone.device)].unbind(1)
            if not embeds:
                return Branches.single(summary, answer, states)
            below = rows.mean(entering)
            branches = Branches.single(blend(rows.pool(states, self.pooling), below), answer, states)
            return replace(branches, embedding=below if self.has_embedding else None)
        final = yield from last_layer(backbone, self.edit(last, states), attention(last), wanted)
        return Branches.single(*final.unbind(1))

    def penalties(self, branches: Branches, batch: GlobalBatch) -> dict[str, Penalty]:
        """Extra loss terms by name. `batch` takes sums and means over the rows on all ranks."""
        return {}


def layers_from(entry: float, depth: int) -> range:
    """Those above a share of the depth."""
    if not 0 <= entry < 1:
        raise MVPError(f"--model.method.entry is a share of the depth, at least 0 and below 1, not {entry}.")
    return range(min(int(entry * depth + 1e-9), depth - 1), depth)


def require_one_of(option: str, value: Any, choices: Sequence[Any]) -> None:
    if value not in choices:
        raise MVPError(f"--model.method.{option} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def _copied(args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Sequence[Any], dict[str, Any]]:
    """A caller may go on to change a list that it has passed."""

    def own(value: Any) -> Any:
        return copy(value) if isinstance(value, list | dict) else value

    return [own(value) for value in args], {name: own(value) for name, value in kwargs.items()}
