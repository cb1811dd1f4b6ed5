"""What differs between model families: where things are, how tokens are embedded, and how positions act."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_MASKED_LM_MAPPING,
    MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING,
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForMaskedLM,
    AutoModelForSeq2SeqLM,
    AutoModelForTextEncoding,
)

from mvp_lightning.backbone.adaptation import pass_on_request_for_maps
from mvp_lightning.backbone.attention import IMPLEMENTATION, Bias, Call
from mvp_lightning.backbone.precision import at_least_fp32
from mvp_lightning.backbone.projections import project
from mvp_lightning.backbone.ragged import send
from mvp_lightning.errors import MVPError

_USUAL_POSITIONS = 2048
"""The positions of a model whose config sets no limit."""
FAMILIES: dict[str, type["Family"]] = {}
"""The families, by the `model_type` of a model's config."""


class Family:
    """BERT, which the others differ from. Paths start at the encoder, or at a layer for the parts of one."""

    loader: Any = AutoModelForMaskedLM
    generator: Any = None
    """The loader of the whole model, if that can generate."""
    implementation: str | None = IMPLEMENTATION
    layers = "encoder.layer"
    head_transform: tuple[str, ...] = ("cls.predictions.transform.dense", "cls.predictions.transform.LayerNorm")
    """The language-model head's dense layer and LayerNorm, as paths in the whole model."""
    final_norm: str | None = None
    """The norm that follows the last layer, in a model whose layers leave their outputs unnormalised."""
    query_and_value: tuple[str, ...] = ("query", "value")
    """The layers that LoRA adapts by default."""
    block_outputs: tuple[str, ...] = ("attention.output.dense", "output.dense")
    """The last products of a layer's two blocks, where adapters go."""
    decoder_block_outputs: tuple[str, ...] = ()
    """The same in an encoder-decoder's decoder, if they differ there."""
    causal = False
    summary_at = 0
    """The token that stands for a whole row: the first, or the last (-1)."""

    is_stock = False
    """True for a type that has no family of its own, and so runs through the stock model's `forward`."""

    def __init_subclass__(cls, model_type: str | None) -> None:
        if model_type:
            FAMILIES[model_type] = cls

    def __init__(self, config: Any) -> None:
        self.config = config.get_text_config() if "text_config" in config.sub_configs else config
        self.is_bidirectional_decoder = self.causal and (
            getattr(self.config, "is_causal", True) is False
            or getattr(self.config, "use_bidirectional_attention", False) is True
        )
        """True for a decoder whose config turns its causal mask off, as embedding models' configs do."""
        if self.is_bidirectional_decoder:
            self.causal, self.generator = False, None

    @property
    def has_growing_states(self) -> bool:
        """Whether states may grow with depth, so that what a method adds must be scaled to each layer's states."""
        return bool(self.final_norm)

    @property
    def positions(self) -> int:
        return self.config.max_position_embeddings

    @property
    def key_width(self) -> int:
        return self.config.hidden_size

    def encoder(self, model: Any) -> Any:
        """The part of the loaded model that runs."""
        return model.base_model

    def layers_of(self, stack: Any) -> list[nn.Module]:
        """The layers of an encoder or a decoder."""
        return list(stack.get_submodule(self.layers).children())

    def embed(self, encoder: Any, ids: Tensor, types: Tensor) -> Tensor:
        """Maps `(rows, longest)` to `(rows, longest, dim)`."""
        return encoder.embeddings(input_ids=ids, token_type_ids=types)

    def run(self, encoder: Any, layer: Any, states: Tensor, positions: Tensor, call: Any) -> Tensor:
        """Runs one stock layer on `(1, tokens, dim)`, handing `call` to its attention function."""
        return layer(states, attention_mask=None, call=call)

    def bias(self, encoder: Any, layer: Any) -> Bias | None:
        """What the layer adds to attention scores for the distance between two tokens. Equal biases share a mask."""
        return _no_later_tokens if self.causal else None


class BERT(Family, model_type="bert"):
    """Its self-attention is given a `forward` that can join the three projections."""

    def encoder(self, model: Any) -> Any:
        for layer in model.base_model.encoder.layer:
            layer.attention.self.forward = partial(self._forward, layer.attention.self)  # A partial can be pickled.
        return model.base_model

    @staticmethod
    def _forward(module: Any, states: Tensor, *arguments: Any, call: Call | None = None, **options: Any) -> Any:
        if call is None:  # The stock model has been called.
            return type(module).forward(module, states, *arguments, **options)
        return _self_attention(module, (module.query, module.key, module.value), states, call), None


class RoBERTa(BERT, model_type="roberta"):
    head_transform = ("lm_head.dense", "lm_head.layer_norm")

    @property
    def positions(self) -> int:
        """Positions are numbered from the padding id plus one."""
        return self.config.max_position_embeddings - (self.config.pad_token_id or 0) - 1


class ELECTRA(Family, model_type="electra"):
    """The usual checkpoints are discriminators, which have no language-model head."""

    loader = AutoModel
    head_transform = ()

    def embed(self, encoder: Any, ids: Tensor, types: Tensor) -> Tensor:
        states = super().embed(encoder, ids, types)
        return encoder.embeddings_project(states) if hasattr(encoder, "embeddings_project") else states


class DistilBERT(Family, model_type="distilbert"):
    layers = "transformer.layer"
    head_transform = ("vocab_transform", "vocab_layer_norm")
    query_and_value = ("q_lin", "v_lin")
    block_outputs = ("attention.out_lin", "ffn.lin2")

    def embed(self, encoder: Any, ids: Tensor, types: Tensor) -> Tensor:
        return encoder.embeddings(input_ids=ids)


class MPNet(RoBERTa, model_type="mpnet"):
    """Its layers do not use `AttentionInterface`, so their self-attention is given a `forward` that does."""

    implementation = "eager"
    query_and_value = ("q", "v")
    block_outputs = ("attention.attn.o", "output.dense")
    embed = DistilBERT.embed

    def encoder(self, model: Any) -> Any:
        for layer in model.base_model.encoder.layer:
            layer.attention.attn.forward = partial(self._mpnet_forward, layer.attention.attn)
        self.buckets = _buckets(model.base_model.encoder.relative_position_bucket, max_distance=128)
        return model.base_model

    def run(self, encoder: Any, layer: Any, states: Tensor, positions: Tensor, call: Any) -> Tensor:
        return layer(states, attention_mask=call)[0]  # No other argument reaches the self-attention.

    def bias(self, encoder: Any, layer: Any) -> Bias:
        return _ByBucket(encoder.encoder.relative_attention_bias, self.buckets)

    @staticmethod
    def _mpnet_forward(module: Any, states: Tensor, call: Any = None, *arguments: Any, **options: Any) -> Any:
        if not isinstance(call, Call):  # The stock model has been called, and this is its mask.
            return type(module).forward(module, states, call, *arguments, **options)
        return (module.o(_self_attention(module, (module.q, module.k, module.v), states, call)),)


class ModernBERT(Family, model_type="modernbert"):
    layers = "layers"
    head_transform = ("head.dense", "head.norm")
    final_norm = "final_norm"
    query_and_value = ("Wqkv",)
    block_outputs = ("attn.Wo", "mlp.Wo")
    embed = DistilBERT.embed

    def run(self, encoder: Any, layer: Any, states: Tensor, positions: Tensor, call: Any) -> Tensor:
        rotation = encoder.rotary_emb(states, positions[None], layer.attention_type)
        return layer(states, position_embeddings=rotation, call=call)

    def bias(self, encoder: Any, layer: Any) -> Bias | None:
        is_local = layer.attention_type == "sliding_attention"
        return _WithinWindow(self.config.sliding_window, self.config.sliding_window) if is_local else None


class GPT2(Family, model_type="gpt2"):
    loader = generator = AutoModelForCausalLM
    layers = "h"
    head_transform: tuple[str, ...] = ()
    final_norm = "ln_f"
    query_and_value: tuple[str, ...] = ("c_attn",)
    block_outputs = ("attn.c_proj", "mlp.c_proj")
    causal = True
    summary_at = -1

    def encoder(self, model: Any) -> Any:
        model.base_model.register_forward_pre_hook(pass_on_request_for_maps, with_kwargs=True)
        return model.base_model

    def embed(self, encoder: Any, ids: Tensor, types: Tensor) -> Tensor:
        return encoder.drop(encoder.wte(ids) + encoder.wpe(torch.arange(ids.shape[1], device=ids.device)))


class Llama(GPT2, model_type="llama"):
    layers = "layers"
    final_norm = "norm"
    query_and_value = ("q_proj", "v_proj")
    block_outputs = ("self_attn.o_proj", "mlp.down_proj")

    @property
    def key_width(self) -> int:
        usual = self.config.hidden_size // self.config.num_attention_heads
        return self.config.num_key_value_heads * (getattr(self.config, "head_dim", None) or usual)

    def embed(self, encoder: Any, ids: Tensor, types: Tensor) -> Tensor:
        return encoder.embed_tokens(ids)

    def run(self, encoder: Any, layer: Any, states: Tensor, positions: Tensor, call: Any) -> Tensor:
        return layer(states, position_embeddings=encoder.rotary_emb(states, positions[None]), call=call)

    def window(self, layer: Any) -> int | None:
        """The size of the layer's sliding window, if it has one."""
        return None

    def bias(self, encoder: Any, layer: Any) -> Bias | None:
        if not (window := self.window(layer)):
            return super().bias(encoder, layer)
        return _WithinWindow(window - 1, ahead=0) if self.causal else _WithinWindow(window, window)


class Mistral(Llama, model_type="mistral"):
    def window(self, layer: Any) -> int | None:
        return self.config.sliding_window


class Qwen(Llama, model_type="qwen2"):
    def window(self, layer: Any) -> int | None:
        return layer.self_attn.sliding_window


class Gemma3(Llama, model_type="gemma3_text"):
    def window(self, layer: Any) -> int | None:
        """The layer's own is read, since releases of transformers differ in how a config counts a two-way window."""
        window = layer.self_attn.sliding_window
        return window and window - bool(self.config.use_bidirectional_attention)

    def run(self, encoder: Any, layer: Any, states: Tensor, positions: Tensor, call: Any) -> Tensor:
        rotation = encoder.rotary_emb(states, positions[None], layer.self_attn.layer_type)
        return layer(states, position_embeddings=rotation, call=call)


class T5(Family, model_type="t5"):
    """Rows have no opening token, so the closing one stands for them."""

    loader, generator = AutoModelForTextEncoding, AutoModelForSeq2SeqLM
    layers = "block"
    head_transform = ()
    final_norm = "final_layer_norm"
    query_and_value = ("q", "v")
    block_outputs = ("layer.0.SelfAttention.o", "layer.1.DenseReluDense.wo")
    decoder_block_outputs = ("layer.0.SelfAttention.o", "layer.2.DenseReluDense.wo")
    summary_at = -1

    @property
    def positions(self) -> int:
        return getattr(self.config, "n_positions", 512)

    @property
    def key_width(self) -> int:
        return self.config.num_heads * self.config.d_kv

    def encoder(self, model: Any) -> Any:
        self.buckets = _buckets(
            model.encoder.block[0].layer[0].SelfAttention._relative_position_bucket,
            num_buckets=self.config.relative_attention_num_buckets,
            max_distance=self.config.relative_attention_max_distance,
        )
        return model.encoder

    def embed(self, encoder: Any, ids: Tensor, types: Tensor) -> Tensor:
        return encoder.dropout(encoder.embed_tokens(ids))

    def run(self, encoder: Any, layer: Any, states: Tensor, positions: Tensor, call: Any) -> Tensor:
        return layer(states, position_bias=states.new_zeros(()), call=call)[0]  # Or it would make one of its own.

    def bias(self, encoder: Any, layer: Any) -> Bias:
        return _ByBucket(encoder.block[0].layer[0].SelfAttention.relative_attention_bias, self.buckets)


class BART(Family, model_type="bart"):
    loader, generator = AutoModel, AutoModelForSeq2SeqLM
    layers = "layers"
    head_transform = ()
    query_and_value = ("q_proj", "v_proj")
    block_outputs = ("self_attn.out_proj", "fc2")

    def encoder(self, model: Any) -> Any:
        return model.base_model.encoder

    def embed(self, encoder: Any, ids: Tensor, types: Tensor) -> Tensor:
        states = encoder.layernorm_embedding(encoder.embed_tokens(ids) + encoder.embed_positions(ids))
        return nn.functional.dropout(states, encoder.dropout, encoder.training)


FAMILIES |= {"xlm-roberta": RoBERTa, "qwen3": Qwen, "gemma": Llama}


class StockFamily(Family, model_type=None):
    """Stands in for the family of any other type. It holds what the config tells, and `stock.py` runs the layers."""

    is_stock = True
    implementation = None
    head_transform = ()

    def __init__(self, config: Any) -> None:
        kind = type(config)
        is_decoder = getattr(config, "is_decoder", False) or kind not in MODEL_FOR_MASKED_LM_MAPPING
        self.causal = kind in MODEL_FOR_CAUSAL_LM_MAPPING and is_decoder and not config.is_encoder_decoder
        if self.causal:
            self.loader = self.generator = AutoModelForCausalLM
        elif kind in MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING and config.is_encoder_decoder:
            self.loader, self.generator = AutoModel, AutoModelForSeq2SeqLM
        else:
            self.loader = AutoModel
        self.summary_at = -1 if self.generator else 0
        super().__init__(config)
        self.has_token_types = getattr(self.config, "type_vocab_size", 0) > 1

    @property
    def has_growing_states(self) -> bool:
        return True

    @property
    def positions(self) -> int:
        """RoBERTa's relatives count from 2, and so have 514 position embeddings for 512 tokens."""
        limits = (getattr(self.config, key, None) or 0 for key in ("max_position_embeddings", "max_seq_len"))
        count = next((limit for limit in limits if limit > 0), _USUAL_POSITIONS)
        return count - 2 if count % 64 == 2 else count

    @property
    def key_width(self) -> int:
        raise self.refusal("A prefix of keys and values needs")

    def encoder(self, model: Any) -> Any:
        for module in model.modules():
            if getattr(module, "layerdrop", 0):  # A skipped layer would shift the numbers of those above it.
                module.layerdrop = 0.0
            if self.config.model_type == "deberta" and hasattr(module, "disentangled_att_bias"):
                # It masks its scores with fp32's lowest number, which they could not hold under autocast.
                module.disentangled_att_bias = partial(_in_fp32, module.disentangled_att_bias)
        if model.config.is_encoder_decoder:
            return model.get_encoder()
        # OPT calls its base model's decoder directly, and a multimodal model's base also holds its other towers.
        return model.base_model.get_decoder() if self.causal else model.base_model

    def layers_of(self, stack: Any) -> list[nn.Module]:
        """The members of the largest list of modules. Of two that are as large, the first is the outer one."""
        lists = [module for module in stack.modules() if isinstance(module, nn.ModuleList)]
        if not lists:
            raise self.unusable("it has no list of layers")
        return list(max(lists, key=lambda layers: len(layers.state_dict())))

    def require_positions(self, tokens: int) -> None:
        if tokens > self.positions:
            raise MVPError(
                f"A row and its prompt take {tokens} positions, and a '{self.config.model_type}' model has "
                f"{self.positions}. Lower --data.max_length, or use a shorter prompt."
            )

    def unusable(self, cause: str) -> MVPError:
        return MVPError(f"A '{self.config.model_type}' model cannot be a backbone: {cause}. Use another type.")

    def refusal(self, what_needs: str, cure: str = "Use method/steered, method/lora or method/mvp") -> MVPError:
        """The error for something that only a family can do. `what_needs` begins its first sentence."""
        return MVPError(
            f"{what_needs} a model family, and the type '{self.config.model_type}' has none. {cure}, "
            f"name a family's module with --plugin, or use one of the types {', '.join(sorted(FAMILIES))}."
        )


def family_of(config: Any) -> Family:
    """The family of a config's type. An encoder's family does not cover its use as a decoder."""
    family = FAMILIES.get(config.model_type, StockFamily)
    if getattr(config, "is_decoder", False) and not family.causal:
        family = StockFamily
    if not hasattr(config.get_text_config(), "vocab_size"):
        raise MVPError(f"A '{config.model_type}' model does not read text. Name a language model as the backbone.")
    return family(config)


def _self_attention(module: Any, projections: Sequence[nn.Module], states: Tensor, call: Call) -> Tensor:
    size, dropout = module.attention_head_size, module.dropout.p * module.training
    query, keys, values = (tensor.squeeze(0) for tensor in project(projections, states))
    return call.attend(query.unflatten(1, (-1, size)), keys, values, size**-0.5, dropout).flatten(1)[None]


def _in_fp32(function: Callable[..., Tensor], *arguments: Any) -> Tensor:
    return at_least_fp32(torch.as_tensor(function(*arguments)))


def _no_later_tokens(distances: Tensor) -> Tensor:
    return torch.where(distances <= 0, 0.0, -torch.inf)[:, None]


@dataclass
class _WithinWindow:
    behind: int
    ahead: int

    def __call__(self, distances: Tensor) -> Tensor:
        return torch.where((-self.behind <= distances) & (distances <= self.ahead), 0.0, -torch.inf)[:, None]


def _buckets(bucket_of: Callable[..., Tensor], **limits: int) -> list[int]:
    """The bucket of each distance up to `max_distance`. A table spares an export the logarithm's rounding.

    It is made as the model loads: under an export's tracing, each of its numbers would become a node in every layer.
    """
    return bucket_of(torch.arange(-limits["max_distance"], limits["max_distance"] + 1), **limits).tolist()


@dataclass
class _ByBucket:
    embedding: nn.Module
    buckets: list[int]

    def __call__(self, distances: Tensor) -> Tensor:
        reach = len(self.buckets) // 2
        by_distance = self.embedding(send(torch.tensor(self.buckets), distances.device))
        return by_distance[distances.clamp(-reach, reach) + reach].permute(0, 3, 1, 2)
