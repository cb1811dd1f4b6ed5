"""Runs trials on this machine, side by side on its GPUs."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from filelock import BaseFileLock, FileLock, Timeout

from mvp_lightning.sweeps import processes
from mvp_lightning.sweeps.failures import Failures
from mvp_lightning.sweeps.fitting import start_fit, why_unfinished
from mvp_lightning.sweeps.progress import POLL_SECONDS, Progress
from mvp_lightning.sweeps.slots import Slot
from mvp_lightning.sweeps.trials import Trial

CLAIM = ".sweep.lock"


@dataclass
class _Running:
    trial: Trial
    slot: Slot
    process: BaseProcess
    claim: BaseFileLock


class LocalRunner:
    """Machines that share the folder split the trials by themselves: each takes those that no other has claimed.

    With `submission`, this is one of several workers. They share their failures, and each exits when it can claim
    nothing. No trial is lost by that: the worker that holds a backbone goes on to the trials that wait for it.
    """

    def __init__(self, free: list[Slot], progress: Progress, submission: str | None = None) -> None:
        self.free, self.progress = free, progress
        self._failures = Failures(submission) if submission else None
        self._waiting: list[Trial] = []
        self._running: list[_Running] = []

    def run(self, trials: Sequence[Trial]) -> None:
        # Those that others build on first. The order of the digests mixes cheap and dear, so early estimates hold.
        needed = {run.path for trial in trials for run in trial.builds_on}
        self._waiting = sorted(trials, key=lambda t: (t.run_dir.path not in needed, t.run_dir.path.name[-10:]))
        try:
            while self._waiting or self._running:
                for trial in list(self._waiting):
                    if self.free and not self._awaits_another(trial) and self._take(trial):
                        self._waiting.remove(trial)
                if self._running:
                    wait([running.process.sentinel for running in self._running], POLL_SECONDS)
                    self._collect()
                elif self._waiting and self._failures:
                    print(f"Nothing is left to claim. Other workers will finish {len(self._waiting)}.", flush=True)
                    return
                elif self._waiting:
                    time.sleep(POLL_SECONDS)
        finally:
            processes.stop(running.process for running in self._running)
            for running in self._running:
                running.claim.release()

    def _awaits_another(self, trial: Trial) -> bool:
        unsettled = [*self._waiting, *(running.trial for running in self._running)]
        return any(run.path == other.run_dir.path for run in trial.builds_on for other in unsettled)

    def _take(self, trial: Trial) -> bool:
        """False if another machine is running it."""
        if trial.obstacle:
            self._end(trial, trial.obstacle)
            return True
        claim = FileLock(trial.run_dir.path / CLAIM, timeout=0)
        try:
            claim.acquire()
        except Timeout:
            return False
        failure = self._failures.of(trial) if self._failures else None
        if failure or trial.finished:
            claim.release()
            self._end(trial, failure)
        else:
            slot = self.free.pop()
            self._running.append(_Running(trial, slot, start_fit(trial, slot), claim))
        return True

    def _collect(self) -> None:
        for running in [running for running in self._running if not running.process.is_alive()]:
            trial, code = running.trial, running.process.exitcode
            failure = None if trial.finished else why_unfinished(trial, code)
            # A pre-empted trial has not failed, and its worker may hear of the pre-emption after it does.
            if failure and self._failures and code not in processes.STOPPED:
                self._failures.add(trial, failure)
            self._running.remove(running)
            self.free.append(running.slot)
            running.claim.release()
            self._end(trial, failure)
        self.progress.tick(running.trial for running in self._running)

    def _end(self, trial: Trial, failure: str | None) -> None:
        self.progress.end(trial, failure, (running.trial for running in self._running))
