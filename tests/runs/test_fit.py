import csv
import json
import shutil

import pytest
import torch
import yaml
from safetensors.torch import load_file

from mvp_lightning import MVPError, Predictor
from mvp_lightning.config.stacking import Stack
from mvp_lightning.runs.planning import new_requests
from mvp_lightning.training.optimizers import linear_schedule
from tests.probes import callback
from tests.tiny import TEXTS, largest_gap, results


def curves(run):
    with (run / "logs/version_0/metrics.csv").open() as file:
        return [{name: float(value) for name, value in row.items() if value} for row in csv.DictReader(file)]


@pytest.mark.parametrize("recipe", ["mvp", "fast"])
@pytest.mark.parametrize(
    ("benchmark", "splits"),
    {
        "sst2": ["validation"],
        "qnli": ["validation"],
        "mnli": ["validation_matched", "validation_mismatched"],
        "ag_news": ["test"],
        "yahoo_answers": ["test"],
    }.items(),
)
def test_each_benchmark_scores_every_row_once(fit, benchmark, splits, recipe):
    found = results(fit(benchmark, f"method/{recipe}", "--data.train_rows=20"))
    assert {split: scores["rows"] for split, scores in found["metrics"].items()} == dict.fromkeys(splits, 37)
    assert [found["train"][key] for key in ("rows", "steps", "resumed_from_step")] == [20, 3, 0]


def test_the_fast_recipe_learns(pack):
    assert results(pack.parent)["metrics"]["validation"]["accuracy"] > 0.8


def test_the_papers_recipe_learns(fit):
    run = fit(
        "sst2", "--data.train_rows=160", "--trainer.max_epochs=5", "--model.lr=0.03", "--model.method.lengths=[6,3]"
    )
    assert results(run)["metrics"]["validation"]["accuracy"] > 0.8


def test_the_curves_add_up(pack):
    rows = [row for row in curves(pack.parent) if "train/loss" in row]
    assert [row["step"] for row in rows] == list(range(9, 100, 10))
    for row in rows:
        penalties = 0.01 * row["train/similarity_loss"] + 0.1 * row["train/importance_loss"]
        assert row["train/loss"] == pytest.approx(row["train/supervised_loss"] + penalties, abs=1e-5)
        assert row["gate/mean_0"] + row["gate/mean_1"] == pytest.approx(1)
        assert 0 < row["gate/std_0"] == pytest.approx(row["gate/std_1"], abs=1e-4)
        assert row["lr"] == pytest.approx(10 * row["head_lr"]) == pytest.approx(0.2 * (100 - row["step"]) / 94)
    assert rows[-1]["train/accuracy"] > rows[0]["train/accuracy"]
    seconds = sum(80 / row["train/rows_per_second"] for row in rows)
    assert results(pack.parent)["train"]["seconds"] == pytest.approx(seconds, abs=0.01)


def test_the_schedule_rises_and_falls():
    assert [linear_schedule(step, 2, 6) for step in range(7)] == [0.5, 1, 1, 0.75, 0.5, 0.25, 0]


def test_the_pack_holds_the_best_epoch_not_the_last(fit, mvp):
    run = fit("sst2", "method/classifier", "--trainer.max_epochs=6", "--model.lr=3", "--model.warmup=1")
    epochs = [(row["selection/accuracy"], -row["selection/loss"]) for row in curves(run) if "selection/loss" in row]
    best = epochs.index(max(epochs))
    assert results(run)["selection"]["epoch"] == best + 1 < 6
    checkpoint = run / "checkpoints/last.ckpt"
    packed, saved = load_file(run / "pack/weights.safetensors")["task.head.weight"], torch.load(checkpoint)
    assert torch.equal(packed, saved["best"]["weights"]["task.head.weight"])
    assert not torch.equal(packed, saved["state_dict"]["model.task.head.weight"])
    assert json.loads(mvp("validate", "--ckpt_path", checkpoint))["selection"]["accuracy"] == epochs[best][0]
    assert (
        json.loads(mvp("test", "--config", run / "config.yaml", "--ckpt_path", checkpoint)) == results(run)["metrics"]
    )


def test_a_run_cut_short_by_max_steps_keeps_its_last_weights_in_view(fit):
    found = results(fit("sst2", "--trainer.max_steps=3"))
    assert (found["train"]["steps"], found["selection"]["epoch"]) == (3, 1)


def test_the_saved_config_repeats_the_run(pack, mvp, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    summary = mvp("fit", "--config", pack.parent / "config.yaml")
    (again,) = (tmp_path / "runs").iterdir()
    assert largest_gap(Predictor.load(pack).predict(TEXTS), Predictor.load(again).predict(TEXTS)) < 1e-6
    assert f"{results(again)['metrics']['validation']['accuracy']:.2%} on 37 rows" in summary
    assert f"mvp predict --pack runs/{again.name}/pack" in summary
    method = yaml.safe_load((again / "config.yaml").read_text())["model"]["method"]
    assert (method["name"], method["gate"]["name"]) == ("mvp", "attention")


def test_accumulation_gives_the_whole_batchs_gradient(fit, tmp_path):
    flags = ["sst2", "--model.method.beta=0", "--data.train_rows=17", "--model.lr=0"]
    fit(*flags, callback("Gradients", path=str(tmp_path / "whole")))
    fit(*flags, "--data.micro_batch_size=3", callback("Gradients", path=str(tmp_path / "parts")))
    whole, parts = (torch.load(tmp_path / name)["steps"] for name in ("whole", "parts"))
    assert len(whole) == 3
    torch.testing.assert_close(parts, whole, atol=1e-5, rtol=0)


def test_a_gate_from_outside_the_package(fit, mvp, tmp_path):
    run = fit("sst2", "--model.method.gate=tests.probes.NormGate", "--model.method.gate.sharpness=0.5")
    assert "method.gate.scale" in load_file(run / "pack/weights.safetensors")
    (tmp_path / "rows.jsonl").write_text('{"sentence": "great"}\n')
    with pytest.raises(MVPError, match=r"--plugin tests\.probes"):
        mvp("predict", "--pack", run, "--input", tmp_path / "rows.jsonl")
    line = json.loads(mvp("predict", "--pack", run, "--input", tmp_path / "rows.jsonl", "--plugin", "tests.probes"))
    assert 0.5 != line["gate"][0] == pytest.approx(1 - line["gate"][1], abs=1e-6)
    checkpoint = ["--ckpt_path", run / "checkpoints/last.ckpt"]
    for other in ([], ["--plugin", "tests.tiny"]):
        with pytest.raises(MVPError, match=r"needs the module 'tests\.probes'.*add --plugin tests\.probes"):
            mvp("test", *checkpoint, *other)
    assert json.loads(mvp("test", *checkpoint, "--plugin", "tests.probes")) == results(run)["metrics"]
    before = results(run)
    mvp("fit", *checkpoint, "--plugin", "tests.probes", "--run_dir", run)
    assert results(run) == before
    longer = tmp_path / "longer"
    mvp("fit", *checkpoint, "--plugin", "tests.probes", "--trainer.max_epochs=3", "--run_dir", longer)
    assert "method.gate.scale" in load_file(longer / "pack/weights.safetensors")


@pytest.mark.parametrize(
    ("before", "name", "is_dropped"),
    [
        ("method/fast", "tests.probes.FourHeads", True),
        ("method/fast", "tests.probes.Spread", False),
        ("method/fast", "lora", False),
        ("budget/smoke", "tests.probes.FourHeads", False),
    ],
)
def test_a_recipe_that_does_not_suit_a_users_class_is_left_out_with_a_notice(before, name, is_dropped, caplog):
    [request] = new_requests(Stack(flags=["--config=sst2", f"--config={before}", f"--model.method={name}"]))
    assert ("The recipe 'fast' is left out" in caplog.text) == is_dropped
    assert (request.recipe == "fast") == name.endswith("Spread")
    assert is_dropped or "is left out" not in caplog.text


def test_a_full_run_is_the_backbone_of_a_dialect_run(fit, backbone_dir, tmp_path):
    original = shutil.copytree(backbone_dir, tmp_path / "original")
    full = fit("sst2", "method/full", "--model.lr=1e-3", f"--model.backbone={original}")
    shutil.rmtree(original)
    on_full = ["sst2_aave", f"--model.backbone={full}", "--model.start_from_head=true"]

    untouched = fit(*on_full, "method/classifier", "--trainer.max_epochs=0")
    assert results(untouched)["metrics"]["standard_validation"] == results(full)["metrics"]["validation"]
    assert largest_gap(Predictor.load(untouched).predict(TEXTS), Predictor.load(full).predict(TEXTS)) < 1e-6

    dialect = fit(*on_full)
    rows = {split: scores["rows"] for split, scores in results(dialect)["metrics"].items()}
    assert rows == {"validation": 29, "standard_validation": 37}
    assert not any(name.startswith("backbone.") for name in load_file(dialect / "pack/weights.safetensors"))
    assert Predictor.load(dialect).tasks == ["sst2_aave"]
    with pytest.raises(MVPError, match="has the labels"):
        fit(*on_full, "mnli_aave")
    with pytest.raises(MVPError, match="Only a run of 'full'"):
        fit("sst2", f"--model.backbone={dialect}")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--model.backbone=nobody/nothing"], "Cannot load the model 'nobody/nothing'"),
        (["--model.backbone=/no/such/folder"], "no such folder"),
        (["--model.lrr=1"], "model.lrr"),
        (["--model.lr=fast"], "model.lr"),
        (["--model.method=magic"], "Unknown method 'magic'"),
        (["--model.method.gate=nowhere.Gate"], "Cannot load the gate"),
        (["--model.method.lengths=[4,0]"], "at least 1"),
        (["--model.method.lengths=[]"], "at least 1"),
        (["--model.method.entry=1"], "share of the depth"),
        (["--model.method.gate.start_norm=-1"], "start_norm must be"),
        (["--model.method.start=mask"], "need a template"),
        (["--model.method=lora", "--model.method.lengths=[4]"], "lengths"),
        (["--model.start_from_head=true"], "a `full` run"),
        (["--data.metrics=f1_macro"], "A list is written"),
        (["--data.splits=validation"], "A list is written"),
        (["--model.method.lengths=4"], "A list is written"),
        (["--data.folder=absent"], r"no \w+\.parquet or \.jsonl or \.csv"),
        (["--data.text=review"], "no column 'review'"),
        (["--data.name=absent"], "MVP_DATA_DIR"),
        (["--data.label_words=[bad]"], "a word for each"),
        (['--config={"data.labels": [false, true]}'], "Put quotes"),
        (["--data.max_length=129"], "128 positions"),
        (["--data.batch_size=0"], "batch_size must be at least 1"),
        (["--trainer.accumulate_grad_batches=2"], "micro_batch_size"),
        (["--trainer.precision=bf17"], "precision"),
        (["--optimizer=Magic"], "Magic"),
        (["--ckpt_path=absent.ckpt"], "no checkpoint"),
        (["--seed_everything=-1"], "must be at least 0"),
        (["--config={model: 1}"], "must be JSON"),
        (["--trainer.val_check_interval=1000"], "longer than an epoch"),
        (["--trainer.limit_test_batches=0"], "eval_rows"),
        (["--cache.memory_gb=.inf"], "finite"),
        (["method/slow"], "no file 'method/slow'"),
    ],
    ids=str,
)
def test_bad_input_is_named_before_anything_is_written(fit, tmp_path, words, cause):
    with pytest.raises(MVPError, match=cause) as caught:
        fit("sst2", *words, run_dir=tmp_path / "run")
    assert "\n" not in str(caught.value)
    assert str(caught.value).count("--help") <= 1
    assert not (tmp_path / "run").exists()


def test_reported_scores_are_in_fp32_unless_quick_ones_are_asked_for(fit, mvp, tmp_path):
    seen = tmp_path / "format"
    probe = callback("ScoringFormat", path=str(seen))
    run = fit("sst2", "method/fast", "--trainer.precision=bf16-mixed", "--data.train_rows=8", probe)
    assert seen.read_text() == "torch.float32"
    quick = mvp("test", "--ckpt_path", run / "checkpoints/last.ckpt", "--model.quick_scores=true", probe)
    assert seen.read_text() == "torch.bfloat16"
    assert json.loads(quick)["validation"] == pytest.approx(results(run)["metrics"]["validation"], abs=0.1)


def test_prepare_needs_no_gpu_and_writes_no_run(mvp, small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "HF_HUB_OFFLINE" in mvp(
        "prepare", "--config=sst2", *small, "--trainer.accelerator=gpu", "--trainer.devices=8"
    )
    assert not list(tmp_path.iterdir())


def test_an_unreachable_hub_points_to_the_data_folder(fit, monkeypatch):
    monkeypatch.delenv("MVP_DATA_DIR")
    with pytest.raises(MVPError, match=r"nyu-mll/glue.*MVP_DATA_DIR"):
        fit("sst2")


def test_another_runs_directory_is_left_alone(fit, pack):
    before = {path: path.read_bytes() for path in pack.parent.rglob("*") if path.is_file()}
    with pytest.raises(MVPError, match="already holds another run"):
        fit("sst2", run_dir=pack.parent)
    assert before == {path: path.read_bytes() for path in pack.parent.rglob("*") if path.is_file()}


@pytest.mark.parametrize("rows", [8, 40])
def test_a_loss_that_is_not_finite_leaves_no_pack(fit, tmp_path, rows):
    with pytest.raises(MVPError, match="no longer finite"):
        fit("sst2", "--model.lr=1e30", f"--data.train_rows={rows}", run_dir=tmp_path)
    assert not any((tmp_path / name).exists() for name in ("pack", "metrics.json", "checkpoints/last.ckpt"))
