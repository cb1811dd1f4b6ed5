"""Logs a run to Weights & Biases, and its hyperparameters to the user's own loggers. No error of W&B's ends a run."""

import json
import logging
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger, WandbLogger
from torch import Tensor

from mvp_lightning import atomic
from mvp_lightning.config.identity import Identity
from mvp_lightning.config.spec import RunSpec
from mvp_lightning.errors import first_line
from mvp_lightning.formats.runs import WANDB_RECORD
from mvp_lightning.packs.artifacts import artifacts_among
from mvp_lightning.runs.describing import artifact_of, hyperparameters, naming
from mvp_lightning.runs.run_dir import RunDir
from mvp_lightning.runs.tracked_tables import Cells, confusion_cells, prompt_figures
from mvp_lightning.tasks.task_model import TaskModel
from mvp_lightning.wandb_session import WandbState, project, session, teardown, wandb_settings, wandb_state

log = logging.getLogger(__name__)
FINISH_SECONDS = 600
"""Unless the user has set a limit. wandb has none, and would hold the GPU for as long as its server is down."""
ASK_SECONDS = 10
"""For the server to say whether a run was stopped. SLURM kills a pre-empted job after 30."""
_STOPPED = """query RunStoppedStatus($entityName: String, $projectName: String, $runId: String!) {
    project(name: $projectName, entityName: $entityName) { run(name: $runId) { stopped } }
}"""


def log_hyperparameters(loggers: Iterable[Logger], spec: RunSpec, identity: Identity) -> None:
    """Give loggers the hyperparameters that W&B gets."""
    for logger in loggers:
        try:
            logger.log_hyperparams(hyperparameters(spec, identity))
        except Exception as error:  # MLflow refuses a new value, such as more epochs for a run that it continues.
            log.warning("%s did not take the hyperparameters (%s).", type(logger).__name__, first_line(error))


def start_tracker(run_dir: RunDir, spec: RunSpec, identity: Identity) -> "Tracker | None":
    """Start a W&B run if wandb's settings and ours call for one, and say why or why not. Only rank 0 calls this."""
    with ExitStack() as cleanup:
        cleanup.enter_context(session())
        state = wandb_state(spec.run.wandb, is_own_file=any(task.data.train is not None for task in spec.parts))
        log.info("%s", state)
        if not state.mode:
            return None
        for mode in dict.fromkeys([state.mode, "offline"]):
            try:
                return Tracker(_start_run(run_dir, spec, identity, mode), spec, identity, cleanup.pop_all())
            except Exception as error:
                left = None if mode == "offline" else "offline"
                log.warning("%s", WandbState(left, f"its {mode} run did not start ({first_line(error)})"))
                teardown()  # wandb's service would keep the id of the run that failed.
        return None


class Tracker(WandbLogger):
    """A W&B run that has started. After an error of W&B's it warns, and logs no more curves."""

    def __init__(self, run: Any, spec: RunSpec, identity: Identity, session: ExitStack) -> None:
        super().__init__(experiment=run)
        self._run, self._spec, self._identity = run, spec, identity
        self._session, self._has_failed = session, False
        for name in () if run.offline else artifacts_among([pack for task in spec.parts for pack in task.model.packs]):
            try:
                run.use_artifact(name)
            except Exception as error:  # A run that is resumed outlives the artifacts that it started from.
                log.warning("W&B did not record that %s was used (%s).", name, first_line(error))

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if not self._has_failed:
            with self._guarded():
                super().log_metrics(metrics, step)

    def log_rows(
        self, split: str, model: TaskModel, scored: Mapping[str, Tensor], predictions: Sequence[Cells]
    ) -> None:
        """Log the tables and histograms of a reported split, from what `ScoredRows` and `Predictions` kept."""
        import wandb

        with self._guarded():
            logged = {f"{split}/predictions": _table(predictions)} if predictions else {}
            if model.task.single_label:
                cells = confusion_cells(model.task.labels, scored)
                fields, title = {name: name for name in cells[0]}, {"title": f"Confusion matrix, {split}"}
                chart = wandb.plot_table("wandb/confusion_matrix/v1", _table(cells), fields, title)
                logged[f"{split}/confusion_matrix"] = chart
            if scored["gate"].shape[1] > 1:
                logged[f"{split}/prompts"] = _table(prompt_figures(model, scored))
                for prompt, weights in enumerate(scored["gate"].T.tolist()):
                    logged[f"{split}/gate_weights_{prompt}"] = wandb.Histogram(weights)
            self._run.log(logged)

    def publish(self, results: Mapping[str, Any]) -> None:
        """Log the final scores, and the record that `mvp report` reads."""
        with self._guarded():
            # As text, since the server keeps neither the order of keys nor the difference between 0 and 0.0.
            record = {"settings": self._spec.settings(), "results": results, "identity": self._identity.model_dump()}
            self._run.summary.update({"results": dict(results), WANDB_RECORD: json.dumps(record)})
            # A sweep ranks trials by these keys, which should describe the epoch that was kept.
            self._run.summary.update(_scores(results))

    def log_pack(self, spec: RunSpec, identity: Identity, results: Mapping[str, Any], pack: Path) -> None:
        """Log one task's pack as a new version of that task's artifact."""
        import wandb

        with self._guarded():
            facts = {"method": identity.method, "budget": identity.budget, "seed": identity.seed}
            facts |= {"backbone": spec.model.backbone, "trained_weights": results["parameters"]["trainable"]}
            artifact = wandb.Artifact(artifact_of(spec, identity), type="model", metadata=_scores(results) | facts)
            artifact.add_dir(str(pack))
            self._run.log_artifact(artifact)

    def log_samples(self, samples: Sequence[Cells]) -> None:
        with self._guarded():
            if samples:
                self._run.log({"samples": _table(samples)})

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


def _start_run(run_dir: RunDir, spec: RunSpec, identity: Identity, mode: Any) -> Any:
    """Start the one W&B run of all attempts at a run directory. Names that the user has given wandb come first."""
    import wandb

    given, id_file, ours = wandb_settings(), run_dir.path / "wandb_id", naming(spec, identity)
    if not id_file.is_file():
        atomic.write_text(id_file, given.run_id or secrets.token_hex(4))
    (run_dir.path / "wandb").mkdir(mode=0o700, exist_ok=True)  # Its tables may hold a user's texts.
    run = wandb.init(
        mode=mode,
        resume=None if mode == "offline" else "allow",
        project=project(),
        id=id_file.read_text("utf-8"),
        dir=run_dir.path,
        name=given.run_name or ours.name,
        group=given.run_group or ours.group,
        job_type=given.run_job_type or ours.job_type,
        tags=list(dict.fromkeys([*(given.run_tags or ()), *ours.tags])),
        # Given here, a key that a sweep has locked keeps the sweep's value with no warning.
        config=hyperparameters(spec, identity),
        allow_val_change=True,
        settings=wandb.Settings(finish_timeout=given.finish_timeout or FINISH_SECONDS),
    )
    run.define_metric("*", step_metric="trainer/global_step")
    return run


def _scores(results: Mapping[str, Any]) -> dict[str, float]:
    splits = {"selection": results["selection"], **results["metrics"]}
    return {f"{split}/{name}": score for split, own in splits.items() for name, score in own.items()}


def _table(rows: Sequence[Cells]) -> Any:
    import wandb

    return wandb.Table(columns=list(rows[0]), data=[list(row.values()) for row in rows], allow_mixed_types=True)
