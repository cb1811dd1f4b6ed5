"""The accuracy of merged packs, on SQuAD's questions labelled with their article. It resumes if stopped."""

import argparse
from pathlib import Path
from statistics import mean

import pandas as pd

from benchmarks.own_files import sets
from mvp_lightning import Predictor, fit, merge

ROWS, PARTIES = 1320, 4
CALIBRATION_ROWS, GATE_ROWS = 100, 132


class Experiment:
    """One seed's packs. The seed also draws the rows and the parties' shares."""

    def __init__(self, out: Path, seed: int, backbone: str | None) -> None:
        self.folder, self.seed, self.backbone = out / f"seed{seed}", seed, backbone
        if not ((data := out / "data") / "test.csv").is_file():
            sets.write_set("squad", data)
        self.rows = _read(data / "2000.csv").sample(ROWS, random_state=seed)
        self.dev, self.test = _read(data / "dev.csv"), _read(data / "test.csv")
        self.labels = list(self.rows.label.drop_duplicates().sample(frac=1, random_state=seed))

    def accuracies(self) -> dict[str, float]:
        same = [self.rows[at::PARTIES] for at in range(PARTIES)]
        different = [self.rows[self.rows.label.isin(self.labels[at::PARTIES])] for at in range(PARTIES)]
        whole = self._scores({"one pack of all the rows": self._fit(self.rows, self.folder / "whole")})
        return whole | self._merged("same", same) | self._merged("different", different)

    def _merged(self, classes: str, shares: list[pd.DataFrame]) -> dict[str, float]:
        home, few = self.folder / classes, self.dev[self.dev.label.isin(self.labels)][:GATE_ROWS]
        parties = {f"party {at}": self._fit(rows, home / str(at)) for at, rows in enumerate(shares)}
        merged = {"merged": home / "merged", "merged with a gate": home / "fitted"}
        for out, rows in zip(merged.values(), [{}, {"inputs": list(few.text), "labels": list(few.label)}], strict=True):
            if not out.exists():
                merge(*parties.values(), out=out, **rows)  # type: ignore[arg-type]
        scores = self._scores(parties | merged)
        scores = {"best single pack": max(map(scores.pop, parties))} | scores
        return {f"{classes} classes, {name}": score for name, score in scores.items()}

    def _fit(self, rows: pd.DataFrame, run_dir: Path) -> Path:
        held_out = self.dev[self.dev.label.isin(rows.label)][:CALIBRATION_ROWS]
        settings = {"seed_everything": self.seed, "ckpt_path": "last", "model.method": "fast"}
        settings |= {"model.quick_scores": True, "trainer.enable_progress_bar": False}
        fit(rows, held_out, text="text", label="label", backbone=self.backbone, run_dir=run_dir, settings=settings)
        return run_dir

    def _scores(self, packs: dict[str, Path]) -> dict[str, float]:
        predictor = Predictor.load(packs, mixed_precision=True)
        found = predictor.predict(list(self.test.text))
        if len(packs) == 1:
            found = [dict.fromkeys(packs, row) for row in found]
        return {name: 100 * (self.test.label == [row[name]["label"] for row in found]).mean() for name in packs}


def _read(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.transfer", description=__doc__)
    parser.add_argument("--seed", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--backbone", help="Default: that of `custom`.")
    parser.add_argument("--out", type=Path, default=Path("runs/transfer"))
    args = parser.parse_args()
    seeds = [Experiment(args.out, seed, args.backbone).accuracies() for seed in args.seed]
    print("| Accuracy | Mean | Each seed |\n| --- | ---: | --- |")
    for name in seeds[0]:
        each = [own[name] for own in seeds]
        print(f"| {name} | {mean(each):.1f} | {', '.join(f'{score:.1f}' for score in each)} |")


if __name__ == "__main__":
    main()
