"""The words of the vocabulary that lie nearest to prompts at the input."""

import torch
import torch.nn.functional as F
from torch import Tensor

from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.model.method import Method
from mvp_lightning.model.prompts import PromptBank, one_word_rows, ordinary_tokens

ROWS_AT_ONCE = 4096


@torch.no_grad()
def nearest_words(backbone: Backbone, method: Method) -> list[list[str]]:
    """Return, for each prompt at the input, the token nearest to each of its own. Other prompts stand for no words.

    Nearness is the cosine with a token's state after the embedding layer, less the mean of all tokens' states.
    """
    banks = [module for module in method.modules() if isinstance(module, PromptBank)]
    prompts = [prompt for bank in banks if bank.is_at_input for prompt in bank.prompts()]
    if not prompts:
        return []
    tokens = ordinary_tokens(backbone)
    parts = (tokens[at : at + ROWS_AT_ONCE] for at in range(0, len(tokens), ROWS_AT_ONCE))
    states = torch.cat([_embedded(backbone, part) for part in parts])
    centre = states.mean(0)
    words = F.normalize(states - centre)
    nearest = [((prompt.float() - centre) @ words.T).argmax(1).tolist() for prompt in prompts]
    return [[str(backbone.tokenizer.decode([tokens[at]])).strip() for at in places] for places in nearest]


def _embedded(backbone: Backbone, tokens: list[int]) -> Tensor:
    states, rows = backbone.embed(one_word_rows(backbone, tokens))
    return rows.pad(states)[:, -1].float()
