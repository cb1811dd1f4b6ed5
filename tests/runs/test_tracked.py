"""What a run gives W&B, TensorBoard and MLflow, read back from the real libraries' files."""

import json
import os
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import wandb
from lightning import Trainer
from lightning.pytorch.loggers import WandbLogger

from mvp_lightning import MVPModule, SST2DataModule
from mvp_lightning.config.identity import identify
from mvp_lightning.config.reading import read_requests
from mvp_lightning.config.resolve import Facts, resolve
from mvp_lightning.config.stacking import Stack
from mvp_lightning.reports.sources import read_records
from mvp_lightning.runs.describing import artifact_of, hyperparameters, naming
from mvp_lightning.runs.records import finished_runs
from tests.sweeps.wandb_stand_in import OfflineRun

OFFLINE = {"WANDB_MODE": "offline", "WANDB__DISABLE_MACHINE_INFO": "true", "WANDB_CONSOLE": "off"}
FLAGS = ["sst2", "--model.method.lengths=[3,1]", "--seed_everything=7", "--trainer.max_epochs=2"]
SECRET = "zebra"


@pytest.fixture(scope="module")
def run(fit, tmp_path_factory):
    """One run that logs to all three."""
    home = tmp_path_factory.mktemp("trackers")
    arguments = {"TensorBoardLogger": {"save_dir": str(home)}, "MLFlowLogger": {"save_dir": str(home / "mlruns")}}
    loggers = [{"class_path": name, "init_args": own} for name, own in arguments.items()]
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (OFFLINE | {"MLFLOW_ALLOW_FILE_STORE": "true"}).items():
            patch.setenv(name, value)
        folder = fit(*FLAGS, "--trainer.log_every_n_steps=2", f"--trainer.logger={json.dumps(loggers)}")
    results = json.loads((folder / "metrics.json").read_text())
    return SimpleNamespace(folder=folder, home=home, results=results, logged=OfflineRun.of(folder))


def described(*configs, **settings):
    [request] = read_requests(Stack(*configs, settings))
    spec = resolve(request, Facts())
    return spec, identify(spec, request.auto_keys)


def test_a_run_has_a_name_a_group_a_job_type_and_tags(run):
    start = run.logged.start
    assert start.run_group.startswith("sst2-mvp-lengths=[3,1]-")
    assert (start.display_name, start.job_type) == (f"{start.run_group}-seed7", "train")
    assert list(start.tags) == ["sst2", "mvp", "classification", "tiny"]


def test_a_group_joins_seeds_and_nothing_else():
    choices = [
        {},
        {"model.lr": 1e-3},
        {"model.head_lr": 1e-3},
        {"method": "fast"},
        {"data.template": "{text} It was <mask>."},
        {"data.template": "{text} It is <mask>."},
        {"name": "ours"},
    ]
    names = [[naming(*described("sst2", **own, seed_everything=seed)) for seed in (0, 1)] for own in choices]
    assert all(first.group == second.group and first.name != second.name for first, second in names)
    assert len({first.group for first, _ in names}) == len(choices)
    assert (
        naming(*described("rte", "method/lora", "budget/cpu", **{"model.lr": 0.02})).name
        == "rte-lora-cpu-lr=0.02-seed0"
    )
    on_trials = [described("rte", **{"model.backbone": f"/out/rte-full-seed{n}-{n:010}"}) for n in (0, 1)]
    assert {naming(*run).group for run in on_trials} == {"rte-mvp-backbone=rte-full"}
    assert naming(*described("rte", tuning=True)).job_type == "tune"
    assert naming(*described("rte", "method/zero_shot")).job_type == "evaluate"


def test_the_config_is_flat_and_has_each_setting_once(run):
    config = run.logged.config
    assert not any(isinstance(value, dict) or value is None for value in config.values())
    assert {
        "benchmark": "sst2",
        "method": "mvp",
        "seed_everything": 7,
        "trainer.max_epochs": 2,
    }.items() <= config.items()
    assert [key for key in config if key.endswith(("lr", "lengths"))] == ["model.lr", "model.method.lengths"]


@pytest.mark.parametrize(
    ("configs", "applies", "does_not"),
    [
        (["sst2", "method/staged"], "model.method.max_disagreement", "data.max_new_tokens"),
        (["sst2", "method/fast"], "model.head_variance", "model.method.max_disagreement"),
        (["sst2", "method/lora"], "model.method.rank", "model.prompt_scale"),
        (["sst2", "method/single_50"], "model.prompt_scale", "model.method.gamma"),
        (["sst2", "method/zero_shot"], "data.template", "model.lr"),
        (["samsum", "method/steered"], "data.max_new_tokens", "model.fit_head"),
    ],
)
def test_options_that_do_not_apply_are_left_out(configs, applies, does_not):
    logged = hyperparameters(*described(*configs))
    assert applies in logged and does_not not in logged


def test_the_gate_has_a_histogram_at_each_point_of_the_curves(run):
    history = run.logged.history
    means = {point["trainer/global_step"]: point["gate/mean_1"] for point in history if "gate/mean_1" in point}
    histograms = {
        point["trainer/global_step"]: point["gate/weights_1"] for point in history if "gate/weights_1" in point
    }
    assert len(means) >= 5 and means.keys() <= histograms.keys()
    for step, mean in means.items():
        edges, counts = np.array(histograms[step]["bins"]), histograms[step]["values"]
        assert np.average((edges[1:] + edges[:-1]) / 2, weights=counts) == pytest.approx(mean, abs=0.01)


def test_a_users_own_wandb_logger_gets_histograms_the_seed_and_the_epochs(backbone_dir, data_dir, tmp_path):
    os.environ.update(OFFLINE, PL_GLOBAL_SEED="3")
    options = {"enable_checkpointing": False, "enable_progress_bar": False, "accelerator": "cpu"}
    trainer = Trainer(max_epochs=1, log_every_n_steps=1, logger=WandbLogger(save_dir=tmp_path), **options)
    trainer.fit(MVPModule(backbone_dir, {"name": "mvp", "lengths": [2, 1]}), SST2DataModule(train_rows=8))
    wandb.teardown()
    logged = OfflineRun.of(tmp_path)
    assert (logged.config["seed"], logged.config["max_epochs"]) == (3, 1)
    assert sum(logged.last["gate/weights_0"]["values"]) == 8


def test_the_tables_agree_with_the_scores(run):
    scores, predictions = run.results["metrics"]["validation"], run.logged.table("validation/predictions")
    assert list(predictions[0]) == ["text", "label", "prediction", "confidence"]
    rows = pd.read_parquet(f"{os.environ['MVP_DATA_DIR']}/sst2/validation.parquet")
    assert [(row["text"], row["label"]) for row in predictions] == [
        (row.sentence, ["negative", "positive"][row.label]) for row in rows.itertuples()
    ]
    assert np.mean([row["label"] == row["prediction"] for row in predictions]) == pytest.approx(scores["accuracy"])
    cells = run.logged.table("validation/confusion_matrix_table")
    pairs = Counter((row["label"], row["prediction"]) for row in predictions)
    assert {(cell["Actual"], cell["Predicted"]): cell["nPredictions"] for cell in cells} == pairs
    prompts = run.logged.table("validation/prompts")
    assert [prompt["length"] for prompt in prompts] == [3, 1]
    assert sum(prompt["weight_mean"] for prompt in prompts) == pytest.approx(1)
    right = sum(prompt["rows"] * (prompt["accuracy"] or 0) for prompt in prompts)
    assert right == pytest.approx(scores["accuracy"] * scores["rows"])


@pytest.mark.parametrize("benchmark", ["stsb", "go_emotions", "wnut_17", "squad", "codah"])
def test_each_kind_of_task_has_a_table_of_predictions(fit, benchmark, caplog):
    os.environ.update(OFFLINE)
    folder = fit(benchmark, "method/classifier", "--data.train_rows=8", "--data.eval_rows=3")
    split, *_ = json.loads((folder / "metrics.json").read_text())["metrics"]
    rows = OfflineRun.of(folder).table(f"{split}/predictions")
    assert len(rows) == 3 and all(row["text"] and {"label", "prediction"} <= row.keys() for row in rows)
    assert "W&B failed" not in caplog.text


@pytest.mark.parametrize("source", ["file", "folder", "answers"])
def test_a_users_texts_are_not_logged(fit, own, tmp_path, source):
    os.environ.update(OFFLINE)
    rows = pd.DataFrame({"sentence": [f"the {SECRET} was {n}" for n in range(32)], "label": [0, 1] * 16})
    if source == "folder":
        for split in ("train", "validation"):
            rows.to_csv(tmp_path / f"{split}.csv", index=False)
        folder = fit("sst2", f"--data.folder={tmp_path}", "--data.train_rows=8")
    else:
        questions = pd.DataFrame({"question": "what", "context": rows.sentence, "answer": SECRET})
        folder, _ = own(rows if source == "file" else questions, "--wandb=true", "--trainer.max_steps=1")
    logged = OfflineRun.of(folder)
    assert ("validation/predictions" in logged.last) == (source != "answers")
    assert logged.models
    assert not [file for file in logged.folder.rglob("*") if file.is_file() and SECRET.encode() in file.read_bytes()]
    assert (folder / "wandb").stat().st_mode & 0o077 == 0


def test_a_tasks_packs_are_versions_of_one_artifact_with_their_scores(run):
    [artifact] = run.logged.models
    assert artifact.name == "pack-sst2" == artifact_of(*described("sst2", "method/lora", name="other"))
    assert artifact_of(*described("sst2_aave")) == "pack-sst2_aave"
    metadata = json.loads(artifact.metadata)
    assert metadata["validation/accuracy"] == run.results["metrics"]["validation"]["accuracy"]
    assert (metadata["method"], metadata["seed"]) == ("mvp", 7)
    assert {entry.path for entry in artifact.manifest.contents} == {file.name for file in run.folder.glob("pack/*")}


def test_the_users_own_names_come_first_and_a_sweeps_keys_stay(fit, tmp_path, capfd):
    (swept := tmp_path / "config.yaml").write_text("model.lr: {value: 0.5}\nmethod: {value: single_50}")
    os.environ.update(OFFLINE, WANDB_NAME="mine", WANDB_RUN_GROUP="ours", WANDB_TAGS="draft")
    os.environ.update(WANDB_SWEEP_ID="sweep", WANDB_SWEEP_PARAM_PATH=str(swept))
    folder = fit("sst2", "method/single_50", "--model.lr=0.5", "--data.train_rows=8")
    logged = OfflineRun.of(folder)
    assert (logged.start.display_name, logged.start.run_group, logged.start.tags[0]) == ("mine", "ours", "draft")
    assert (logged.config["model.lr"], logged.config["method"]) == (0.5, "single_50")
    assert "locked" not in capfd.readouterr().err


def test_a_report_reads_from_wandb_what_it_reads_from_the_folder(run, monkeypatch):
    theirs = SimpleNamespace(config=run.logged.config, summary_metrics=run.logged.summary, created_at="2026-01-01")
    other = SimpleNamespace(config={}, summary_metrics={"results": 1}, created_at="2026-01-01")
    monkeypatch.setattr("wandb.Api", lambda: SimpleNamespace(sweep=lambda _: SimpleNamespace(runs=[theirs, other])))
    [read], [stored] = read_records("team/project/abcd1234"), finished_runs(run.folder)
    assert (read.settings, read.results, read.identity) == (stored.settings, stored.results, stored.identity)


def test_tensorboard_gets_the_same_hyperparameters_and_the_curves(run):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.plugins.hparams import metadata

    events = EventAccumulator(str(run.home / "lightning_logs/version_0")).Reload()
    content = events.PluginTagToContent(metadata.PLUGIN_NAME)[metadata.SESSION_START_INFO_TAG]
    stored = metadata.parse_session_start_info_plugin_data(content).hparams
    assert {key: getattr(value, value.WhichOneof("kind")) for key, value in stored.items()} == {
        key: str(value) if isinstance(value, list) else value for key, value in run.logged.config.items()
    }
    assert events.Scalars("validation/accuracy")[-1].value == run.results["metrics"]["validation"]["accuracy"]


def test_mlflow_gets_the_same_hyperparameters_and_the_curves(run):
    from mlflow import MlflowClient

    os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
    client = MlflowClient((run.home / "mlruns").as_uri())
    [stored] = client.search_runs([client.get_experiment_by_name("lightning_logs").experiment_id])
    assert stored.data.params == {key: str(value) for key, value in run.logged.config.items()}
    assert stored.data.metrics["validation/accuracy"] == run.results["metrics"]["validation"]["accuracy"]
    assert stored.info.status == "FINISHED"
