"""`make bench-accuracy`. Each cell is kept in a file of its own, so a broken run goes on where it stopped."""

import argparse
import json
from pathlib import Path
from statistics import mean

from benchmarks.own_files import sets
from benchmarks.own_files.peers import PEERS
from mvp_lightning import Predictor, atomic, fit

_MINILM = {"model.backbone": "sentence-transformers/all-MiniLM-L6-v2"}
_TEMPLATE = {"data.template": "{text} This is about <mask>."}
_WORDS = {"data.label_words": "names", "model.method.pooling": "first"}
OURS = {
    "custom": {},
    "minilm": _MINILM,
    "minilm_template": _MINILM | _TEMPLATE,
    "roberta_template": {"model.backbone": "FacebookAI/roberta-base"} | _TEMPLATE | _WORDS,
}
"""The default, and the candidates that it was chosen over."""


def accuracy(contender: str, folder: Path, size: str, split: str) -> float:
    """`dev.csv` serves the peers to choose their regularisation, and a pack only to calibrate its scores."""
    train, (texts, labels) = folder / f"{size}.csv", sets.read(folder / f"{split}.csv")
    if contender in PEERS:
        found = PEERS[contender](sets.read(train), sets.read(folder / "dev.csv"), texts)
    else:
        settings = {"ckpt_path": "last", "data.eval_rows": 16, "trainer.enable_progress_bar": False, **OURS[contender]}
        run_dir = folder / "runs" / f"{contender}-{size}"
        fit(train, folder / "dev.csv", text="text", label="label", run_dir=run_dir, settings=settings)
        found = [row["label"] for row in Predictor.load(run_dir, mixed_precision=True).predict(texts)]
    return 100 * mean(float(ours == right) for ours, right in zip(found, labels, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.own_files")
    parser.add_argument("contenders", nargs="*", default=[*PEERS, "custom"], help=", ".join([*PEERS, *OURS]))
    parser.add_argument("--split", choices=["dev", "test"], default="test", help="Choose on dev, and report test.")
    parser.add_argument("--sizes", nargs="+", choices=sets.SIZES, default=sets.SIZES)
    parser.add_argument("--out", type=Path, default=Path("runs/bench/own_files"))
    args = parser.parse_args()
    lines = [f"| Rows | | {' | '.join(sets.NAMES)} | Mean |", "| --- | --- " + "| ---: " * (len(sets.NAMES) + 1) + "|"]
    for size in args.sizes:
        for contender in (name for name in args.contenders if (name, size) != ("setfit", "2000")):
            scores = []
            for name in sets.NAMES:
                if not ((folder := args.out / name) / "test.csv").is_file():
                    sets.write_set(name, folder)
                if not (cell := folder / f"{contender}-{size}-{args.split}.json").is_file():
                    atomic.write_json(cell, accuracy(contender, folder, size, args.split))
                scores.append(json.loads(cell.read_bytes()))
            lines.append(f"| {size} | {contender} | {' | '.join(f'{x:.1f}' for x in [*scores, mean(scores)])} |")
    print("\n".join(lines))


if __name__ == "__main__":
    main()
