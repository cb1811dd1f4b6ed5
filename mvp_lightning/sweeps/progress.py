"""What a sweep prints while it runs."""

import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from tqdm import tqdm

from mvp_lightning.sweeps.trials import Trial

POLL_SECONDS = 2
STEPS_TO_TIME = 40


class Progress:
    """A line for each trial that ends, and an early estimate of the time."""

    def __init__(self, trials: Sequence[Trial], unplanned: int = 0) -> None:
        self.total, self.ended = len(trials) + unplanned, 0
        self.failures: list[str] = []
        # A trial that resumes has done a share of its work before the clock starts.
        self._head_starts = {trial.run_dir.path: trial.progress() for trial in trials}
        self._started, self._estimated, self._done = time.monotonic(), False, 0.0
        self._set_up_seconds: float | None = None
        self._first_gains: dict[Path, float] = {}

    def end(self, trial: Trial, failure: str | None, running: Iterable[Trial] = (), stopped: bool = False) -> None:
        """Reports a trial that has finished, has failed, or was stopped early."""
        self.ended, self._estimated = self.ended + 1, self._estimated or not failure
        head_start = self._head_starts.pop(trial.run_dir.path, 0.0)
        if failure:
            self.failures.append(f"{trial.label}: {failure}")
        else:
            self._done += 1 - head_start
        ending = "stopped early" if stopped else "done"
        outcome = f"FAILED {self.failures[-1]}" if failure else f"{ending} {trial.label}"
        print(f"[{self.ended}/{self.total}] {outcome}  {self._time_left(self._gains(running))}".rstrip(), flush=True)

    def tick(self, running: Iterable[Trial]) -> None:
        """Prints the first estimate, once a trial is under way and steps have taken as long as the set-up.

        An earlier one would multiply the set-up, and the steps that are done but not logged yet.
        """
        if self._estimated or not (gains := self._gains(running)):
            return
        seconds = time.monotonic() - self._started
        self._set_up_seconds = self._set_up_seconds or seconds
        self._first_gains = gains | self._first_gains
        is_under_way = any(gain >= STEPS_TO_TIME * self._first_gains[path] for path, gain in gains.items())
        if is_under_way and seconds >= 2 * self._set_up_seconds and (left := self._time_left(gains)):
            self._estimated = True
            print(left.capitalize(), flush=True)

    def _gains(self, running: Iterable[Trial]) -> dict[Path, float]:
        """The share of its steps that each trial has logged in this sweep, for those that have logged any."""
        shares = {trial.run_dir.path: trial.progress() for trial in running}
        return {path: gain for path, share in shares.items() if (gain := share - self._head_starts.get(path, 0.0)) > 0}

    def _time_left(self, gains: dict[Path, float]) -> str:
        """The estimate assumes that the trials to come cost what those so far did."""
        gained = sum(gains.values())
        done, left = self._done + gained, self.total - self.ended - sum(self._head_starts.values()) - gained
        if not done or left <= 0:
            return ""
        return f"about {tqdm.format_interval((time.monotonic() - self._started) * left / done)} left"
