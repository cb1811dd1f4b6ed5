"""Learns a dialect pack from the same texts in a standard language and in a dialect, with no labels.

The edits learn to give each token that two such texts share the state that it has in the standard one.
"""

import math
import random
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from itertools import cycle, islice
from pathlib import Path

import torch
from torch import Tensor

from mvp_lightning.atomic import require_writable
from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.backbone.lower_layers import encode_lower, lower_pass
from mvp_lightning.backbone.passes import run
from mvp_lightning.backbone.precision import best_precision
from mvp_lightning.backbone.preparing import prepare
from mvp_lightning.data.template import Encoder
from mvp_lightning.errors import MVPError
from mvp_lightning.files.inputs import Inputs
from mvp_lightning.kinds import Texts
from mvp_lightning.packs.backbones import BackboneSource
from mvp_lightning.packs.dialect import DialectEdits, write_dialect
from mvp_lightning.packs.loading import find_device
from mvp_lightning.progress import Progress
from mvp_lightning.tokens import Tokens

RANK, RATE, BATCH_SIZE, MIN_STEPS, MAX_LENGTH = 4, 3e-3, 16, 100, 256
TEMPLATE = "{text} <mask>."
"""Packs read their answer at a mask, so the edits must have seen one."""
_INPUTS = Inputs.of("text")


def learn_dialect(
    standard: Iterable[str],
    dialect: Iterable[str],
    *,
    backbone: str | Path,
    out: str | Path,
    device: str | None = None,
    seed: int = 0,
) -> None:
    """Write a dialect pack, as `mvp dialect` does. `Predictor.load` takes it as `dialect`.

    Args:
        standard: Texts in the standard language.
        dialect: The same texts in the dialect. A pair with an empty text is left out.
        backbone: That of the packs which it will go in front of: a hub name or a folder.
        out: A new folder.
        device: Default: CUDA if there is one.
        seed: For the edits' start and the order of the texts.
    """
    out = require_writable(out, "Give the dialect pack a new folder.")
    pairs, on = _pairs(standard, dialect), find_device(device)
    random.Random(seed).shuffle(pairs)
    model, found = BackboneSource(str(backbone)).load()
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        edits = DialectEdits(model, RANK)
    edits.initialise(model)
    _train(model.to(on), edits.to(on), pairs)
    if not all(weight.isfinite().all() for weight in edits.parameters()):
        raise MVPError("The weights are no longer finite, so no dialect pack was written.")
    write_dialect(out, edits.state_dict(), RANK, found)


def _pairs(standard: Iterable[str], dialect: Iterable[str]) -> list[tuple[Texts, Texts]]:
    if isinstance(standard, str) or isinstance(dialect, str):
        raise MVPError("Pass two lists of texts, not single texts.")
    ours, theirs = (list(map(_INPUTS.texts, texts)) for texts in (standard, dialect))
    if len(ours) != len(theirs):
        raise MVPError(f"There are {len(ours)} standard texts and {len(theirs)} in dialect. Give each text in both.")
    pairs = [pair for pair in zip(ours, theirs, strict=True) if all(map(_INPUTS.has_text, pair))]
    if all(one == other for one, other in pairs):
        raise MVPError("No dialect text differs from its standard one, so there is nothing to learn.")
    return pairs


@torch.enable_grad()
def _train(backbone: Backbone, edits: DialectEdits, pairs: Sequence[tuple[Texts, Texts]]) -> None:
    """One epoch, or as many as make `MIN_STEPS`."""
    family, device, depth = backbone.family, backbone.device.type, len(edits.layers)
    encoder = Encoder(backbone.tokenizer, _INPUTS, TEMPLATE, min(MAX_LENGTH, family.positions), family.causal)
    in_bf16 = best_precision(device) == "bf16-mixed"
    prepare(backbone, torch.bfloat16 if in_bf16 else torch.float32, backbone.device, trains=True)
    steps, rows = max(MIN_STEPS, math.ceil(len(pairs) / BATCH_SIZE)), cycle(pairs)
    optimiser, progress = torch.optim.Adam(edits.parameters(), RATE), Progress("Learning the dialect", steps, "steps")
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, steps)
    for _ in range(steps):
        standard, dialect = (encoder(texts)[0] for texts in zip(*islice(rows, BATCH_SIZE), strict=True))
        with torch.autocast(device, torch.bfloat16, in_bf16):
            wanted = encode_lower(backbone, standard, depth)
            backbone.dialect = edits
            found = run(backbone, lower_pass(backbone, dialect, depth))
            backbone.dialect = None
        ours, theirs = shared_tokens(dialect, standard)
        optimiser.zero_grad()
        (found[ours] - wanted[theirs]).float().square().sum(-1).mean().backward()
        optimiser.step()
        schedule.step()
        progress.advance()


def shared_tokens(ours: Sequence[Tokens], theirs: Sequence[Tokens]) -> Tensor:
    """`(2, shared)`: their places among each batch's tokens."""
    places, here, there = [], 0, 0
    for one, other in zip(ours, theirs, strict=True):
        blocks = SequenceMatcher(None, one.ids, other.ids, autojunk=False).get_matching_blocks()
        places += [(here + a + step, there + b + step) for a, b, size in blocks for step in range(size)]
        here, there = here + len(one.ids), there + len(other.ids)
    return torch.tensor(places, dtype=torch.long).view(-1, 2).T
