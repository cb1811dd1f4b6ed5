"""A tiny model of each family, with random weights."""

import torch
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForMaskedLM,
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
)

_BERT = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 4, "intermediate_size": 48}
_IDS = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
_SLIDING = {"use_sliding_window": True, "sliding_window": 8, "max_window_layers": 1}
_DECODER = _BERT | {"num_key_value_heads": 2, "head_dim": 8}
_WINDOWS = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
GENERATORS = ("t5", "bart", "gpt2", "llama", "qwen2", "qwen3")
SHAPES = {
    "bart": (
        AutoModel,
        {"d_model": 32, "encoder_layers": 3, "decoder_layers": 1, "encoder_ffn_dim": 48, "init_std": 0.2},
    ),
    "bert": (AutoModelForMaskedLM, _BERT),
    "distilbert": (AutoModelForMaskedLM, {"dim": 32, "n_layers": 3, "n_heads": 4, "hidden_dim": 48}),
    "electra": (AutoModel, _BERT | {"embedding_size": 16}),
    "gemma": (AutoModelForCausalLM, _DECODER),
    "gemma3_text": (AutoModelForCausalLM, _DECODER | _WINDOWS),
    "mistral": (AutoModelForCausalLM, _DECODER | {"sliding_window": 8}),
    "gpt2": (AutoModelForCausalLM, {"n_embd": 32, "n_layer": 3, "n_head": 4}),
    "llama": (AutoModelForCausalLM, _BERT | {"num_key_value_heads": 2, "tie_word_embeddings": False}),
    "modernbert": (AutoModelForMaskedLM, _BERT | {"local_attention": 8, "global_attn_every_n_layers": 3}),
    "mpnet": (AutoModel, _BERT),  # With no language-model head, like the sentence encoders.
    "qwen2": (AutoModelForCausalLM, _BERT | {"num_key_value_heads": 2, "tie_word_embeddings": True}),
    "qwen3": (AutoModelForCausalLM, _BERT | {"num_key_value_heads": 2, "head_dim": 4} | _SLIDING),
    "roberta": (AutoModelForMaskedLM, _BERT),
    "t5": (AutoModel, {"d_model": 32, "d_kv": 4, "d_ff": 48, "num_layers": 3, "num_heads": 4}),
    "xlm-roberta": (AutoModelForMaskedLM, _BERT),
}
_WIDE = {"hidden_size": 64, "num_attention_heads": 2, "intermediate_size": 96, "initializer_range": 0.1}
WIDE_HEADS = {
    **dict.fromkeys(SHAPES, _WIDE),
    **{
        name: _WIDE | {"num_key_value_heads": 1, "head_dim": 32}
        for name in ("gemma", "gemma3_text", "mistral", "qwen3")
    },
    "bart": {"encoder_attention_heads": 1},
    "distilbert": {"n_heads": 1, "hidden_dim": 64},
    "gpt2": {"n_head": 1},
    "t5": {"d_kv": 32},
}
"""For each family, the options that give it heads as wide as the CPU's kernels need."""
STOCK_SHAPES = {
    "albert": (AutoModelForMaskedLM, _BERT | {"embedding_size": 16}),
    "bloom": (AutoModelForCausalLM, {"hidden_size": 32, "n_layer": 3, "n_head": 4}),
    "convbert": (AutoModelForMaskedLM, _BERT | {"embedding_size": 32}),
    "deberta": (AutoModelForMaskedLM, _BERT | {"relative_attention": True, "pos_att_type": ["c2p", "p2c"]}),
    "deberta-v2": (AutoModelForMaskedLM, _BERT | {"relative_attention": True, "conv_kernel_size": 3}),
    "gemma2": (AutoModelForCausalLM, _DECODER | _WINDOWS),
    "gpt_neox": (AutoModelForCausalLM, _BERT),
    "mixtral": (AutoModelForCausalLM, _DECODER | {"num_local_experts": 4}),
    "mt5": (AutoModel, SHAPES["t5"][1]),
    "opt": (AutoModelForCausalLM, _BERT | {"ffn_dim": 48, "word_embed_proj_dim": 32, "init_std": 0.2}),
    "phi": (AutoModelForCausalLM, _BERT),
    "roformer": (AutoModel, _BERT),
}
"""Types that have no family."""


def write_family(family, tokenizer_dir, folder, **options):
    """Returns the stock module whose layers run. `options` go into the config."""
    loader, shape = (SHAPES | STOCK_SHAPES)[family]
    model = _written(family, loader, shape | options, tokenizer_dir, folder)
    return model.encoder if model.config.is_encoder_decoder else model.base_model


def write_generator(family, tokenizer_dir, folder):
    loader, shape = (SHAPES | STOCK_SHAPES)[family]
    if loader is not AutoModelForCausalLM:
        decoder = {"decoder_layers": 3, "decoder_ffn_dim": 48} if family == "bart" else {"decoder_start_token_id": 1}
        loader, shape = AutoModelForSeq2SeqLM, shape | decoder
    _written(family, loader, shape, tokenizer_dir, folder)


def stock_generator(folder):
    has_encoder = AutoConfig.from_pretrained(folder).is_encoder_decoder
    return (AutoModelForSeq2SeqLM if has_encoder else AutoModelForCausalLM).from_pretrained(folder)


def _written(family, loader, shape, tokenizer_dir, folder):
    tokenizer = AutoTokenizer.from_pretrained(tokenizer_dir)
    if loader is AutoModelForCausalLM:  # As GPT-2's: no mask, and no special tokens around a text.
        tokenizer.backend_tokenizer.post_processor = None
        tokenizer.mask_token = None
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, vocab_size=len(tokenizer), **{"initializer_range": 0.2} | _IDS | shape)
    model = loader.from_config(config).eval()
    model.save_pretrained(folder), tokenizer.save_pretrained(folder)
    return model
