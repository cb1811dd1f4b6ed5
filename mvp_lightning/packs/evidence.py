"""The words that counted for and against an answer.

A linear head that reads a text's mean states adds up one term for each token. So the terms are exact, and need no
further pass. A token's state also reflects its neighbours, so a word's weight is that of the word in its context.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import regex
import torch

from mvp_lightning.data.examples import Example
from mvp_lightning.data.template import Encoder
from mvp_lightning.model.depths import Depths
from mvp_lightning.model.text_pass import TextPass
from mvp_lightning.tasks.task_model import Output, TaskModel

Evidence = list[dict[str, Any]]
"""Words with their `text`, `start`, `end` and `weight`: from the most in favour of the answer to the most against."""
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_LETTERS = rf"(?:(?!{_UNSPACED})\w)+"
_WORD = regex.compile(rf"{_LETTERS}(?:['\u2019]{_LETTERS})*")
"""In scripts without spaces, each token counts as a word."""
_PUNCTUATION = regex.compile(r"[\p{P}\s]*")


def token_weights(
    model: TaskModel, output: Output, examples: Sequence[Example], texts: TextPass
) -> list[list[list[float]]]:
    """Divide each row's margin among its tokens, and return a list of weights for each of its windows.

    What the head adds whatever the text, such as its bias, is shared evenly, so that a neutral token weighs about 0.

    Args:
        model: It must be one that `Pack.require_evidence` accepts.
        output: What it made of the `examples`.
        examples: The rows.
        texts: Their finished pass, which has kept its tokens' states.
    """
    task, gates = model.task, output.branches.log_weights.exp()
    contrasts = task.contrast(output.mixed)
    logits = (gates[..., None] * task.branch_logits(model.backbone, output.branches)).sum(1)
    shares = dict(zip((row.key for row in texts.batch), texts.token_shares(model.method.plan().view), strict=True))
    if isinstance(model.method, Depths):
        shares = {key: model.method.standardised_shares(own) for key, own in shares.items()}
    rows = []
    for example, contrast, own in zip(examples, contrasts, logits, strict=True):
        direction = contrast @ task.head.weight.float()
        windows = [shares[window.key] @ direction / len(example.sequences) for window in example.sequences]
        rest = (contrast @ own - torch.cat(windows).sum()) / example.length
        rows.append([(window + rest).tolist() for window in windows])
    return rows


def weighed_words(encoder: Encoder, text: str, windows: Sequence[Sequence[float]]) -> Evidence:
    """Add up the weights of each word's tokens. Special tokens, a template's words and punctuation are left out."""
    first, fixed = encoder.start_of_last([[]]), encoder.max_length - encoder.room
    weights = [weight for window in windows for weight in window[first : first + len(window) - fixed]]
    totals: dict[tuple[int, int], float] = defaultdict(float)
    for span, weight in zip(_word_of_each_token(encoder, text), weights, strict=False):
        totals[span] += weight
    words = [
        {"text": text[start:end], "start": start, "end": end, "weight": weight}
        for (start, end), weight in sorted(totals.items(), key=lambda item: -item[1])
    ]
    return [word for word in words if not _PUNCTUATION.fullmatch(str(word["text"]))]


def _word_of_each_token(encoder: Encoder, text: str) -> Iterator[tuple[int, int]]:
    """Yield, for each token, the start and end of its word. Words that share a token count as one."""
    [(_, space)], text = encoder.slots, encoder.shortened(text)
    [offsets] = encoder.tokenised([space + text], return_offsets_mapping=True)["offset_mapping"]
    word_at = {at: match.span() for match in _WORD.finditer(text) for at in range(*match.span())}
    words: list[list[int]] = []
    of_tokens = []
    for start, end in offsets:
        start, end = max(start - len(space), 0), max(end - len(space), 0)
        start = end - len(text[start:end].lstrip())
        if start < end:
            start, end = word_at.get(start, (start, end))[0], word_at.get(end - 1, (start, end))[1]
        if words and start < words[-1][1]:
            words[-1][1] = max(end, words[-1][1])
        else:
            words.append([start, end])
        of_tokens.append(words[-1])
    return ((start, end) for start, end in of_tokens)
