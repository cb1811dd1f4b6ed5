"""Follows, in their folders, the trials that SLURM jobs or W&B agents run."""

import time
from collections.abc import Sequence
from multiprocessing.process import BaseProcess

from mvp_lightning.sweeps import processes
from mvp_lightning.sweeps.failures import Failures
from mvp_lightning.sweeps.progress import POLL_SECONDS, Progress
from mvp_lightning.sweeps.trials import Trial


def follow(
    workers: Sequence[BaseProcess], trials: Sequence[Trial], progress: Progress, failures: Failures | None = None
) -> None:
    """Report trials as they end. Those left when the workers have ended have failed."""
    left = list(trials)
    try:
        while any(worker.is_alive() for worker in workers):
            time.sleep(POLL_SECONDS)
            for trial in list(left):
                if (failure := failures.of(trial) if failures else None) or trial.finished:
                    left.remove(trial)
                    progress.end(trial, failure, left)
            progress.tick(left)
    finally:
        processes.stop(workers)
    for trial in left:
        cause = (failures and failures.of(trial)) or trial.obstacle or f"It did not finish (see {trial.run_dir.path})"
        progress.end(trial, None if trial.finished else cause)
