"""A run's directory. It belongs to one run, and `metrics.json` marks that run as finished."""

import os
import secrets
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml
from filelock import FileLock, Timeout

from mvp_lightning import atomic, configs
from mvp_lightning.config.identity import Identity
from mvp_lightning.config.spec import Request
from mvp_lightning.errors import MVPError
from mvp_lightning.formats.runs import is_unmarked_run

_CURE = "Choose a new --run_dir."


def runs_root() -> Path:
    return Path(os.environ.get("MVP_RUNS_DIR") or "runs").expanduser()


def config_text(request: Request) -> str:
    """Return the text of a run's `config.yaml`."""
    return yaml.dump(request.settings(), Dumper=_WithoutAliases, sort_keys=False, allow_unicode=True)


class _WithoutAliases(yaml.SafeDumper):
    """Writes a list out each time that it occurs."""

    def ignore_aliases(self, data: object) -> bool:
        return True


class RunDir:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config, self.metrics = self.path / "config.yaml", self.path / "metrics.json"
        self.checkpoint, self.pack = self.path / "checkpoints" / "last.ckpt", self.path / "pack"
        self.answers, self.folds = self.path / "answers.npz", self.path / "checkpoints" / "folds"
        self.identity = self.path / "identity.json"

    @classmethod
    def new(cls, name: str) -> "RunDir":
        [stem] = atomic.folder_names([name])
        return cls(runs_root() / f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")

    @classmethod
    def of_sweep_trial(cls) -> "RunDir | None":
        """Under `wandb agent`, return a folder that all ranks and all attempts of the trial agree on."""
        sweep, run = os.environ.get("WANDB_SWEEP_ID"), os.environ.get("WANDB_RUN_ID")
        return cls(runs_root() / sweep / run) if sweep and run else None

    @property
    def finished(self) -> bool:
        return self.metrics.is_file() and self.is_ours(self.path)

    @staticmethod
    def is_ours(folder: Path) -> bool:
        return atomic.marked("run")(folder) or is_unmarked_run(folder)

    def holds(self, checkpoint: Path | None) -> bool:
        return checkpoint is not None and checkpoint.resolve() == self.checkpoint.resolve()

    def require_free(self, checkpoint: Path | None, inputs: Iterable[str] = ()) -> None:
        """A run may start in a new or empty folder, continue in its own, or start again where none had saved anything.

        Args:
            checkpoint: The one that the run continues.
            inputs: The files that the run reads, none of which may lie in the folder.
        """
        if self.path.is_file():
            raise MVPError(f"--run_dir {self.path} is a file. {_CURE}")
        atomic.require_writable(self.path, _CURE, is_ours=self.is_ours, inputs=inputs)
        if self.metrics.exists() or (self.pack.exists() and not self.checkpoint.exists()):
            raise MVPError(f"{self.path} already holds another run. {_CURE}")
        if self.checkpoint.exists() and not self.holds(checkpoint):
            raise MVPError(
                f"{self.path} already holds another run, unfinished. Continue it with --ckpt_path {self.checkpoint}, "
                "or choose a new --run_dir."
            )

    def require_only_runs(self) -> None:
        """Require a folder that can hold one run for each label column."""

        def holds_only_runs(folder: Path) -> bool:
            return folder.is_dir() and all(map(self.is_ours, folder.iterdir()))

        atomic.require_writable(self.path, _CURE, is_ours=holds_only_runs)

    def reserve(self) -> None:
        """Make the folder, and mark it as a run's."""
        if not atomic.marked("run")(self.path):
            atomic.mark(atomic.require_writable(self.path, _CURE, is_ours=self.is_ours), "run")

    @contextmanager
    def claimed(self, checkpoint: Path | None) -> Iterator[None]:
        """Keep other processes out. The lock dies with this one."""
        self.reserve()
        lock = FileLock(self.path / ".lock", timeout=0)
        try:
            lock.acquire()
        except Timeout as error:
            raise MVPError(f"{self.path} already holds another run, which is running. {_CURE}") from error
        except OSError as error:
            raise MVPError(f"Cannot write in {self.path}: {error.strerror}.") from error
        try:
            self.require_free(checkpoint)
            self._clear_leftovers()
            yield
        finally:
            lock.release()

    def start_task(self, request: Request, identity: Identity) -> None:
        """Make this the folder of one task of a run that is claimed. An earlier attempt's results go."""
        self.reserve()
        self.metrics.unlink(missing_ok=True)
        self._clear_leftovers()
        self.write_settings(request, identity)

    def write_settings(self, request: Request, identity: Identity) -> None:
        atomic.write_json(self.identity, identity.model_dump())
        atomic.write_text(self.config, config_text(request))

    def read_settings(self) -> tuple[dict, dict | None]:
        """Return the contents of `config.yaml`, and those of `identity.json` if the run has one."""
        return configs.read_yaml(self.config), configs.read_yaml(self.identity) if self.identity.is_file() else None

    def _clear_leftovers(self) -> None:
        """Remove what a kill cut short: drafts, and a pack whose run had not yet been marked finished."""
        drafts = [*self.path.glob(".*.partial"), *self.checkpoint.parent.glob(".*.partial")]
        for leftover in filter(Path.exists, [*drafts, self.pack]):
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
