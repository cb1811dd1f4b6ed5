"""A digest of all that decides what a backbone computes: its weights, its tokenizer and its config."""

import json
from collections.abc import Iterable
from typing import Any

import torch
import xxhash
from torch import Tensor

from mvp_lightning.backbone.quantised import quantised_state

_PROBE = "Unbelievably, the Café's 2 naïve owners  didn't mind."
_CHUNK_WEIGHTS = 2**22
_FUNCTION_WORDS = {
    *("heads", "head", "groups", "tok", "topk", "act", "activation", "eps", "epsilon", "norm", "layernorm", "clip"),
    *("rope", "rotary", "alibi", "position", "relative", "attention", "att", "window", "types", "parallel", "residual"),
    *("scale", "scaling", "scalar", "multiplier", "softcapping", "decoder"),
}
_OTHER_WORDS = {"dropout", "classifier", "summary", "output", "id", "layerdrop", "dim"}
"""A config's key counts if its name has one of the first words and none of the second.

Naming what counts keeps the digest the same when transformers adds or renames keys for loading, training or decoding.
Sizes need no key, since they change the weights.
"""


def fingerprint(backbone: Any) -> str:
    """Returns a digest of the weights and the tokenizer, a hyphen, and a digest of the config."""
    weights, tokenizer = dict(backbone.named_parameters()), backbone.tokenizer
    first = _digest(weights[name] for name in sorted(weights))
    first.update(json.dumps([sorted(tokenizer.get_vocab().items()), tokenizer.encode(_PROBE)]).encode())
    if backbone.family.is_bidirectional_decoder:
        first.update(b"bidirectional")

    second = _digest(quantised_state(backbone.network))
    second.update(
        json.dumps(
            [_settings(backbone.family.config), backbone.family.positions, backbone.depth], sort_keys=True
        ).encode()
    )
    return f"{first.hexdigest()}-{second.hexdigest()[:16]}"


def _digest(tensors: Iterable[Tensor]) -> xxhash.xxh3_128:
    """Hashes the values as fp32, so the format in which they are held makes no difference."""
    digest = xxhash.xxh3_128()
    for tensor in tensors:
        values = tensor.detach()
        if values.is_quantized or type(values) is not Tensor:
            values = values.dequantize()
        for part in values.flatten().split(_CHUNK_WEIGHTS):
            digest.update(part.to("cpu", torch.float32).contiguous().numpy().data)
    return digest


def _settings(config: Any) -> dict[str, Any]:
    """The keys that change the model's function and differ from their defaults, as a key that is new does not."""
    values, settings = config.to_dict(), {"model_type": config.model_type}
    defaults = type(config)().to_dict()
    for key in values.keys() & defaults.keys() - {"is_encoder_decoder"}:  # T5's encoder alone turns that off.
        words = set(key.split("_"))
        if words & _FUNCTION_WORDS and not words & _OTHER_WORDS and values[key] != defaults[key]:
            settings[key] = _normalised(values[key])
    return settings


def _normalised(value: Any) -> Any:
    """A file may write 10000.0 as 10000, and may leave out a null."""
    if isinstance(value, dict):
        return {str(key): _normalised(inner) for key, inner in value.items() if inner is not None}
    if isinstance(value, list | tuple):
        return list(map(_normalised, value))
    return float(value) if isinstance(value, int) else value
