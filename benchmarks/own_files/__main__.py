"""`make bench-accuracy`. Each run's answers are kept in a file, so a broken benchmark goes on where it stopped."""

import argparse
import json
from itertools import product
from operator import eq
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.own_files import sets
from benchmarks.own_files.peers import MINILM_L3, PEERS, Trial
from benchmarks.own_files.report import report
from mvp_lightning import Predictor, atomic, fit

OURS: dict[str, dict[str, Any]] = {
    "custom": {},
    "custom_unlabelled": {},
    "fast": {"model.method": "fast"},
    "custom_e5": {"extends": "custom_e5"},
    "fast_l3": {"model.backbone": MINILM_L3, "model.method": "fast"},
}
"""The shipped configs, prompts in place of the depths, and those on SetFit's smallest encoder."""


class Case(NamedTuple):
    contender: str
    size: str
    seed: int


def trained(case: Case, folder: Path) -> Path:
    """`dev.csv` serves the peers to choose their regularisation, and a pack only to calibrate its scores."""
    settings = {"ckpt_path": "last", "data.eval_rows": 16, "trainer.enable_progress_bar": False, **OURS[case.contender]}
    if case.contender.endswith("_unlabelled"):
        pd.DataFrame({"text": sets.read(folder / "2000.csv")[0]}).to_csv(folder / "unlabelled.csv", index=False)
        settings["data.unlabelled"] = str(folder / "unlabelled.csv")
    run_dir, settings["seed_everything"] = folder / "runs" / f"{case.contender}-{case.size}", case.seed
    fit(folder / f"{case.size}.csv", folder / "dev.csv", text="text", label="label", run_dir=run_dir, settings=settings)
    return run_dir


def are_right(name: str, cases: list[Case], args: argparse.Namespace) -> dict[Case, list[bool]]:
    """Return whether each case answers each scored row of a set rightly. The packs share their passes over those."""
    files, runs = {}, {}
    for case in cases:
        if not ((folder := args.out / name / f"seed{case.seed}") / "test.csv").is_file():
            sets.write_set(name, folder, case.seed)
        texts, labels = sets.read(folder / f"{args.split}.csv")  # They are the same for every seed.
        limit = f"-{args.setfit_steps}" if args.setfit_steps and case.contender.startswith("setfit") else ""
        files[case] = file = folder / f"{case.contender}{limit}-{case.size}-{args.split}.json"
        if not file.is_file() and case.contender in PEERS:
            train, dev = sets.read(folder / f"{case.size}.csv"), sets.read(folder / "dev.csv")
            answers = PEERS[case.contender](Trial(train, dev, texts, case.seed, args.setfit_steps))
            atomic.write_json(file, list(map(str, answers)))
        elif not file.is_file():
            runs[case] = trained(case, folder)
    if runs:
        predictor = Predictor.load({f"pack{at}": run for at, run in enumerate(runs.values())})
        rows = predictor.predict(texts)
        for case, pack in zip(runs, predictor.tasks, strict=True):
            atomic.write_json(files[case], [(row[pack] if len(runs) > 1 else row)["label"] for row in rows])
    return {case: list(map(eq, json.loads(file.read_bytes()), labels)) for case, file in files.items()}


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
    cases = [
        case
        for case in map(Case._make, product(args.contenders, args.sizes, args.seeds))
        if case.size == "8" or not (case.contender.startswith("setfit") or case.contender.endswith("_unlabelled"))
    ]
    found = {name: are_right(name, cases, args) for name in args.sets}
    for size in args.sizes:
        right = {
            contender: {
                name: np.array([found[name][Case(contender, size, seed)] for seed in args.seeds]) for name in found
            }
            for contender in dict.fromkeys(case.contender for case in cases if case.size == size)
        }
        print(report(sets.SIZES[size], right), end="\n\n")


if __name__ == "__main__":
    main()
