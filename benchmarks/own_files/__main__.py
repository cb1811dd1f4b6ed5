"""`make bench-accuracy`. Each run's answers are kept in a file, so a broken benchmark goes on where it stopped."""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.own_files import sets
from benchmarks.own_files.peers import MINILM_L3, PEERS, Trial
from benchmarks.own_files.report import report
from mvp_lightning import Predictor, atomic, fit

_MINILM = {"model.backbone": "sentence-transformers/all-MiniLM-L6-v2", "model.method": "fast"}
_TEMPLATE = {"data.template": "{text} This is about <mask>."}
_WORDS = {"data.label_words": "names", "model.method.pooling": "first"}
OURS: dict[str, dict[str, Any]] = {
    "custom": {},
    "custom_unlabelled": {},
    "fast": {"model.method": "fast"},
    "custom_e5": {"extends": "custom_e5"},
    "custom_l3": {"model.backbone": MINILM_L3},
    "fast_e5": {"extends": "custom_e5", "model.method": "fast", "model.method.entry": 0.84},
    "fast_l3": {"model.backbone": MINILM_L3, "model.method": "fast"},
    "minilm": _MINILM,
    "minilm_template": _MINILM | _TEMPLATE,
    "roberta_template": {"model.backbone": "FacebookAI/roberta-base"} | _TEMPLATE | _WORDS,
}
"""The shipped configs, `custom` on SetFit's smallest encoder, and the candidates that `custom` was chosen over."""


def answers(contender: str, folder: Path, size: str, seed: int, args: argparse.Namespace) -> list[str]:
    """`dev.csv` serves the peers to choose their regularisation, and a pack only to calibrate its scores."""
    train, texts = folder / f"{size}.csv", sets.read(folder / f"{args.split}.csv")[0]
    if contender in PEERS:
        trial = Trial(sets.read(train), sets.read(folder / "dev.csv"), texts, seed, args.setfit_steps)
        return list(map(str, PEERS[contender](trial)))
    settings = {"ckpt_path": "last", "data.eval_rows": 16, "trainer.enable_progress_bar": False, **OURS[contender]}
    if contender.endswith("_unlabelled"):
        settings["data.unlabelled"] = pd.DataFrame({"text": sets.read(folder / "2000.csv")[0]})
    run_dir, settings["seed_everything"] = folder / "runs" / f"{contender}-{size}", seed
    fit(train, folder / "dev.csv", text="text", label="label", run_dir=run_dir, settings=settings)
    return [row["label"] for row in Predictor.load(run_dir, mixed_precision=True).predict(texts)]


def are_right(contender: str, name: str, size: str, seed: int, args: argparse.Namespace) -> list[bool]:
    if not ((folder := args.out / name / f"seed{seed}") / "test.csv").is_file():
        sets.write_set(name, folder, seed)
    limit = f"-{args.setfit_steps}" if args.setfit_steps and contender.startswith("setfit") else ""
    if not (file := folder / f"{contender}{limit}-{size}-{args.split}.json").is_file():
        atomic.write_json(file, answers(contender, folder, size, seed, args))
    labels = sets.read(folder / f"{args.split}.csv")[1]
    return [found == label for found, label in zip(json.loads(file.read_bytes()), labels, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.own_files")
    add, usual = parser.add_argument, ["custom", "setfit", "embeddings", "tf_idf"]
    add("contenders", nargs="*", default=usual, help=f"The first is compared with the rest. {[*OURS, *PEERS]}")
    add("--split", choices=["dev", "test"], default="test", help="Choose on dev, and report test.")
    add("--sets", nargs="+", choices=sets.NAMES, default=sets.NAMES)
    add("--sizes", nargs="+", choices=sets.SIZES, default=sets.SIZES)
    add("--seeds", nargs="+", type=int, default=[0, 1, 2], help="Each has other training rows.")
    add("--setfit_steps", type=int, help="Stop SetFit after so many. On many classes it takes thousands.")
    add("--out", type=Path, default=Path("runs/bench/own_files"))
    args = parser.parse_args()
    for size in args.sizes:
        right = {
            contender: {
                name: np.array([are_right(contender, name, size, seed, args) for seed in args.seeds])
                for name in args.sets
            }
            for contender in args.contenders
            if size == "8" or not (contender.startswith("setfit") or contender.endswith("_unlabelled"))
        }
        print(report(sets.SIZES[size], right), end="\n\n")


if __name__ == "__main__":
    main()
