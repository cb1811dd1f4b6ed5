"""From other tasks' packs to RTE: the trials of `sweeps/transfer.yaml`."""

import json
from pathlib import Path

from mvp_lightning.sweeps.sweep import Sweep
from mvp_lightning.sweeps.trials import Trial


def finished(out: Path, seed: int, backbone: str | None, *benchmarks: str) -> list[Trial]:
    flags = [f"--model.backbone={backbone}"] if backbone else []
    (sweep := Sweep(["transfer"], out / "runs", flags, seeds=[seed], benchmarks=benchmarks)).run()
    return sweep.trials()


def figures(out: Path, seed: int, backbone: str | None) -> dict[str, float]:
    found = {}
    for trial in finished(out, seed, backbone):
        if trial.settings["data"]["name"] == "rte":
            built_on = [word.removeprefix("model.") for word in trial.label.split() if "run:" in word]
            results = json.loads(trial.run_dir.metrics.read_bytes())
            found[" ".join(built_on) or "alone"] = 100 * results["metrics"]["validation"]["accuracy"]
    return found
