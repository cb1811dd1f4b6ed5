"""The methods that MVP is compared with."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from mvp_lightning.backbone.attention import Context
from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.errors import MVPError
from mvp_lightning.model.method import Branches, Method
from mvp_lightning.model.mvp import MVP
from mvp_lightning.model.plan import Encoded
from mvp_lightning.model.prompts import MAX_PROMPT_TOKENS, common_tokens


def _checked(option: str, value: int) -> int:
    if not 1 <= value <= MAX_PROMPT_TOKENS:
        raise MVPError(f"--model.method.{option} must be from 1 to {MAX_PROMPT_TOKENS}, not {value}.")
    return value


class Classifier(Method):
    """The head alone."""

    def __init__(self) -> None:
        super().__init__()


class ZeroShot(Classifier):
    """A written prompt: the template and the label words as they are, with no training."""

    needs_mask = True
    trains = False


class Full(Classifier):
    """Every weight of the encoder."""

    alters_backbone = replaces_backbone = True

    def attach(self, backbone: Backbone) -> None:
        backbone.require_plain_weights()
        backbone.network.requires_grad_(True)


class BitFit(Classifier):
    """The encoder's biases (Ben Zaken et al. 2022)."""

    alters_backbone = True

    def attach(self, backbone: Backbone) -> None:
        biases = [weight for name, weight in backbone.network.named_parameters() if name.endswith(".bias")]
        if not biases:
            raise MVPError(f"BitFit trains biases, and '{backbone.config.model_type}' has none. Try method/lora.")
        for weight in biases:
            weight.requires_grad_(True)


class LoRA(Method):
    """Low-rank updates of the query and value projections (Hu et al. 2021), through peft.

    Args:
        rank: Rank of each update.
        alpha: Updates are scaled by alpha / rank.
        targets: The layers to adapt, by their names or the ends of their paths, such as [q_proj, mlp.down_proj].
            Default: the query and value projections.
    """

    alters_backbone = True

    def __init__(self, rank: int = 8, alpha: int = 16, targets: Sequence[str] | None = None) -> None:
        super().__init__()
        self.rank, self.alpha = _checked("rank", rank), _checked("alpha", alpha)
        if targets is not None and (isinstance(targets, str) or not targets):
            raise MVPError(f"--model.method.targets must be a list of layers' names, not {targets!r}.")
        self.targets = targets

    def attach(self, backbone: Backbone) -> None:
        from peft import LoraConfig, inject_adapter_in_model  # Slow to import, and no other method needs it.

        targets = backbone.lora_targets(self.targets)
        transposed = any(isinstance(module, Conv1D) for module in backbone.network.modules())
        config = LoraConfig(r=self.rank, lora_alpha=self.alpha, target_modules=targets, fan_in_fan_out=transposed)
        inject_adapter_in_model(config, backbone.network)


class Bottleneck(nn.Module):
    """A residual bottleneck that starts as the identity."""

    def __init__(self, dim: int, width: int) -> None:
        super().__init__()
        self.down, self.up = nn.Linear(dim, width), nn.Linear(width, dim)
        nn.init.zeros_(self.up.weight)
        nn.init.zeros_(self.up.bias)

    def forward(self, states: Tensor) -> Tensor:
        return states + self.up(nn.functional.gelu(self.down(states)))

    def forward_hook(self, module: nn.Module, inputs: Any, output: Tensor) -> Tensor:
        if output.dtype != torch.float32:
            return self(output)
        with torch.autocast(output.device.type, enabled=False):  # The layer was kept out of fp16, which it overflows.
            return self(output)


class Adapter(Method):
    """A bottleneck after each layer's attention and after its feed-forward block (Houlsby et al. 2019).

    Args:
        width: Size of each bottleneck.
    """

    alters_backbone = True

    def __init__(self, width: int = 136) -> None:
        super().__init__()
        self.width = _checked("width", width)

    def attach(self, backbone: Backbone) -> None:
        self.adapters = nn.ModuleList()
        for index, layer in enumerate(backbone.layers):
            for path in backbone.block_outputs(index):
                self.adapters.append(adapter := Bottleneck(backbone.dim, self.width))
                layer.get_submodule(path).register_forward_hook(adapter.forward_hook)


class Prefix(Method):
    """Learned keys and values at every layer (Li and Liang 2021). They take no positions from the text.

    Args:
        length: Keys and values for each layer.
    """

    def __init__(self, length: int = 4) -> None:
        super().__init__()
        self.length = _checked("length", length)

    def attach(self, backbone: Backbone) -> None:
        self.prefix = nn.Parameter(torch.zeros(backbone.depth, 2, self.length, backbone.family.key_width))

    @torch.no_grad()
    def initialise(self, backbone: Backbone) -> None:
        """Start from the keys and values of real words, as Li and Liang advise."""
        for prefix, layer in zip(self.prefix, backbone.trace(common_tokens(backbone, self.length)), strict=True):
            assert layer.keys is not None and layer.values is not None  # `attach` has refused a model with no family.
            prefix.copy_(torch.stack([layer.keys[:, -1], layer.values[:, -1]]))

    def contexts(self, layer: int, rows: int) -> Sequence[Context]:
        keys, values = self.prefix[layer, :, None].expand(-1, rows, -1, -1)
        return [Context(keys, values, keys.new_ones(rows, self.length, dtype=torch.bool))]


class Prompt(MVP):
    """One virtual prompt (Section 3.1). Label words read the mask token, as in the other baselines.

    Args:
        length: Tokens in the prompt.
    """

    def __init__(self, length: int = 50) -> None:
        super().__init__(lengths=[_checked("length", length)])

    def attach(self, backbone: Backbone) -> None:
        super().attach(backbone)
        self.causal = backbone.family.causal

    def read(self, encoded: Encoded) -> Branches:
        # A decoder's text comes before the prompt, and cannot see it.
        answer = encoded.prompts[:, -1] if self.causal else encoded.mask[:, 0]
        tokens = None if encoded.tokens is None else encoded.tokens[:, 0]
        return Branches.single(encoded.summary[:, 0] + encoded.prompts.mean(1), answer, tokens)
