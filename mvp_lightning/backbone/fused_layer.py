"""BERT's layer as four products and the kernels between them, forward and backward, on a CPU."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import starmap
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mvp_lightning.backbone import kernels
from mvp_lightning.backbone.as_loaded import AsLoaded
from mvp_lightning.backbone.attention import Call
from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.backbone.kernels import Rounding, Scaled
from mvp_lightning.backbone.products import Product, has_product, product_of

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
                norms, heads = (first_norm, second_norm), config.num_attention_heads
                backbone.fused_layers[index] = FusedLayer(layer, backbone.as_loaded[index], products, norms, heads)
    return backbone.fused_layers.clear


class _Saved(NamedTuple):
    """What the backward pass needs: the two residuals, and the results of the three products after attention."""

    states: Tensor
    middle: Tensor
    results: Sequence[Scaled]


class FusedLayer:
    """Computes what a frozen `layer` does, from its four products and its two norms."""

    def __init__(
        self, layer: nn.Module, as_loaded: AsLoaded, products: list[Product], norms: tuple[Any, Any], heads: int
    ) -> None:
        self._as_loaded, self._products, self._norms, self._heads = as_loaded, products, norms, heads
        self._weights = list(layer.parameters())
        self._dropouts = [module for module in layer.modules() if isinstance(module, nn.Dropout)]

    def accepts(self, states: Tensor) -> bool:
        """The stock layer is needed for the weights' gradients, for dropout, and for changes such as adapters."""
        if states.dtype != torch.float32 or not kernels.can_take(states):
            return False
        if torch.is_grad_enabled() and any(weight.requires_grad for weight in self._weights):
            return False
        if any(dropout.training and dropout.p for dropout in self._dropouts):
            return False
        return self._as_loaded.is_unchanged(has_product) and all(product.accepts(states) for product in self._products)

    def __call__(self, states: Tensor, call: Call) -> Tensor:
        states, size = states.contiguous(), states.shape[1] // self._heads
        query, keys, values = self._project(states).chunk(3, 1)
        attended = call.attend(query.unflatten(1, (-1, size)), keys, values, size**-0.5, 0.0).flatten(1).contiguous()
        if torch.is_grad_enabled() and (attended.requires_grad or states.requires_grad):
            return _AfterAttention.apply(self, attended, states)
        return self.after_attention(attended, states)[0]

    def _project(self, states: Tensor) -> Tensor:
        projection, tokens = self._products[0], states.shape[0]
        if states.requires_grad:
            return projection(states)
        projected = projection.multiply(_operand(states, projection.format, projection.padded_count(tokens)))
        if projected.scales is not None:
            projected = kernels.between_products(projected, torch.bfloat16, tokens)
        return projected.values[:tokens]

    def after_attention(self, attended: Tensor, states: Tensor) -> tuple[Tensor, _Saved]:
        """Returns the layer's output, from that of its attention and from its input."""
        (_, output, up, down), tokens = self._products, states.shape[0]
        rows = self._rows(tokens)
        between, middle = partial(kernels.between_products, rows=rows), torch.empty_like(states)
        from_output = output.multiply(_operand(attended, output.format, rows))
        from_up = up.multiply(between(from_output, up.format, residual=states, norm=self._norms[0], states=middle))
        from_down = down.multiply(between(from_up, down.format, gelu=True))
        final = between(from_down, torch.float32, rows=tokens, residual=middle, norm=self._norms[1])
        return final.values, _Saved(states, middle, (from_output, from_up, from_down))

    def back_to_attention(self, gradient: Tensor, saved: _Saved) -> tuple[Tensor, Tensor]:
        """Returns the gradients of the arguments of `after_attention`, from that of the layer's output."""
        (_, output, up, down), (states, middle, (from_output, from_up, from_down)) = self._products, saved
        rows, (first_norm, second_norm) = self._rows(len(states)), self._norms

        def back(product: Product, result: Scaled, *gradients: Tensor, **steps: Any) -> Tensor:
            """Returns the gradient of a product's input, through the steps that follow its `result`."""
            return product.times_transposed(
                kernels.back_between_products(gradients, result, product.dtype, rows, **steps)
            )

        grad_middle, grad_states = torch.empty_like(gradient), torch.empty_like(gradient)
        grad = back(down, from_down, gradient, residual=middle, norm=second_norm, grad_residual=grad_middle)
        grad = back(up, from_up, grad, gelu=True)
        grad = back(output, from_output, grad, grad_middle, residual=states, norm=first_norm, grad_residual=grad_states)
        return grad[: len(states)], grad_states

    def _rows(self, tokens: int) -> int:
        return max(product.padded_count(tokens) for product in self._products)


def _operand(states: Tensor, into: torch.dtype | Rounding, rows: int) -> Scaled:
    """Returns the states in a product's format, padded to so many rows."""
    given = Scaled(states, states.shape[0])
    if isinstance(into, torch.dtype) and rows == given.tokens:
        return Scaled(states.to(into), rows)
    return kernels.between_products(given, into, rows)


class _AfterAttention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, layer: FusedLayer, attended: Tensor, states: Tensor) -> Tensor:
        final, saved = layer.after_attention(attended, states)
        # The large tensors go through `save_for_backward`, so that activation checkpointing can drop them.
        context.save_for_backward(saved.states, saved.middle, *(result.values for result in saved.results))
        context.layer, context.other_fields = layer, [result[1:] for result in saved.results]
        return final

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        kernels.require_first_derivative()
        states, middle, *values = context.saved_tensors
        results = [Scaled(own, *fields) for own, fields in zip(values, context.other_fields, strict=True)]
        return None, *context.layer.back_to_attention(gradient.contiguous(), _Saved(states, middle, results))
