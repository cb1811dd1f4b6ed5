"""The grid of `sweep.yaml`, or some of it. Each cell is kept in a file, so a broken run goes on where it stopped."""

import argparse
import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import mean, stdev

from benchmarks.transfer import dialect, parties, rte
from mvp_lightning import atomic, configs

PARTS: dict[str, Callable[[Path, int, str | None], dict[str, float]]] = {
    "rte": rte.figures,
    "same_classes": lambda *cell: parties.Experiment(*cell).same_classes(),
    "different_classes": lambda *cell: parties.Experiment(*cell).different_classes(),
    "update": lambda *cell: parties.Experiment(*cell).update(),
    "dialect": dialect.figures,
}


def figures(part: str, seed: int, out: Path, backbone: str | None) -> dict[str, float]:
    in_sweep = {name: os.environ.pop(name) for name in ("WANDB_SWEEP_ID", "WANDB_RUN_ID") if name in os.environ}
    if not (cell := out / f"{part}-{seed}.json").is_file():  # Its fits are no trials of the agent's.
        atomic.write_json(cell, PARTS[part](out, seed, backbone))
    found = json.loads(cell.read_bytes())
    if in_sweep:
        import wandb

        os.environ.update(in_sweep)
        with wandb.init() as run:
            run.summary.update(found)
    return found


def summary(title: str, seeds: Sequence[Mapping[str, float]]) -> str:
    lines = [f"| {title} | Mean | Each seed |", "| --- | ---: | --- |"]
    for name in seeds[0]:
        each = [own[name] for own in seeds]
        spread = f" ± {stdev(each):.1f}" if len(each) > 1 else ""
        lines.append(f"| {name} | {mean(each):.1f}{spread} | {', '.join(f'{figure:.1f}' for figure in each)} |")
    return "\n".join(lines) + "\n"


def main() -> None:
    grid = configs.read_yaml(Path(__file__).with_name("sweep.yaml"))["parameters"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.transfer", description=__doc__)
    parser.add_argument("--part", nargs="+", choices=PARTS, default=grid["part"]["values"])
    parser.add_argument("--seed", nargs="+", type=int, default=grid["seed"]["values"])
    parser.add_argument("--backbone", help="Default: RoBERTa-base, and for merging and updating, that of `custom`.")
    parser.add_argument("--out", type=Path, default=Path("runs/transfer"))
    args = parser.parse_args()
    os.environ["MVP_CACHE_DIR"] = str(args.out.resolve() / "cache")  # `update` empties it.
    print(
        *(summary(part, [figures(part, seed, args.out, args.backbone) for seed in args.seed]) for part in args.part),
        sep="\n",
    )


if __name__ == "__main__":
    main()
