"""The trials that a sweep is to run, and what its workers tell each other about them."""

from collections.abc import Sequence
from pathlib import Path

from mvp_lightning import atomic
from mvp_lightning.sweeps.trials import Trial


class Schedule:
    """The trials of some grids, which are all known at the start. A `Search` adds to its trials as it goes."""

    def __init__(self, trials: Sequence[Trial]) -> None:
        self.trials = list(trials)
        self._handed_out: set[Path] = set()

    @property
    def unplanned(self) -> int:
        """The number of trials that are still to be suggested."""
        return 0

    def new_trials(self) -> list[Trial]:
        """The trials that no earlier call has returned."""
        new = [trial for trial in self.trials if trial.run_dir.path not in self._handed_out]
        self._handed_out |= {trial.run_dir.path for trial in new}
        return new

    def suggest(self) -> bool:
        """Adds a trial if there is one to add, and returns whether there was."""
        return False

    def stop_laggards(self, running: Sequence[Trial]) -> list[Trial]:
        """Marks as stopped, and returns, the running trials that are not worth finishing."""
        return []

    def is_stopped(self, trial: Trial) -> bool:
        return False

    def note_failure(self, trial: Trial) -> None:
        """Hears that a trial has failed, which may bear on later suggestions."""

    def conclusion(self) -> list[str]:
        """The lines to print once the trials have ended."""
        return []


class Failures:
    """The trials that have failed in one submission, so that its other workers do not try them again."""

    def __init__(self, submission: str) -> None:
        [self._name] = atomic.folder_names([submission])

    def of(self, trial: Trial) -> str | None:
        return file.read_text("utf-8") if (file := self._file(trial)).is_file() else None

    def add(self, trial: Trial, cause: str) -> None:
        atomic.write_text(self._file(trial), cause)

    def _file(self, trial: Trial) -> Path:
        return trial.run_dir.path / f".failed-{self._name}"
