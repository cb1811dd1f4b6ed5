"""What a sweep prints while it runs."""

import time
from collections.abc import Iterable

from tqdm import tqdm

from mvp_lightning.experiments.trials import Trial

POLL_SECONDS = 2


class Progress:
    """A line for each trial that ends, and an estimate of the time as soon as the first has logged a step."""

    def __init__(self, total: int) -> None:
        self.total, self.ended = total, 0
        self.failures: list[str] = []
        self._started, self._estimated = time.monotonic(), False

    def end(self, trial: Trial, failure: str | None, running: Iterable[Trial] = ()) -> None:
        self.ended += 1
        if failure:
            self.failures.append(f"{trial.label}: {failure}")
        outcome = f"FAILED {self.failures[-1]}" if failure else f"done {trial.label}"
        print(f"[{self.ended}/{self.total}] {outcome}  {self._time_left(running)}".rstrip(), flush=True)

    def tick(self, running: Iterable[Trial]) -> None:
        if not self._estimated and (left := self._time_left(running)):
            print(left.capitalize(), flush=True)

    def _time_left(self, running: Iterable[Trial]) -> str:
        """As if the trials to come cost what those so far did."""
        done = self.ended - len(self.failures) + sum(trial.progress() for trial in running)
        left = self.total - len(self.failures) - done
        if not done or left <= 0:
            return ""
        self._estimated = True
        return f"about {tqdm.format_interval((time.monotonic() - self._started) * left / done)} left"
