import copy
import csv
import json
import os
import pickle
import subprocess
import sys

import lightning as L
import pandas as pd
import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from transformers import AutoModelForMaskedLM

from mvp_lightning import MVP, MultiTaskDataModule, MultiTaskModule, MVPError, MVPModule, Predictor, from_config
from mvp_lightning.model.steered import GATE_UNIT
from mvp_lightning.reports.rows import split_rows
from mvp_lightning.training.multi_task_data import steps_per_epoch
from tests.probes import callback
from tests.runs.test_processes import ROOT, free_port
from tests.runs.test_tracked import OFFLINE
from tests.sweeps.wandb_stand_in import OfflineRun
from tests.tiny import QUIET, results, reviews, task_model

TASKS = ["mnli", "sst2", "stsb"]
SIZES = "{mnli: {data.train_rows: 33}, sst2: {data.train_rows: 9}, stsb: {data.train_rows: 17}}"
# An epoch has 5 + 3 + 4 steps, each in two passes. The last batch of each task has one row.
FLAGS = ["method/steered", f"--data.tasks={SIZES}", "--trainer.max_epochs=2", "--data.micro_batch_size=4"]
FLAGS += ["--data.eval_rows=12", "--model.lr=0.02", "--model.dropout=true"]
PLAIN = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}


@pytest.fixture(scope="module")
def joint(fit):
    return fit(*FLAGS)


def weights(run):
    packs = {pack.parent.name: load_file(pack / "weights.safetensors") for pack in run.glob("*/pack")}
    assert len(packs) > 1
    return packs


def assert_same(run, other, tolerance=1e-6):
    torch.testing.assert_close(weights(run), weights(other), atol=tolerance, rtol=0)
    assert results(run)["selection"] == pytest.approx(results(other)["selection"], abs=100 * tolerance)


def write_reviews(path, count, seed, **columns):
    texts, moods = zip(*reviews(count, seed), strict=True)
    labels = {name: [values[mood] for mood in moods] for name, values in columns.items()}
    pd.DataFrame({"text": texts, **labels}).to_csv(path, index=False)
    return path


def test_each_pack_stands_alone_with_the_shared_bank_and_its_own_gate(joint):
    first, *others = (packs := weights(joint)).values()
    assert sorted(packs) == TASKS
    for other in others:
        assert all(torch.equal(first[name], other[name]) for name in first if name.startswith("method.edits."))
        assert not torch.equal(first["method.gate.scores"], other["method.gate.scores"])
    assert first["method.edits.up"].any()
    for name in TASKS:
        split = "validation_mismatched" if name == "mnli" else "validation"
        scores = results(joint / name)["metrics"][split]
        texts, labels = zip(*split_rows(joint / name / "config.yaml"), strict=True)
        assert Predictor.load(joint / name / "pack").evaluate(texts, labels) == pytest.approx(scores, abs=1e-4)
        assert results(joint)["metrics"][f"{split}/{name}"] == scores
    assert Predictor.load(joint).tasks == TASKS


def test_the_whole_run_counts_shared_weights_once_and_keeps_one_epoch(joint):
    whole, tasks = results(joint), [results(joint / name) for name in TASKS]
    bank = sum(weight.numel() for name, weight in weights(joint)["sst2"].items() if "edits" in name)
    assert whole["parameters"]["trainable"] == sum(task["parameters"]["trainable"] for task in tasks) - 2 * bank
    assert (whole["train"]["steps"], whole["train"]["rows"]) == (24, 59)
    assert {task["selection"]["epoch"] for task in tasks} == {whole["selection"]["epoch"]}
    chosen_by = [task["selection"][name] for task, name in zip(tasks, ["accuracy", "accuracy", "pearson"], strict=True)]
    assert whole["selection"]["score"] == pytest.approx(sum(chosen_by) / 3)


def test_analyze_shows_which_task_uses_which_edit(mvp, joint, tmp_path):
    assert "Which task uses which prompt" in mvp("analyze", "--pack", joint, "--out", tmp_path)
    for name, found in json.loads((tmp_path / "analysis.json").read_text())["tasks"].items():
        gate = (GATE_UNIT * weights(joint)[name]["method.gate.scores"]).softmax(0).tolist()
        assert [prompt["weight_mean"] for prompt in found["prompts"]] == pytest.approx(gate, abs=1e-5)
        assert [prompt["accuracy_alone"] for prompt in found["prompts"]] == [None] * 3
    assert (tmp_path / "tasks.png").is_file()
    with pytest.raises(MVPError, match="its own rows"):
        mvp("analyze", "--pack", joint, "--benchmark=sst2")


def test_a_bank_of_edits_is_their_weighted_sum(backbone_dir):
    method = task_model(backbone_dir, {"name": "steered", "rank": 2, "entry": 0, "edits": 3}).method
    for weight in method.parameters():
        weight.data.normal_(std=0.1)
    states, edits = torch.randn(5, method.edits.up.shape[2]), method.edits
    each = zip(method.gate().exp(), edits.down[1].chunk(3), edits.up[1].chunk(3), edits.bias[1].chunk(3), strict=True)
    changes = [weight * (bias + 3 * states @ down.T @ up) for weight, down, up, bias in each]
    torch.testing.assert_close(method.edit(1, states), states + sum(changes))


def test_each_task_has_its_own_curves(joint):
    with (joint / "logs/version_0/metrics.csv").open() as file:
        columns = set(next(csv.reader(file)))
    assert columns >= {"train/loss", "progress", "selection/score", "train/stsb/pearson", "validation/sst2/accuracy"}
    assert columns >= {curve.format(task) for task in TASKS for curve in ("train/{}/loss", "gate/{}/mean_2")}


@given(st.lists(st.integers(1, 10**5), min_size=2, max_size=5), st.floats(0, 1))
def test_an_epoch_has_all_rows_of_every_task_and_those_of_the_largest_once(batches, exponent):
    assert all(
        own <= steps <= max(batches) for own, steps in zip(batches, steps_per_epoch(batches, exponent), strict=True)
    )
    assert (steps_per_epoch(batches, 1), set(steps_per_epoch(batches, 0))) == (batches, {max(batches)})


@pytest.mark.parametrize("step", [5, 12, 17])
def test_a_resumed_run_ends_as_the_unbroken_one(fit, mvp, joint, tmp_path, step):
    with pytest.raises(RuntimeError, match="crash"):
        fit(*FLAGS, "--checkpoint_steps=1", callback("Crash", step=step), run_dir=tmp_path)
    if step == 5:
        mvp("fit", "--ckpt_path", tmp_path / "checkpoints/last.ckpt")
    elif step == 12:
        fit(*FLAGS, "--ckpt_path=last", run_dir=tmp_path)
    else:
        mvp("fit", "--config", joint / "config.yaml", "--ckpt_path=last", "--run_dir", tmp_path)
    assert results(tmp_path / "sst2")["train"]["resumed_from_step"] == step
    assert_same(tmp_path, joint)


def test_a_finished_run_is_kept_and_never_taken_for_another(fit, mvp, joint):
    written = (joint / "sst2/metrics.json").stat().st_mtime_ns
    fit(*FLAGS, "--ckpt_path=last", run_dir=joint)
    for change in ("--data.tasks=[mnli,sst2]", f"--data.tasks={SIZES.replace('9', '10')}", "--data.task_sampling=1"):
        with pytest.raises(MVPError, match="other settings"):
            fit(*FLAGS, change, "--ckpt_path=last", run_dir=joint)
    scores = json.loads(mvp("test", "--ckpt_path", joint / "checkpoints/last.ckpt"))
    assert scores == results(joint)["metrics"]
    assert (joint / "sst2/metrics.json").stat().st_mtime_ns == written


def test_its_config_is_that_of_a_dry_run_and_repeats_it(mvp, small, joint, tmp_path):
    flags = [word if word.startswith("--") else f"--config={word}" for word in FLAGS]
    assert mvp("fit", *small, *flags, "--dry_run") == (joint / "config.yaml").read_text()
    mvp("fit", "--config", joint / "config.yaml", "--run_dir", tmp_path)
    assert_same(tmp_path, joint)
    with pytest.raises(MVPError, match="of the whole run"):
        mvp("fit", "--config", joint / "sst2/config.yaml")


@pytest.mark.parametrize("method", ["mvp", "fast", "sparse", "lora"])
def test_tasks_of_every_kind_share_a_method(fit, method):
    flags = ["--data.tasks=[rte,stsb,go_emotions,wnut_17,squad,codah]", "--data.train_rows=8", "--data.eval_rows=4"]
    first, *others = weights(fit(f"method/{method}", *flags)).values()
    shared = [name for name in first if "bank" in name or "lora" in name]
    assert shared
    assert len(others) == 5
    assert all(torch.equal(first[name], other[name]) for name in shared for other in others)


def test_files_are_tasks_and_none_is_trained_on_what_another_scores(mvp, backbone_dir, tmp_path):
    first = write_reviews(tmp_path / "my reviews.csv", 80, 0, label=["bad", "good"])
    second = write_reviews(tmp_path / "logs.csv", 120, 0, label=["no", "yes"])
    flags = ["--config=custom", f"--config={json.dumps(QUIET)}", f"--model.backbone={backbone_dir}"]
    flags += ["--model.method=staged", f"--data.tasks=['{first}','{second}']", "--data.batch_size=64"]
    mvp("fit", *flags, "--run_dir", run := tmp_path / "run")
    assert Predictor.load(run).tasks == ["logs_", "my_reviews"]
    assert (run / "my_reviews/mistakes.csv").is_file()
    model, data, _ = from_config(run / "config.yaml")
    model.prepare(data)
    trained = {text for task in data.tasks.values() for text in task.splits.train.hashes}
    for name, task in data.tasks.items():
        assert not trained & set(task.splits.reported["validation"].hashes)
        assert results(run / name)["train"]["rows"] == len(task.train)
    assert results(run)["train"]["rows"] + sum(own["rows"] for own in results(run)["metrics"].values()) < 200


def test_a_task_that_collapses_does_not_cost_the_others_their_packs(fit, tmp_path, monkeypatch):
    monkeypatch.setattr("mvp_lightning.runs.held_out.collapsed_label", lambda model, rows: "bad")
    path = write_reviews(tmp_path / "own.csv", 60, 0, label=["bad", "good"])
    with pytest.raises(MVPError, match=r"task 'own'.*collapsed.*with a pack: rte"):
        fit("method/steered", f"--data.tasks=['{path}',rte]", run_dir=(run := tmp_path / "run"))
    assert Predictor.load(run).tasks == ["rte"]
    assert not (run / "metrics.json").exists()


def test_a_pair_task_decides_the_recipe_of_all(mvp, tmp_path):
    path = write_reviews(tmp_path / "two.csv", 40, 0, mood=["bad", "good"], stars=["one", "five"])
    tasks = {"rte": None, "own": {"data.train": str(path), "data.label": ["mood", "stars"]}}
    settings = yaml.safe_load(mvp("fit", "--config=custom", f"--data.tasks={json.dumps(tasks)}", "--print_config"))
    assert (settings["method"], settings["model"]["method"]["edits"]) == ("steered", 3)
    assert list(settings["data"]["tasks"]) == ["rte", "own_mood", "own_stars"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--data.tasks=[rte]"], "at least two"),
        (["--data.tasks=[]"], "at least two"),
        (["--data.tasks=[rte,rte]"], "Two tasks are called 'rte'"),
        (["--data.tasks=[rte,mnlii]"], "Did you mean 'mnli'"),
        (["--data.tasks=[rte,samsum]"], "Generation cannot"),
        (["--data.tasks=[rte,mnli]", "sst2"], "leave out the benchmark"),
        (["--data.tasks={rte: {model.lr: 1}, mnli: null}"], "share model.lr"),
        (["--data.tasks={rte: {data.train_row: 1}, mnli: null}"], "Did you mean --data.train_rows"),
        (["--data.tasks=[rte,mnli]", "--data.task_sampling=2"], "at most 1"),
        (["rte", "--data.task_sampling=1"], "needs --data.tasks"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(fit, tmp_path, flags, message):
    with pytest.raises(MVPError, match=message):
        fit(*flags, run_dir=tmp_path)
    assert not list(tmp_path.iterdir())


def test_under_a_stock_trainer(backbone_dir, data_dir, tmp_path):
    frame = pd.DataFrame(reviews(40, 3), columns=["text", "label"])
    rows = {"tasks": {"mnli": "mnli", "frame": frame}, "train_rows": 16, "eval_rows": 5, "batch_size": 8}
    model = MultiTaskModule(backbone_dir, MVP(lengths=[2, 1], separate_heads=True), lr=0.05)
    trainer = L.Trainer(max_epochs=1, **PLAIN)
    trainer.fit(model, data := MultiTaskDataModule(**rows))
    [scores] = trainer.test(model, data, verbose=False)
    trainer.save_checkpoint(tmp_path / "model.ckpt")
    loaded = pickle.loads(pickle.dumps(MultiTaskModule.load_from_checkpoint(tmp_path / "model.ckpt")))
    assert loaded.tasks["mnli"].method.bank.offsets is loaded.tasks["frame"].method.bank.offsets
    assert L.Trainer(**PLAIN).test(loaded, MultiTaskDataModule(**rows), verbose=False) == [scores]
    assert not any("backbone" in name for name in torch.load(tmp_path / "model.ckpt")["state_dict"])

    loaded.save_packs(tmp_path)
    [predictions] = trainer.predict(model, data)[-1]
    split = data.tasks["frame"].splits.reported["validation"]
    theirs = Predictor.load(tmp_path / "frame").predict([split.read(row)[0] for row in split.table])
    assert [row["scores"] for row in predictions] == [pytest.approx(row["scores"], abs=1e-5) for row in theirs]
    with pytest.raises(MVPError, match="MultiTaskModule"):
        MVPModule.load_from_checkpoint(tmp_path / "model.ckpt")


def test_a_loaded_model_serves_all_tasks_and_stays_as_it_is(backbone_dir, data_dir):
    stock = AutoModelForMaskedLM.from_pretrained(backbone_dir)
    before = copy.deepcopy(stock.state_dict())
    model = MultiTaskModule(stock, "full")
    L.Trainer(max_steps=2, **PLAIN).fit(model, MultiTaskDataModule(["sst2", "rte"], train_rows=4))
    assert model.tasks["sst2"].model.backbone is model.tasks["rte"].model.backbone
    torch.testing.assert_close(stock.state_dict(), before, atol=0, rtol=0)


def test_wandb_gets_one_run_with_each_tasks_scores_tables_and_pack(fit, monkeypatch):
    for name, value in OFFLINE.items():
        monkeypatch.setenv(name, value)
    logged = OfflineRun.of(run := fit("method/steered", "--data.tasks=[sst2,stsb]", "--data.train_rows=16"))
    assert logged.start.run_group.startswith("sst2+stsb-steered")
    assert logged.config["data.tasks.stsb.data.task"] == "regression"
    assert logged.summary["validation/stsb/pearson"] == results(run / "stsb")["metrics"]["validation"]["pearson"]
    assert {"gate/stsb/weights_0", "validation/sst2/prompts"} <= {key for row in logged.history for key in row}
    assert {"pack-sst2", "pack-stsb"} <= {artifact.name for artifact in logged.models}


def test_a_weight_that_cannot_be_shared_is_named(backbone_dir, data_dir):
    class Offsets(MVP):
        def attach(self, backbone):
            super().attach(backbone)
            self.offsets = torch.nn.Parameter(torch.zeros(self.outputs))

    with pytest.raises(MVPError, match="Add 'offsets' to the class's `task_parts`"):
        MultiTaskModule(backbone_dir, Offsets()).prepare(MultiTaskDataModule(["mnli", "rte"]))


def test_a_sweep_reuses_the_run_and_a_report_sets_its_tasks_beside_those_trained_alone(mvp, small, tmp_path):
    cases = [{"benchmark": "rte"}, {"data.tasks": ["rte", "mrpc"]}]
    parameters = {"method": {"value": "steered"}, "case": {"values": cases}}
    sweep = {"method": "grid", "command": ["fit", "--config", "${args_json_file}", *small], "parameters": parameters}
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    mvp("sweep", tmp_path / "sweep.yaml", "--out", out := tmp_path / "out")
    assert mvp("sweep", tmp_path / "sweep.yaml", "--out", out, "--dry_run").count("finished ") == 2
    mvp("report", out, "--keep", tmp_path / "kept.jsonl", "--baseline", "data.tasks=null")
    mvp("report", tmp_path / "kept.jsonl", "--out", tmp_path / "again")
    for folder in (out, tmp_path / "again"):
        assert sorted(pd.read_csv(folder / "runs.csv").iloc[:, 0]) == ["mrpc", "rte", "rte"]


@pytest.mark.slow
def test_two_ranks_train_as_one_does(fit, small, tmp_path):
    flags = [f"--data.tasks={SIZES}", "--trainer.max_epochs=2", "--optimizer=SGD", "--optimizer.momentum=0.9"]
    flags += ["--config=method/steered", "--model.lr=0.05", "--model.head_lr=0.002"]
    launch = ["-m", "torch.distributed.run", "--nproc_per_node=2", "--master_addr=127.0.0.1"]
    command = [sys.executable, *launch, f"--master_port={free_port()}", "-m", "mvp_lightning", "fit", *small, *flags]
    subprocess.run([*command, f"--run_dir={tmp_path}"], cwd=ROOT, env=os.environ, check=True, timeout=120)
    assert results(tmp_path)["hardware"]["ranks"] == 2
    assert_same(tmp_path, fit(*flags), 1e-4)
