"""BERT's layer as four products and the kernels between them, for passes with no gradients on a CPU."""

from collections.abc import Callable
from functools import partial
from itertools import starmap
from typing import Any

import torch
from torch import Tensor, nn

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


class FusedLayer:
    """Computes what `layer` does, from its four products and its two norms."""

    def __init__(self, layer: nn.Module, products: list[Product], norms: tuple[Any, Any], heads: int) -> None:
        self._products, self._norms, self._heads = products, norms, heads
        self._dropouts = [module for module in layer.modules() if isinstance(module, nn.Dropout)]
        self._hooks = [own for module in layer.modules() for own in (module._forward_hooks, module._forward_pre_hooks)]

    def accepts(self, states: Tensor) -> bool:
        """The stock layer is needed for gradients, for dropout, and for hooks such as those of adapters."""
        if torch.is_grad_enabled() or states.dtype != torch.float32 or not kernels.can_take(states):
            return False
        if any(self._hooks) or any(dropout.training and dropout.p for dropout in self._dropouts):
            return False
        return all(product.accepts(states) for product in self._products)

    def __call__(self, states: Tensor, call: Call) -> Tensor:
        projection, output, up, down = self._products
        states = states.contiguous()
        tokens, dim = states.shape
        rows, size = max(product.padded_count(tokens) for product in self._products), dim // self._heads
        between = partial(kernels.between_products, rows=rows)

        projected = projection.multiply(between(Scaled(states, tokens), projection.format))
        if projected.scales is not None:
            projected = between(projected, torch.bfloat16)
        query, keys, values = projected.values[:tokens].chunk(3, 1)
        attended = call.attend(query.view(tokens, -1, size), keys, values, size**-0.5, 0.0).flatten(1)
        change = output.multiply(between(Scaled(attended.contiguous(), tokens), output.format))

        middle = torch.empty_like(states)
        inner = up.multiply(between(change, up.format, residual=states, norm=self._norms[0], states=middle))
        change = down.multiply(between(inner, down.format, gelu=True))
        return between(change, torch.float32, rows=tokens, residual=middle, norm=self._norms[1]).values
