"""Merging and updating `custom` packs, on SQuAD's questions labelled with their article."""

import os
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from unittest.mock import patch

import pandas as pd
from lightning import Trainer

from benchmarks.own_files import sets
from mvp_lightning import Predictor, fit, merge

FIRST_ROWS, ALL_ROWS, PARTIES = 1200, 1320, 4
CALIBRATION_ROWS, GATE_ROWS, BRIEF_STEPS = 100, 132, 40


class Experiment:
    """One seed's packs. The seed also draws the rows, the parties' shares and the class that comes late."""

    def __init__(self, out: Path, seed: int, backbone: str | None) -> None:
        self.folder, self.seed, self.backbone = out / f"seed{seed}", seed, backbone
        if not ((data := out / "data") / "test.csv").is_file():
            sets.write_set("squad", data)
        self.rows = _read(data / "2000.csv").sample(ALL_ROWS, random_state=seed)
        self.dev, self.test = _read(data / "dev.csv"), _read(data / "test.csv")
        self.labels = list(self.rows.label.drop_duplicates().sample(frac=1, random_state=seed))

    def update(self) -> dict[str, float]:
        """The first training finds the text cache empty, and the others find its rows there."""
        if (home := self.folder / "update").exists():
            shutil.rmtree(home)  # A resumed run's time would be too short.
        shutil.rmtree(os.environ["MVP_CACHE_DIR"], ignore_errors=True)
        late = next(name for name in self.labels if (self.rows.label == name).sum() <= ALL_ROWS - FIRST_ROWS)
        old, seconds = self.rows[self.rows.label != late][:FIRST_ROWS], dict[str, float]()
        start = {"model.init_from": home / "first"}
        brief = start | {"trainer.max_steps": BRIEF_STEPS}
        runs: dict[str, Mapping[str, object]] = {"first": {}, "updated": start, "brief": brief, "afresh": {}}
        for name, settings in runs.items():
            with _timed(seconds, f"{name}, whole call"), _training_timed(seconds, f"{name}, training"):
                self._fit(old if name == "first" else self.rows, home / name, settings)
        shares = {
            f"{name}, % of the first {part}": 100 * seconds[f"{name}, {part}"] / seconds[f"first, {part}"]
            for name in ("updated", "brief")
            for part in ("training", "whole call")
        }
        scores = self._scores({name: home / name for name in runs})
        return scores | {f"{name}, s": spent for name, spent in seconds.items()} | shares

    def same_classes(self) -> dict[str, float]:
        return self._merged("same", [self.rows[at::PARTIES] for at in range(PARTIES)])

    def different_classes(self) -> dict[str, float]:
        """No two parties have a class in common."""
        shares = [self.rows[self.rows.label.isin(self.labels[at::PARTIES])] for at in range(PARTIES)]
        return self._merged("different", shares)

    def _merged(self, name: str, shares: list[pd.DataFrame]) -> dict[str, float]:
        home, few = self.folder / name, self.dev[self.dev.label.isin(self.labels)][:GATE_ROWS]
        parties = {f"party {at}": self._fit(rows, home / str(at)) for at, rows in enumerate(shares)}
        merged = {"merged": home / "merged", "merged with rows": home / "fitted"}
        for out, rows in zip(merged.values(), [{}, {"inputs": list(few.text), "labels": list(few.label)}], strict=True):
            if not out.exists():
                merge(*parties.values(), out=out, **rows)  # type: ignore[arg-type]
        scores = self._scores(parties | merged)
        return {"best party": max(map(scores.pop, parties))} | scores

    def _fit(self, rows: pd.DataFrame, run_dir: Path, own: Mapping[str, object] | None = None) -> Path:
        held_out = self.dev[self.dev.label.isin(rows.label)][:CALIBRATION_ROWS]
        settings = {"seed_everything": self.seed, "ckpt_path": "last", "model.method": "fast", **(own or {})}
        settings |= {"model.quick_scores": True, "trainer.enable_progress_bar": False}
        fit(rows, held_out, text="text", label="label", backbone=self.backbone, run_dir=run_dir, settings=settings)
        return run_dir

    def _scores(self, packs: dict[str, Path]) -> dict[str, float]:
        found = Predictor.load(packs, mixed_precision=True).predict(list(self.test.text))
        return {name: 100 * (self.test.label == [row[name]["label"] for row in found]).mean() for name in packs}


@contextmanager
def _timed(seconds: dict[str, float], name: str) -> Iterator[None]:
    """In CPU time, which other work on the machine changes little."""
    began = time.process_time()
    yield
    seconds[name] = time.process_time() - began


def _training_timed(seconds: dict[str, float], name: str) -> AbstractContextManager[object]:
    """`Trainer.fit` alone: the text's pass, the head's fit and the epochs."""
    return patch.object(Trainer, "fit", _timed(seconds, name)(Trainer.fit))


def _read(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, dtype=str, keep_default_na=False)
