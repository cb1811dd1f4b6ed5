"""A run's directory. It belongs to one run, and `metrics.json` marks that run as finished."""

import os
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml
from filelock import FileLock, Timeout

from mvp_lightning import atomic, configs
from mvp_lightning.config.comparing import changes
from mvp_lightning.config.options import Settings
from mvp_lightning.errors import MVPError


def runs_root() -> Path:
    return Path(os.environ.get("MVP_RUNS_DIR") or "runs").expanduser()


class RunDir:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config, self.metrics = self.path / "config.yaml", self.path / "metrics.json"
        self.checkpoint, self.pack = self.path / "checkpoints" / "last.ckpt", self.path / "pack"
        self.answers, self.folds = self.path / "answers.npz", self.path / "checkpoints" / "folds"

    @classmethod
    def new(cls, name: str) -> "RunDir":
        [stem] = atomic.folder_names([name])
        return cls(runs_root() / f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")

    @classmethod
    def of_sweep_trial(cls) -> "RunDir | None":
        """Under `wandb agent`, a folder that all ranks and all attempts of the trial agree on."""
        sweep, run = os.environ.get("WANDB_SWEEP_ID"), os.environ.get("WANDB_RUN_ID")
        return cls(runs_root() / sweep / run) if sweep and run else None

    @property
    def finished(self) -> bool:
        return self.metrics.is_file()

    @property
    def method(self) -> str | None:
        """That of the run that was started here, or of the first of those for several label columns."""
        found = [self.config] if self.config.is_file() else sorted(self.path.glob(f"*/{self.config.name}"))
        return configs.flatten(configs.read_yaml(found[0])).get("model.method.name") if found else None

    def holds(self, checkpoint: Path | None) -> bool:
        return checkpoint is not None and checkpoint.resolve() == self.checkpoint.resolve()

    def has_settings(self, settings: Settings) -> bool:
        return self.config.is_file() and not changes(configs.read_yaml(self.config), settings, in_training_only=False)

    def require_free(self, settings: Settings, checkpoint: Path | None) -> None:
        """A run may continue in its own directory, or start again there if it had saved nothing."""
        if self.path.exists() and not self.path.is_dir():
            raise MVPError(f"--run_dir {self.path} is a file.")
        if inner := self._run_on_a_file_inside():  # `--pack` would no longer find it under this one.
            raise MVPError(f"{self.path} already holds the run '{inner}'. Choose a new --run_dir.")
        saved = self.checkpoint.exists() or self.pack.exists()
        same = self.config.is_file() and not changes(configs.read_yaml(self.config), settings)
        if not self.metrics.exists():
            if self.holds(checkpoint) or (not saved and (same or not self.config.exists())):
                return
            if self.checkpoint.exists() and same:
                raise MVPError(
                    f"{self.path} already holds this run, unfinished. Continue it with --ckpt_path {self.checkpoint}."
                )
        raise MVPError(f"{self.path} already holds another run. Choose a new --run_dir.")

    def require_no_run(self) -> None:
        """For a folder that is to hold one run for each label column."""
        if self.path.is_file() or self.config.exists():
            raise MVPError(f"{self.path} is a file, or already holds another run. Choose a new --run_dir.")

    def _run_on_a_file_inside(self) -> str | None:
        for run in (RunDir(pack.parent) for pack in self.path.glob("*/pack")):
            if run.config.is_file() and configs.flatten(configs.read_yaml(run.config)).get("data.train"):
                return run.path.name
        return None

    @contextmanager
    def claimed(self, settings: Settings, checkpoint: Path | None) -> Iterator[None]:
        """Keeps other processes out. The lock dies with this one."""
        lock = FileLock(self.path / ".lock", timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout as error:
            raise MVPError(
                f"{self.path} already holds another run, which is running. Choose a new --run_dir."
            ) from error
        except OSError as error:
            raise MVPError(f"Cannot write in {self.path}: {error.strerror}.") from error
        try:
            self.require_free(settings, checkpoint)
            self._clear_leftovers()
            yield
        finally:
            lock.release()

    def write_config(self, settings: Settings) -> None:
        atomic.write_text(self.config, yaml.safe_dump(dict(settings), sort_keys=False, allow_unicode=True))

    def _clear_leftovers(self) -> None:
        """What a kill cut short: drafts, and a pack whose run had not yet been marked finished."""
        drafts = [*self.path.glob(".*.partial"), *self.checkpoint.parent.glob(".*.partial")]
        for leftover in filter(Path.exists, [*drafts, self.pack]):
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
