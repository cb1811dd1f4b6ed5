"""How well `custom` finds wrong labels, keeps a precision, picks rows and flags other topics: see docs/trust.md."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.own_files import sets
from mvp_lightning import Predictor, atomic, fit
from mvp_lightning.packs.batches import Request
from mvp_lightning.tasks.classification import Classification
from mvp_lightning.tasks.precision import precision_steps, score_needed

ROWS, FLIPPED, LOOKED_AT, FRESH_ROWS = 500, 40, 60, 800
PICKED = 100
PRECISION, POOL_ROWS, DRAWS, HELD_OUT_ROWS = 0.95, 3000, 100, (50, 100, 250, 1000)
SMALL_ENCODER = {"model.backbone": "sentence-transformers/all-MiniLM-L6-v2"}
RESUMED = {"ckpt_path": "last"}
UNSCORED: dict[str, Any] = {"data.splits": []}


def trained(rows: pd.DataFrame, run_dir: Path, **settings: Any) -> Predictor:
    run_dir.parent.mkdir(parents=True, exist_ok=True)
    rows.to_csv(file := run_dir.with_suffix(".csv"), index=False)
    return fit(file, name=run_dir.name, run_dir=run_dir, settings=RESUMED | settings)


def wrong_labels(out: Path) -> dict[str, Any]:
    """On two of AG News's four topics, since the labels of the other two are often arguable."""
    rows = sets.rows_of("ag_news", "train")
    names = sorted(set(rows.label))[::2]
    rows, flipped = rows[rows.label.isin(names)][:ROWS].reset_index(drop=True), np.arange(FLIPPED) * (ROWS // FLIPPED)
    rows.loc[flipped, "label"] = rows.label[flipped].map(dict(zip(names, names[::-1], strict=True)))
    trained(rows, out / "flipped")
    lines = pd.read_csv(out / "flipped/mistakes.csv").line[:LOOKED_AT]
    return {"labels": names, "found": int(np.isin(lines - 2, flipped).sum())}


def precision(out: Path) -> dict[str, Any]:
    """One pack for each set predicts a pool of rows. Held-out sets are drawn from the pool, and the rest is fresh."""
    figures = {}
    for name in sets.NAMES:
        predictions, labels = _pool(name, out / f"pool_{name}")
        figures[name] = {"accuracy": mean(row["label"] == y for row, y in zip(predictions, labels, strict=True))}
        figures[name] |= {str(rows): _fresh_precision(predictions, labels, rows) for rows in HELD_OUT_ROWS}
    return figures


def _pool(name: str, run_dir: Path) -> tuple[list[Any], list[str]]:
    if not (file := run_dir.with_suffix(".json")).is_file():
        rows = sets.rows_of(name, "train")
        predictor, pool = trained(rows[:ROWS], run_dir, **SMALL_ENCODER, **UNSCORED), rows[ROWS : ROWS + POOL_ROWS]
        atomic.write_json(file, [predictor.predict(pool.text), list(pool.label)])
    predictions, labels = json.loads(file.read_bytes())
    return predictions, labels


def _fresh_precision(predictions: list[Any], labels: list[str], rows: int) -> dict[str, Any]:
    """Over all the draws: the precision, the share of rows answered, and the draws whose own precision fell short."""
    answers = np.array([row["label"] for row in predictions])
    scores, is_right = np.array([max(row["scores"].values()) for row in predictions]), answers == labels
    generator, given, right, short = np.random.default_rng(rows), 0, 0, 0
    for _ in range(DRAWS):
        held, fresh = np.split(generator.permutation(len(labels)), [rows])
        steps = precision_steps(Classification, [predictions[at] for at in held], [[labels[at]] for at in held])
        needed = {label: score_needed(steps, label, PRECISION) for label in set(answers)}
        answered = fresh[scores[fresh] >= [needed[label] for label in answers[fresh]]]
        given, right = given + len(answered), right + int(is_right[answered].sum())
        short += int(is_right[answered].sum() < PRECISION * len(answered))
    share = given / DRAWS / (len(labels) - rows)
    return {"precision": right / given if given else None, "answered": share, "draws short": short}


def cost(out: Path) -> dict[str, Any]:
    """The CPU time of the whole command from an empty cache, with every row trained on and with some held out.

    Short texts are the worst case, since further models share the pass over the text.
    """

    def seconds(*flags: str) -> float:
        with TemporaryDirectory() as scratch:
            sets.rows_of("sst2", "train")[:ROWS].to_csv(file := Path(scratch, "sst2.csv"), index=False)
            fitting = ["fit", "--config=custom", f"--data.train={file}", f"--run_dir={Path(scratch, 'run')}", *flags]
            command, variables = [sys.executable, "-m", "mvp_lightning", *fitting], {"MVP_CACHE_DIR": scratch}
            before = os.times()
            subprocess.run(command, check=True, capture_output=True, env=os.environ | variables)
            return os.times().children_user - before.children_user

    return {
        recipe: {"every row": seconds(flag), "held out": seconds(flag, "--data.folds=null", "--data.refit=false")}
        for recipe, flag in ((name, f"--model.method={name}") for name in ("depths", "fast", "steered"))
    }


def picking(out: Path) -> dict[str, Any]:
    """The accuracy after some random rows, and after as many again that are picked or random."""
    found = {}
    for name in sets.NAMES:
        rows, runs = sets.rows_of(name, "train"), {}
        fresh, rows = rows[:FRESH_ROWS], rows[FRESH_ROWS:]
        for seed in range(3):
            drawn = rows.sample(11 * PICKED, random_state=seed)
            first, pool = drawn[:PICKED], drawn[PICKED:]
            runs["first", seed] = out / "picking" / name / f"first{seed}"
            places = trained(first, runs["first", seed], **SMALL_ENCODER, **UNSCORED).pick(pool.text, PICKED)
            for how, further in (("picked", pool.iloc[places]), ("random", pool[:PICKED])):
                runs[how, seed] = out / "picking" / name / f"{how}{seed}"
                trained(pd.concat([first, further]), runs[how, seed], **SMALL_ENCODER, **UNSCORED)
        scores = dict(zip(runs, _accuracies(list(runs.values()), fresh), strict=True))
        found[name] = {how: mean(scores[how, seed] for seed in range(3)) for how in ("first", "picked", "random")}
    return found


def _accuracies(runs: list[Path], rows: pd.DataFrame) -> list[float]:
    answers = Predictor.load(*runs).predict(rows.text)
    return [mean(row[run.name]["label"] == y for row, y in zip(answers, rows.label, strict=True)) for run in runs]


def unfamiliar(out: Path) -> dict[str, Any]:
    """Each quarter of the articles is left out in turn."""
    return {f"quarter{quarter}": _flagged(out / f"quarter{quarter}", quarter) for quarter in range(4)}


def _flagged(run_dir: Path, quarter: int) -> dict[str, Any]:
    rows = sets.rows_of("squad", "train")
    fresh, rows, left_out = rows[:FRESH_ROWS], rows[FRESH_ROWS:], sorted(set(rows.label))[quarter::4]
    predictor = trained(rows := rows[~rows.label.isin(left_out)], run_dir, **UNSCORED)
    pack, likeness, is_other = predictor.pack(), np.zeros(len(fresh)), fresh.label.isin(left_out).to_numpy()
    for _, requests, _, answers, *_ in predictor.run(Request(pack, (text,), at) for at, text in enumerate(fresh.text)):
        places = [request.key for request in requests]
        assert pack.model.familiarity
        assert answers.embeddings is not None
        likeness[places] = pack.model.familiarity.likeness(answers.embeddings, [0] * len(places)).numpy()
    flagged = {"other topics": (likeness[is_other] < 0).mean(), "trained topics": (likeness[~is_other] < 0).mean()}
    return flagged | {"auroc": roc_auc_score(is_other, -likeness), "rows": len(rows), "others": int(is_other.sum())}


PARTS = {part.__name__: part for part in (wrong_labels, precision, cost, picking, unfamiliar)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.trust")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), help="Default: all.")
    parser.add_argument("--out", type=Path, default=Path("runs/bench/trust"), help="A finished part is kept here.")
    args = parser.parse_args()
    for name in args.only:
        if not (file := args.out / f"{name}.json").is_file():
            atomic.write_json(file, PARTS[name](args.out))
        print(name, file.read_text())


if __name__ == "__main__":
    main()
