"""Four tasks as a user would have them: CSV files of texts and label names."""

import os
from pathlib import Path

import datasets
import pandas as pd

from mvp_lightning import configs

SIZES = {"8": "8 rows a class", "2000": "2,000 rows"}
SCORED_ROWS = 800
_SOURCES = {  # Hub name, text, label, and the split that is reported.
    "sst2": ("nyu-mll/glue:sst2", "sentence", "label", "validation"),
    "ag_news": ("fancyzhx/ag_news", "text", "label", "test"),
    "go_emotions": ("google-research-datasets/go_emotions:simplified", "text", "labels", "validation"),
    "squad": ("rajpurkar/squad", "question", "title", None),
}
NAMES = list(_SOURCES)


def write_set(name: str, folder: Path, seed: int = 0) -> None:
    """`8.csv` and `2000.csv`, which the seed draws, `dev.csv` from other training rows to choose on, and `test.csv`."""
    train, reported = rows_of(name, "train"), _SOURCES[name][3]
    if reported:
        test = rows_of(name, reported)
    else:  # SQuAD's other split is about other articles.
        test, train = train[:SCORED_ROWS], train[SCORED_ROWS:]
    dev, train = train[:SCORED_ROWS], train[SCORED_ROWS:]
    known = set(train[:2000].label)
    train = train.sample(frac=1, random_state=seed) if seed else train
    parts = {"8": train.groupby("label").head(8), "2000": train[:2000], "dev": dev, "test": test}
    folder.mkdir(parents=True, exist_ok=True)
    for part, rows in parts.items():
        rows = rows[rows.label.isin(known)]
        rows[: None if part in SIZES else SCORED_ROWS].to_csv(folder / f"{part}.csv", index=False)


def read(path: Path) -> tuple[list[str], list[str]]:
    rows = pd.read_csv(path, dtype=str, keep_default_na=False)
    return list(rows.text), list(rows.label)


def rows_of(name: str, split: str) -> pd.DataFrame:
    hub, text, label, _ = _SOURCES[name]
    if root := os.environ.get("MVP_DATA_DIR"):
        table = pd.read_parquet(Path(root, name, f"{split}.parquet"))
    else:
        table = datasets.load_dataset(*hub.split(":"), split=split).to_pandas()
    rows = pd.DataFrame({"text": table[text].str.strip(), "label": table[label]})
    if name == "go_emotions":
        rows = rows[rows.label.map(len) == 1].assign(label=lambda single: single.label.str[0])
    if name != "squad":
        rows["label"] = rows.label.map(configs.read_yaml(configs.find(name))["data"]["labels"].__getitem__)
    return rows.drop_duplicates("text").sample(frac=1, random_state=0)
