"""The trials that have failed in one submission, so that its other workers do not try them again."""

from dataclasses import dataclass
from pathlib import Path

from mvp_lightning import atomic
from mvp_lightning.sweeps.trials import Trial


@dataclass(frozen=True)
class Failures:
    submission: str

    def of(self, trial: Trial) -> str | None:
        return file.read_text("utf-8") if (file := self._file(trial)).is_file() else None

    def add(self, trial: Trial, cause: str) -> None:
        atomic.write_text(self._file(trial), cause)

    def _file(self, trial: Trial) -> Path:
        [name] = atomic.folder_names([self.submission])
        return trial.run_dir.path / f".failed-{name}"
