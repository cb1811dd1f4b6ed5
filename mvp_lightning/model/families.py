"""What differs between model families: where things are, and how many positions there are."""

from dataclasses import dataclass

from transformers import PretrainedConfig

from mvp_lightning.errors import MVPError


@dataclass(frozen=True)
class Family:
    head_transform: tuple[str, ...]
    """The language-model head's dense layer and LayerNorm, as paths in the masked language model."""
    positions_follow_padding_id: bool
    """RoBERTa numbers positions from the padding id plus one, which leaves fewer of them."""
    layers: str = "encoder.layer"
    query_and_value: tuple[str, ...] = ("query", "value")
    """Where LoRA goes."""
    block_outputs: tuple[str, ...] = ("attention.output.dense", "output.dense")
    """The last products of a layer's two blocks, where adapters go."""

    def positions(self, config: PretrainedConfig) -> int:
        reserved = (config.pad_token_id or 0) + 1 if self.positions_follow_padding_id else 0
        return config.max_position_embeddings - reserved


_ROBERTA = Family(("lm_head.dense", "lm_head.layer_norm"), positions_follow_padding_id=True)
_BERT = Family(
    ("cls.predictions.transform.dense", "cls.predictions.transform.LayerNorm"), positions_follow_padding_id=False
)
FAMILIES = {"roberta": _ROBERTA, "xlm-roberta": _ROBERTA, "bert": _BERT}


def family_of(config: PretrainedConfig) -> Family:
    kind = f"{config.model_type} decoder" if getattr(config, "is_decoder", False) else config.model_type
    if kind not in FAMILIES:
        raise MVPError(f"Models of type '{kind}' are not supported. Use one of: {', '.join(FAMILIES)}.")
    return FAMILIES[kind]
