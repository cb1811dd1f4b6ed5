"""Checks, as a model loads, that running it a layer at a time gives the outputs of its own `forward`."""

from typing import Any

import torch
from torch import Tensor

from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.backbone.stock import MODES
from mvp_lightning.errors import MVPError, first_line
from mvp_lightning.tokens import Tokens

MAX_ERROR, MAX_QUANTISED_ERROR = 3e-4, 0.1
"""The largest distance between two final states of a token, as a share of their length."""
_LENGTHS = (24, 7)


def probe_rows(vocabulary: int, positions: int) -> list[Tokens]:
    """Two rows of arbitrary tokens. Their lengths differ, so that padding shows."""
    half = vocabulary // 2
    return [Tokens([half + (length + 7 * at) % half for at in range(min(length, positions))]) for length in _LENGTHS]


@torch.no_grad()
def stock_states(model: Any, rows: list[Tokens]) -> Tensor:
    """The final states, `(tokens, dim)`, that the model's own `forward` gives each row alone."""
    network = model.get_encoder() if model.config.is_encoder_decoder else model.base_model
    options = {"use_cache": False} if getattr(model.config.get_text_config(), "use_cache", False) else {}
    return torch.cat([network(input_ids=torch.tensor([row.ids], device=model.device), **options)[0][0] for row in rows])


def require_stock_outputs(backbone: Backbone, rows: list[Tokens], expected: Tensor, is_quantised: bool) -> None:
    """Raises `MVPError` if the backbone's states differ. One with no family is left in the first mode that agrees."""
    family, difference = backbone.family, ""
    for mode in MODES if backbone.stock else [None]:
        if backbone.stock and mode:
            backbone.stock.mode = mode
        try:
            with backbone.frozen():
                states = backbone.final_states(rows)[0]
            error = float(((states - expected).norm(dim=1) / expected.norm(dim=1)).max())
        except (RuntimeError, TypeError, ValueError, AttributeError, LookupError) as failure:
            difference = f"it fails with {type(failure).__name__}: {first_line(failure):.200}"
            continue
        if error <= (MAX_QUANTISED_ERROR if is_quantised else MAX_ERROR):
            return
        difference = f"its final states are off by {error:.2%}"
    if backbone.stock:
        raise backbone.stock.family.unusable(f"when it is run a layer at a time, {difference}")
    kind = backbone.config.model_type
    raise MVPError(
        f"The family {type(family).__name__} from '{type(family).__module__}' does not give the stock '{kind}' model's "
        f"outputs ({difference}). Correct it, or leave it out: the model then runs with no family."
    )
