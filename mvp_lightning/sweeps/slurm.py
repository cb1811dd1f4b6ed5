"""Runs trials in an array of SLURM jobs, each a worker that claims one trial after another."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from mvp_lightning import configs
from mvp_lightning.errors import MVPError
from mvp_lightning.sweeps import processes
from mvp_lightning.sweeps.failures import Failures
from mvp_lightning.sweeps.progress import Progress
from mvp_lightning.sweeps.remote import follow
from mvp_lightning.sweeps.trials import Trial

MOST_JOBS = 16
LOGS = "slurm"


def sbatch_command(worker: Sequence[str], jobs: int, gpus_per_trial: int, out: Path) -> list[str]:
    logs = str(out / LOGS).replace("%", "%%")
    options = [f"--array=1-{jobs}", f"--gpus-per-node={gpus_per_trial}", f"--cpus-per-task={4 * gpus_per_trial}"]
    script = configs.shipped("slurm") / "sweep.sbatch"
    return ["sbatch", "--wait", *options, f"--output={logs}/%A_%a.log", str(script), *worker]


def submit(command: Sequence[str], trials: Sequence[Trial], progress: Progress, out: Path, submission: str) -> None:
    """Returns when the jobs have ended. They outlive this process, as a login may not last."""
    if not shutil.which("sbatch"):
        raise MVPError("There is no `sbatch` here. Run this on a SLURM login node, or with the local launcher.")
    (out / LOGS).mkdir(parents=True, exist_ok=True)
    print(f"The jobs log to {out / LOGS}. They go on if this command is stopped; `scancel` stops them.", flush=True)
    follow([processes.start_command(command, {})], trials, progress, Failures(submission))
