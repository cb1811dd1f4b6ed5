"""Progress as whole lines of the log, which a job's log file keeps as they are, or as a bar in a terminal."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

log = logging.getLogger(__name__)
SECONDS = 30.0


class Progress:
    """Logs a line for the first piece of work that leaves more to do, and then one every `SECONDS`."""

    def __init__(self, phase: str, total: float, unit: str = "rows", done: int = 0) -> None:
        self.phase, self.total, self.unit = phase, total, unit
        self._done = self._first = done
        self._started = self._due = time.monotonic()

    def advance(self, count: int = 1, note: str = "") -> None:
        self._done += count
        if (now := time.monotonic()) >= self._due and self._first < self._done < self.total:
            left = tqdm.format_interval((now - self._started) * (self.total - self._done) / (self._done - self._first))
            log.info("%s: %d of %d %s%s, about %s left", self.phase, self._done, self.total, self.unit, note, left)
            self._due = now + SECONDS


@contextmanager
def bar_or_lines(phase: str, total: int, unit: str = "rows") -> Iterator[Callable[[int], object]]:
    """Yields the function to call with each piece of work that is done."""
    with tqdm(desc=phase, total=total, unit=f" {unit}", disable=None, leave=False) as bar:
        yield Progress(phase, total, unit).advance if bar.disable else bar.update
