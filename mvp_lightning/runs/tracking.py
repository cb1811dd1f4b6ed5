"""Weights & Biases. wandb's own settings say whether the user is logged in, to which server, and in which mode.

Nothing here prompts for a login, and no error of W&B's ends a run.
"""

import logging
import os
import secrets
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from lightning.pytorch.loggers import WandbLogger
from torch import Tensor

from mvp_lightning import atomic
from mvp_lightning.errors import first_line
from mvp_lightning.runs.run_dir import RunDir

log = logging.getLogger(__name__)
FINISH_SECONDS = 600
"""Unless the user has set a limit. wandb has none, and would hold the GPU for as long as its server is down."""
ASK_SECONDS = 10
"""For the server to say whether a run was stopped. SLURM kills a pre-empted job after 30."""
_STOPPED = """query RunStoppedStatus($entityName: String, $projectName: String, $runId: String!) {
    project(name: $projectName, entityName: $entityName) { run(name: $runId) { stopped } }
}"""


class WandbState(NamedTuple):
    mode: str | None
    """wandb's, or `None` where nothing is logged."""
    reason: str
    is_broken: bool = False

    def __str__(self) -> str:
        action = {None: "Not logging to W&B", "offline": "Logging to W&B offline"}.get(self.mode, "Logging to W&B")
        return f"{action}: {self.reason}."


def wandb_state(asked: bool | None = None, is_own_file: bool = False) -> WandbState:
    """What a run would do. This contacts no server and starts no process."""
    in_sweep, named_mode = "WANDB_SWEEP_ID" in os.environ, os.environ.get("WANDB_MODE")
    if asked is False:
        return WandbState(None, "--wandb is false")
    if is_own_file and not (asked or in_sweep):
        return WandbState(None, "a run on your own file needs --wandb true")
    if named_mode == "disabled":  # Saves importing wandb.
        return WandbState(None, "WANDB_MODE is disabled")
    fallback = "offline" if asked or in_sweep or named_mode else None
    with _session():
        try:
            settings = _settings()
            if settings.mode == "disabled":
                return WandbState(None, "it is disabled in wandb's settings. `wandb enabled` turns it on")
            if settings.mode in ("offline", "dryrun"):
                return WandbState("offline", "wandb's mode is offline. `wandb sync` uploads a run later")
            if _is_logged_in(settings.base_url):
                return WandbState(settings.mode, f"you are logged in to {settings.base_url}")
            return WandbState(fallback, f"you are not logged in to {settings.base_url}. Run `wandb login`")
        except Exception as error:
            cure = "Check the WANDB_* variables, or run `wandb login --relogin`"
            return WandbState(fallback, f"wandb refuses its settings ({first_line(error)}). {cure}", is_broken=True)


def project() -> str:
    with _session():
        return _settings().project or "mvp-lightning"


def start_tracker(run_dir: RunDir, settings: Mapping[str, Any], is_own_file: bool) -> "Tracker | None":
    """Says what it does, and why. Only rank 0 calls this."""
    with ExitStack() as session:
        session.enter_context(_session())
        state = wandb_state(settings["wandb"], is_own_file)
        log.info("%s", state)
        if not state.mode:
            return None
        for mode in dict.fromkeys([state.mode, "offline"]):
            try:
                return Tracker(_start_run(run_dir, settings, mode), session.pop_all())
            except Exception as error:
                left = None if mode == "offline" else "offline"
                log.warning("%s", WandbState(left, f"its {mode} run did not start ({first_line(error)})"))
                _teardown()  # wandb's service would keep the id of the run that failed.
        return None


class Tracker(WandbLogger):
    """After an error of W&B's it warns, and logs no more."""

    def __init__(self, run: Any, session: ExitStack) -> None:
        super().__init__(experiment=run)
        self._run, self._session, self._has_failed = run, session, False

    def log_hyperparams(self, params: Any) -> None:
        with self._guarded():
            super().log_hyperparams(params)

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if not self._has_failed:
            with self._guarded():
                super().log_metrics(metrics, step)

    def publish(
        self, results: Mapping[str, Any], gate_weights: Tensor, samples: list[dict[str, str]], pack: Path
    ) -> None:
        import wandb

        with self._guarded():
            self._run.summary["results"] = dict(results)
            # A sweep ranks trials by this key, which should describe the epoch that was kept.
            self._run.summary.update({f"selection/{name}": value for name, value in results["selection"].items()})
            columns = enumerate(gate_weights.T.tolist())
            self._run.log({f"gate/weights_{k}": wandb.Histogram(column) for k, column in columns})
            if samples:
                rows = [list(row.values()) for row in samples]
                self._run.log({"samples": wandb.Table(columns=list(samples[0]), data=rows)})
            self._run.log_artifact(pack, name=f"pack-{self._run.id}", type="model")

    def close(self, exit_code: int, terminated: bool = False) -> None:
        """`terminated` is by SIGTERM, which is how both a pre-emption and an agent's "stop" arrive."""
        with self._session:
            with self._guarded():
                if terminated and not self._was_stopped():
                    self._run.mark_preempting()  # The sweep then gives the trial to the next free agent.
            with self._guarded():
                self._run.finish(exit_code=exit_code)

    def _was_stopped(self) -> bool:
        """Only the server knows. If it does not answer, a trial that runs again is better than one that is lost."""
        run = self._run
        with suppress(Exception):
            from wandb.apis.public.service_api import ServiceApi

            if not run.offline:
                names = {"entityName": run.entity, "projectName": run.project, "runId": run.id}
                answer: Any = ServiceApi(run.settings).execute_graphql(_STOPPED, names, timeout=ASK_SECONDS)
                return bool(answer["project"]["run"]["stopped"])
        return False

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._has_failed:
                log.warning("W&B failed (%s). The run goes on, and its directory has all results.", first_line(error))
            self._has_failed = True


def _start_run(run_dir: RunDir, settings: Mapping[str, Any], mode: Any) -> Any:
    """One W&B run for all attempts at a run directory."""
    import wandb

    given, id_file = _settings(), run_dir.path / "wandb_id"
    if not id_file.is_file():
        atomic.write_text(id_file, given.run_id or secrets.token_hex(4))
    run = wandb.init(
        mode=mode,
        resume=None if mode == "offline" else "allow",
        project=project(),
        id=id_file.read_text("utf-8"),
        dir=run_dir.path,
        # Under a key of their own, since a sweep locks `model.lr` and the like at the top level.
        config={"settings": dict(settings)},
        allow_val_change=True,
        settings=wandb.Settings(finish_timeout=given.finish_timeout or FINISH_SECONDS),
    )
    run.define_metric("*", step_metric="trainer/global_step")
    return run


def _settings() -> Any:
    """The public `wandb.setup` would also start wandb's service."""
    from wandb.sdk import wandb_setup

    return wandb_setup.singleton().settings


def _is_logged_in(host: str) -> bool:
    """The public `wandb.login` would also contact the server."""
    from wandb.sdk.lib import wbauth

    return wbauth.authenticate_session(host=host, source="mvp", prompt=False) is not None


@contextmanager
def _session() -> Iterator[None]:
    """wandb reads its settings once a session. One that we open ends with us, so the next run reads them afresh."""

    def is_open() -> bool:
        setup = sys.modules.get("wandb.sdk.wandb_setup")
        return setup is not None and setup.singleton().settings_if_loaded is not None

    was_open = is_open()
    try:
        yield
    finally:
        if not was_open and is_open():
            _teardown()


def _teardown() -> None:
    import wandb

    with suppress(Exception, SystemExit):  # It exits if its service has died.
        wandb.teardown()
    wandb.run = None  # A run that could not finish stays here, where wandb and Lightning take it for a live one.
