"""Texts from generation packs. They share the backbone, and each has batches of its own."""

from collections.abc import Iterator, Sequence
from typing import cast

import torch

from mvp_lightning.decoding import Decoding
from mvp_lightning.packs.batches import Question, by_pack, inferring
from mvp_lightning.packs.manifest import require_generation
from mvp_lightning.packs.pack import Pack
from mvp_lightning.packs.stages import Share
from mvp_lightning.tasks.generation_model import GenerationModel


def require_decoding(packs: Sequence[Pack], asked: Decoding) -> None:
    if packs:
        require_generation((pack.manifest for pack in packs), asked)
    for pack in packs:
        pack.require_room(asked)


def generate(questions: Sequence[Question], batch_size: int, dtype: torch.dtype, asked: Decoding) -> Iterator[Share]:
    """For those of the questions whose packs generate. Each beam counts as a row of the batch."""
    places = (place for place, (pack, _) in enumerate(questions) if pack.generates)
    longest_first = sorted(places, key=lambda place: -questions[place].example.length)
    for pack, own in by_pack(questions, longest_first).items():
        model, decoding = cast(GenerationModel, pack.model), asked.over(pack.manifest.decoding)
        size = max(batch_size // (decoding.num_beams or 1), 1)
        for batch in (own[at : at + size] for at in range(0, len(own), size)):
            examples = [questions[place].example for place in batch]
            with inferring(model.backbone, dtype):
                answers = model.at_full_depth(model.generate(examples, decoding))
            yield Share(pack, batch, examples, answers)
