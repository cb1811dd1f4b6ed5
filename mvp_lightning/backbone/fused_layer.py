"""BERT's layer as four products and the kernels between them, forward and backward, on a CPU."""

from collections.abc import Callable
from functools import partial
from itertools import starmap
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from mvp_lightning.backbone import kernels
from mvp_lightning.backbone.attention import Call
from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.backbone.kernels import Scaled
from mvp_lightning.backbone.products import Product, product_of

_BERT = (
    *("attention.self.query", "attention.self.key", "attention.self.value"),
    *("attention.output.dense", "attention.output.LayerNorm", "intermediate.dense", "output.dense", "output.LayerNorm"),
)
_PATHS = dict.fromkeys(("bert", "roberta", "xlm-roberta", "electra"), _BERT) | {
    "mpnet": (*(f"attention.attn.{name}" for name in "qkvo"), "attention.LayerNorm", *_BERT[5:]),
    "distilbert": (
        *(f"attention.{name}_lin" for name in ("q", "k", "v", "out")),
        *("sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"),
    ),
}
"""Where each model type keeps a layer's parts, in the order of their use."""


def fuse_layers(backbone: Backbone) -> Callable[[], None]:
    """Fuses the layers that are BERT's and compute through `Product`s. Returns a function that undoes it."""
    config, paths = backbone.config, _PATHS.get(backbone.config.model_type)
    activation = getattr(config, "hidden_act", None) or getattr(config, "activation", None)
    if paths and activation == "gelu" and not backbone.stock:
        for index, layer in enumerate(backbone.layers):
            query, key, value, output, first_norm, up, down, second_norm = map(layer.get_submodule, paths)
            products = list(filter(None, starmap(product_of, [(query, key, value), (output,), (up,), (down,)])))
            if len(products) == 4 and kernels.fits(products[2].layers[0].weight.shape):
                norms = first_norm, second_norm
                backbone.fused_layers[index] = FusedLayer(layer, products, norms, config.num_attention_heads)
    return backbone.fused_layers.clear


class _Saved(NamedTuple):
    """What the backward pass needs: the outputs of the last three products, and the two residuals."""

    output: Scaled
    up: Scaled
    down: Scaled
    states: Tensor
    middle: Tensor


class FusedLayer:
    """Computes what a frozen `layer` does, from its four products and its two norms."""

    def __init__(self, layer: nn.Module, products: list[Product], norms: tuple[Any, Any], heads: int) -> None:
        self._products, self._norms, self._heads = products, norms, heads
        self._weights = list(layer.parameters())
        self._dropouts = [module for module in layer.modules() if isinstance(module, nn.Dropout)]
        self._hooks = [
            hooks
            for part in layer.modules()
            for hooks in (part._forward_hooks, part._forward_pre_hooks, part._backward_hooks, part._backward_pre_hooks)
        ]

    def accepts(self, states: Tensor) -> bool:
        """The stock layer is needed for the weights' gradients, for dropout, and for hooks such as adapters'."""
        if states.dtype != torch.float32 or not kernels.can_take(states):
            return False
        if torch.is_grad_enabled() and any(weight.requires_grad for weight in self._weights):
            return False
        if any(self._hooks) or any(dropout.training and dropout.p for dropout in self._dropouts):
            return False
        return all(product.accepts(states) for product in self._products)

    def __call__(self, states: Tensor, call: Call) -> Tensor:
        states, size = states.contiguous(), states.shape[1] // self._heads
        query, keys, values = self._project(states).chunk(3, 1)
        attended = call.attend(query.view(len(states), -1, size), keys, values, size**-0.5, 0.0).flatten(1).contiguous()
        if torch.is_grad_enabled() and (attended.requires_grad or states.requires_grad):
            return _AfterAttention.apply(self, attended, states)
        return self.after_attention(attended, states)[0]

    def _project(self, states: Tensor) -> Tensor:
        projection, between = self._products[0], self._between(tokens := len(states))
        if states.requires_grad:
            return projection(states)
        projected = projection.multiply(between(Scaled(states, tokens), projection.format))
        return (projected if projected.scales is None else between(projected, torch.bfloat16)).values[:tokens]

    def after_attention(self, attended: Tensor, states: Tensor) -> tuple[Tensor, _Saved]:
        """Returns the layer's output, from that of its attention and from its input."""
        (_, output, up, down), between = self._products, self._between(tokens := len(states))
        first, middle = output.multiply(between(Scaled(attended, tokens), output.format)), torch.empty_like(states)
        inner = up.multiply(between(first, up.format, residual=states, norm=self._norms[0], states=middle))
        change = down.multiply(between(inner, down.format, gelu=True))
        final = between(change, torch.float32, rows=tokens, residual=middle, norm=self._norms[1])
        return final.values, _Saved(first, inner, change, states, middle)

    def back_to_attention(self, gradient: Tensor, saved: _Saved) -> tuple[Tensor, Tensor]:
        """Returns the gradients of the arguments of `after_attention`, from that of the layer's output."""
        (_, output, up, down), between = self._products, self._between(tokens := len(gradient))

        def back(product: Product, result: Scaled, *gradients: Tensor, **steps: Any) -> Tensor:
            return product.times_transposed(between(result, product.dtype, gradients=gradients, **steps).values)

        of_middle, of_states = torch.empty_like(gradient), torch.empty_like(gradient)
        of_gelu = back(down, saved.down, gradient, residual=saved.middle, norm=self._norms[1], states=of_middle)
        of_up = back(up, saved.up, of_gelu, gelu=True)
        first_norm = {"residual": saved.states, "norm": self._norms[0], "states": of_states}
        return back(output, saved.output, of_up, of_middle, **first_norm)[:tokens], of_states

    def _between(self, tokens: int) -> Callable[..., Scaled]:
        return partial(kernels.between_products, rows=max(product.padded_count(tokens) for product in self._products))


class _AfterAttention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, layer: FusedLayer, attended: Tensor, states: Tensor) -> Tensor:
        final, saved = layer.after_attention(attended, states)
        products = saved.output, saved.up, saved.down
        # The large tensors go through `save_for_backward`, so that activation checkpointing can drop them.
        context.save_for_backward(saved.states, saved.middle, *(product.values for product in products))
        context.layer, context.scales = layer, [(own.tokens, own.scales, own.bias) for own in products]
        return final

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        states, middle, *values = context.saved_tensors
        output, up, down = (Scaled(own, *scales) for own, scales in zip(values, context.scales, strict=True))
        return None, *context.layer.back_to_attention(gradient.contiguous(), _Saved(output, up, down, states, middle))
