"""Training speed and memory. Each contender runs in a process of its own, so that peak memory is its own too."""

import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import worker
from benchmarks.turns import in_turns, ratio, summary, table
from benchmarks.workload import (
    BATCH,
    DEVICE,
    DTYPE,
    POOL,
    Row,
    Setup,
    Workload,
    best_seconds,
    sorted_pool,
    spread,
    variations,
)
from mvp_lightning.backbone.products import has_onednn

NAMES = {
    "fast": "Fast recipe",
    "int8": "Fast recipe, int8",
    "staged": "Staged recipe",
    "steered": "Steered recipe",
    "mvp": "The paper's recipe",
    "full": "Full fine-tuning",
    "lora": "peft LoRA",
    "prompt_50": "peft prompt tuning, 50",
}
RIVALS = [("fast", "full"), ("int8", "full"), ("fast", "lora"), ("steered", "lora"), ("mvp", "prompt_50")]
CACHED = ("fast", "int8", "staged")
"""The others keep nothing from one epoch to the next, so one epoch gives their rate."""
LARGE_BATCH, EPOCHS = 64, 5
NO_CACHE = ("--cache.memory_gb=0", "--cache.disk_gb=0")


def measure(setup: Setup) -> dict[str, Any]:
    pool = sorted_pool("mnli", setup.backbone, max(POOL, setup.batches * BATCH), BATCH)
    batches, longest = spread(pool, setup.batches), sorted_pool("mnli", setup.backbone, POOL, LARGE_BATCH)[:1]
    names = [name for name in NAMES if name not in setup.skip and (name != "int8" or has_onednn(DEVICE))]
    works = {name: Workload("mnli", setup.backbone, batches, EPOCHS if name in CACHED else 1) for name in names}
    contenders: dict[str, Any] = {name: partial(_trained, name, work) for name, work in works.items()}
    speed = in_turns(contenders | {"help": _help_seconds}, setup.turns)
    large = Workload("mnli", setup.backbone, longest, 1)
    return {
        "help_seconds": speed.pop("help"),
        "speed": speed,
        "precision": str(DTYPE).removeprefix("torch."),
        "memory": {"fast": _trained("fast", large, *NO_CACHE), "lora": _trained("lora", large)},
        **_scaling(setup.backbone, spread(pool, max(1, setup.batches // 8))),
    }


def _trained(name: str, work: Workload, *flags: str) -> dict[str, Any]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        found = process.submit(worker.measure, name, work, *flags).result()
    epochs = ", ".join(f"{seconds:.1f}" for seconds in found["seconds"])
    print(f"{work.benchmark}, {name}, {len(work.rows)} rows: epochs end at {epochs} s", file=sys.stderr)
    return found | {"rows": len(work.rows)}


def _help_seconds() -> float:
    command = [sys.executable, "-m", "mvp_lightning", "fit", "--help"]
    return best_seconds(lambda: subprocess.run(command, check=True, capture_output=True), 1)


def _scaling(backbone: str, batches: list[list[Row]]) -> dict[str, Any]:
    """The larger set has the same lengths, since longer rows would take more time and memory whatever their number."""
    budget = round(0.0025 * len(batches) * BATCH, 2)  # A third of what the larger set needs.
    sets = (Workload("mnli", backbone, variations(batches, times), 1) for times in (1, 10))
    flags = (f"--cache.memory_gb={budget}", "--cache.disk_gb=0", "--model.fit_head=false")
    return {"budget_gb": budget, "scaling": [_trained("fast", work, *flags) for work in sets]}


def rates(runs: list[dict[str, Any]], epochs: int) -> list[float]:
    """Rows a second over so many epochs, in each turn."""
    return [run["rows"] * len(ends := run["seconds"][:epochs]) / ends[-1] for run in runs]


def report(results: dict[str, Any], out: Path) -> str:
    speed, (small, large) = results["speed"], results["scaling"]
    ours, theirs = (results["memory"][name]["peak_gb"] for name in ("fast", "lora"))
    each = [
        [
            *(NAMES[name], summary(rates(runs, 1)), summary(rates(runs, EPOCHS)) if name in CACHED else ""),
            f"{max(run['peak_gb'] for run in runs):.1f}",
        ]
        for name, runs in speed.items()
    ]
    leads = [
        [f"{NAMES[one]} / {NAMES[other]}", *(ratio(rates(speed[one], n), rates(speed[other], n)) for n in (1, EPOCHS))]
        for one, other in RIVALS
        if one in speed and other in speed
    ]
    per_row, growth = rates([small], 1)[0] / rates([large], 1)[0], large["peak_gb"] - small["peak_gb"]
    others = [
        ("Fast recipe's peak memory against LoRA's, batch 64, no cache", f"{ours:.1f} GB against {theirs:.1f} GB"),
        ("Its time a row with ten times the rows", f"{per_row:.2f}x"),
        (f"Its further peak memory then, with a cache of {results['budget_gb']} GB", f"{growth:.2f} GB"),
        ("`mvp fit --help`, s", summary(results["help_seconds"], ".2f")),
    ]
    epochs, title = ["1 epoch", f"{EPOCHS} epochs"], f"Rows a second, in {results['precision']}"
    tables = [([title, *epochs, "Peak GB"], each), (["Speed-up", *epochs], leads), (["", ""], others)]
    return "\n\n".join(table(*parts) for parts in tables)  # type: ignore[arg-type]
