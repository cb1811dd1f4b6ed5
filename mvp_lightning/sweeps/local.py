"""Runs trials on this machine, side by side on its GPUs."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from filelock import BaseFileLock, FileLock, Timeout

from mvp_lightning.sweeps import processes
from mvp_lightning.sweeps.fitting import start_fit, why_unfinished
from mvp_lightning.sweeps.progress import POLL_SECONDS, Progress
from mvp_lightning.sweeps.schedule import Failures, Schedule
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

    def __init__(self, schedule: Schedule, free: list[Slot], progress: Progress, submission: str | None = None) -> None:
        self.schedule, self.free, self.progress = schedule, free, progress
        self._failures = Failures(submission) if submission else None
        self._waiting: list[Trial] = []
        self._running: list[_Running] = []

    def run(self, trials: Sequence[Trial]) -> None:
        """Runs these trials, and then whichever the schedule adds."""
        # Those that others build on first. The order of the digests mixes cheap and dear, so early estimates hold.
        needed = {run.path for trial in trials for run in trial.builds_on}
        self._waiting = sorted(trials, key=lambda t: (t.run_dir.path not in needed, t.run_dir.path.name[-10:]))
        try:
            while self._fill_slots():
                if self._running:
                    wait([running.process.sentinel for running in self._running], POLL_SECONDS)
                    self._stop_laggards()
                    self._collect()
                elif self._failures:
                    print(f"Nothing is left to claim. Other workers will finish {len(self._waiting)}.", flush=True)
                    return
                else:
                    time.sleep(POLL_SECONDS)
        finally:
            processes.stop(running.process for running in self._running)
            for running in self._running:
                running.claim.release()

    def _fill_slots(self) -> bool:
        """Starts trials while there is room, those that wait before new suggestions. Returns whether any is left."""
        while True:
            self._waiting += self.schedule.new_trials()
            for trial in list(self._waiting):
                if self.free and not self._awaits_another(trial) and self._take(trial):
                    self._waiting.remove(trial)
            if not self.free or not self.schedule.suggest():
                self._waiting += self.schedule.new_trials()
                return bool(self._waiting or self._running)

    def _stop_laggards(self) -> None:
        laggards = self.schedule.stop_laggards([running.trial for running in self._running])
        processes.stop(running.process for running in self._running if running.trial in laggards)

    def _awaits_another(self, trial: Trial) -> bool:
        unsettled = [*self._waiting, *(running.trial for running in self._running)]
        return any(run.path == other.run_dir.path for run in trial.builds_on for other in unsettled)

    def _take(self, trial: Trial) -> bool:
        """Starts a trial, or reports how it has ended. Returns False if another machine is running it."""
        if trial.obstacle:
            self._end(trial, trial.obstacle)
            return True
        trial.run_dir.reserve()
        claim = FileLock(trial.run_dir.path / CLAIM, timeout=0)
        try:
            claim.acquire()
        except Timeout:
            return False
        failure = self._failures.of(trial) if self._failures else None
        if failure or trial.finished or self.schedule.is_stopped(trial):
            claim.release()
            self._end(trial, failure)
        else:
            slot = self.free.pop()
            self._running.append(_Running(trial, slot, start_fit(trial, slot), claim))
        return True

    def _collect(self) -> None:
        for running in [running for running in self._running if not running.process.is_alive()]:
            trial, code = running.trial, running.process.exitcode
            failure = None if trial.finished or self.schedule.is_stopped(trial) else why_unfinished(trial, code)
            # A pre-empted trial has not failed, and its worker may hear of the pre-emption after it does.
            if failure and code not in processes.STOPPED:
                self.schedule.note_failure(trial)
                if self._failures:
                    self._failures.add(trial, failure)
            self._running.remove(running)
            self.free.append(running.slot)
            running.claim.release()
            self._end(trial, failure)
        self.progress.tick(running.trial for running in self._running)

    def _end(self, trial: Trial, failure: str | None) -> None:
        others = (running.trial for running in self._running)
        self.progress.end(trial, failure, others, self.schedule.is_stopped(trial))
