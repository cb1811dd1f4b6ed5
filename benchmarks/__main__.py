"""`make bench`."""

import argparse
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from benchmarks.workload import DEVICE, Setup
from mvp_lightning import atomic
from mvp_lightning.runs.placement import device_name

PARTS = {  # Each contender's process imports this file, and imports take memory, so they are named here.
    "training": "benchmarks.training",
    "prediction": "benchmarks.prediction",
    "serving": "benchmarks.serving.suite",
}
OPTIONAL = ("int8", "staged", "steered", "mvp", "lora", "prompt_50")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("--backbone", default="FacebookAI/roberta-base")
    parser.add_argument("--batches", type=int, default=128 if DEVICE.type == "cuda" else 32, help="Of 16 rows each.")
    parser.add_argument("--turns", type=int, default=3, help="How often each contender is timed.")
    parser.add_argument("--out", type=Path, default=Path("runs/bench"), help="Gets each part's figures and tables.")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), help="Default: all.")
    parser.add_argument("--skip", nargs="+", choices=OPTIONAL, default=[], help="Contenders to leave out.")
    args = parser.parse_args()
    setup = Setup(args.backbone, args.batches, args.turns, args.out, args.skip)
    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "transformers", "peft", "lightning"))
    for name in filter(args.only.__contains__, PARTS):  # Training first: a process inherits its parent's peak memory.
        part = import_module(PARTS[name])
        results = {"backbone": args.backbone, "device": device_name(DEVICE)} | part.measure(setup)
        atomic.write_json(args.out / f"{name}.json", results)
        text = f"{args.backbone} on {results['device']}; {versions}.\n\n{part.report(results, args.out)}\n"
        atomic.write_text(args.out / f"{name}.md", text)
        print(text, flush=True)


if __name__ == "__main__":
    main()
