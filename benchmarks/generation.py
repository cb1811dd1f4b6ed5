"""New tokens a second with one pack, against stock transformers on the same batches."""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from benchmarks.turns import in_turns, ratio, summary, table
from benchmarks.workload import DEVICE
from mvp_lightning import Predictor, from_config

RECIPES = ("steered", "fast", "mvp")


def contenders(backbone: str, folder: Path, rows: int, batch_size: int, tokens: int) -> dict[str, Callable[[], None]]:
    """No text may end, so that all write the same number of tokens. The packs are untrained, which changes no time."""
    for recipe in RECIPES:
        module, data, _ = from_config("samsum", f"method/{recipe}", {"model.backbone": backbone, "data.train_rows": 8})
        module.prepare(data)
        module.save_pack(folder / recipe, recipe)
    split, predictor = data.splits.reported["validation"].sample(rows, 0), Predictor.load(*sorted(folder.iterdir()))
    texts, ours = [split.read(row)[0] for row in split.table], predictor.loaded.backbones[0].backbone
    stock = ours.family.generator.from_pretrained(backbone, dtype=torch.float32, use_kernels=False).to(DEVICE)
    stock.generation_config = ours.network.generation_config
    stock.generation_config.suppress_tokens = stock.generation_config.eos_token_id
    examples = sorted(predictor.pack(RECIPES[0]).examples(texts), key=lambda example: -example.length)
    sources, side = [torch.tensor(row.sequences[0].ids) for row in examples], "left" if ours.family.causal else "right"

    @torch.inference_mode()
    def plain() -> None:
        for batch in (sources[at : at + batch_size] for at in range(0, len(sources), batch_size)):
            ids = torch.nn.utils.rnn.pad_sequence(batch, True, -1, side).to(DEVICE)
            stock.generate(ids.clamp(min=0), attention_mask=(ids >= 0).long(), max_new_tokens=tokens).tolist()

    def packed(recipe: str) -> None:
        if any(row["finished"] for row in predictor.predict(texts, recipe, batch_size, max_new_tokens=tokens)):
            raise RuntimeError("A text has ended early, so the times cannot be compared.")

    return {"stock": plain} | {recipe: partial(packed, recipe) for recipe in RECIPES}


def _rate(tokens: int, work: Callable[[], None]) -> float:
    began = time.perf_counter()
    work()
    return tokens / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.generation", description=__doc__)
    parser.add_argument("--backbone", default="google-t5/t5-small")
    parser.add_argument("--rows", type=int, default=32, help="Of SAMSum.")
    parser.add_argument("--batch_size", type=int, default=16)
    parser.add_argument("--tokens", type=int, default=32, help="New ones for each row.")
    parser.add_argument("--turns", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        works = contenders(args.backbone, Path(scratch), args.rows, args.batch_size, args.tokens)
        rates = in_turns(
            {name: partial(_rate, args.rows * args.tokens, work) for name, work in works.items()}, args.turns
        )
    rows = ([name, summary(own, ".0f"), ratio(own, rates["stock"])] for name, own in rates.items())
    print(table([args.backbone, "Tokens a second", "Against stock"], rows))


if __name__ == "__main__":
    main()
