"""An MNLI pack on dialect rows, with and without a dialect pack that has seen only QNLI's texts."""

import os
from pathlib import Path

import pandas as pd

from benchmarks.transfer import rte
from mvp_lightning import Predictor, learn_dialect
from mvp_lightning.packs.manifest import read_manifest

TRAINING_ROWS, SCORED_ROWS = 800, 800


def parallel(name: str, split: str, rows: int, seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The same rows in standard English and in dialect."""
    root = Path(os.environ["MVP_DATA_DIR"])
    standard, dialect = (pd.read_parquet(root / own / f"{split}.parquet") for own in (name, f"{name}_aave"))
    dialect = dialect.sample(min(rows, len(dialect)), random_state=seed)
    return standard.set_index("idx").loc[dialect.idx], dialect


def figures(out: Path, seed: int, backbone: str | None) -> dict[str, float]:
    """`agreement` is with the answers for the standard rows, with no dialect pack."""
    [trial] = rte.finished(out, seed, backbone, "mnli")
    manifest, learned = read_manifest(pack := trial.run_dir.pack), out / f"seed{seed}" / "dialect"
    rows = dict(zip(["standard", "dialect"], parallel("mnli", "validation_matched", SCORED_ROWS), strict=True))
    if not learned.exists():
        texts = ([*own.question, *own.sentence] for own in parallel("qnli", "train", TRAINING_ROWS, seed))
        learn_dialect(*texts, backbone=manifest.backbone.name, out=learned, seed=seed)
    answers: dict[str, pd.Series] = {}
    for how, dialect in {"alone": None, "with the dialect pack": learned}.items():
        predictor = Predictor.load(pack, mixed_precision=True, dialect=dialect)
        answers |= {f"{name}, {how}": pd.DataFrame(predictor.predict(own)).label for name, own in rows.items()}
    wanted = {
        "accuracy": [manifest.labels[at] for at in rows["dialect"].label],
        "agreement": answers["standard, alone"],
    }
    return {
        f"{name}, {score}": 100 * (found == wanted[score]).mean() for name, found in answers.items() for score in wanted
    }
