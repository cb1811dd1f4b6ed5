"""What a sweep prints while it runs."""

import time
from collections.abc import Iterable, Sequence

from tqdm import tqdm

from mvp_lightning.sweeps.trials import Trial

POLL_SECONDS = 2


class Progress:
    """A line for each trial that ends, and an early estimate of the time."""

    def __init__(self, trials: Sequence[Trial], unplanned: int = 0) -> None:
        self.total, self.ended = len(trials) + unplanned, 0
        self.failures: list[str] = []
        # A trial that resumes has done a share of its work before the clock starts.
        self._head_starts = {trial.run_dir.path: trial.progress() for trial in trials}
        self._started, self._estimated, self._done = time.monotonic(), False, 0.0
        self._set_up_seconds: float | None = None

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
        print(f"[{self.ended}/{self.total}] {outcome}  {self._time_left(running)}".rstrip(), flush=True)

    def tick(self, running: Iterable[Trial]) -> None:
        """The first estimate waits until steps have taken as long as the set-up, which it would multiply."""
        if self._estimated or not (left := self._time_left(running)):
            return
        seconds = time.monotonic() - self._started
        self._set_up_seconds = self._set_up_seconds or seconds
        if seconds >= 2 * self._set_up_seconds:
            self._estimated = True
            print(left.capitalize(), flush=True)

    def _time_left(self, running: Iterable[Trial]) -> str:
        """The estimate assumes that the trials to come cost what those so far did."""
        gained = sum(max(0.0, trial.progress() - self._head_starts.get(trial.run_dir.path, 0.0)) for trial in running)
        done, left = self._done + gained, self.total - self.ended - sum(self._head_starts.values()) - gained
        if not done or left <= 0:
            return ""
        return f"about {tqdm.format_interval((time.monotonic() - self._started) * left / done)} left"
