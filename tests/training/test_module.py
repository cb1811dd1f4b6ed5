"""The module and the data modules under a stock `Trainer`."""

import csv
import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import lightning as L
import pandas as pd
import pytest
import torch
from datasets import Dataset
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.tuner import Tuner

import mvp_lightning
from mvp_lightning import MVP, MVPDataModule, MVPError, MVPModule, Predictor, SST2DataModule, configs, from_config
from tests.probes import NormGate, Spread
from tests.tiny import FAST, TEXTS, largest_gap, reviews

METHODS = sorted(path.stem for path in (configs.shipped("configs") / "method").glob("*.yaml"))
OPTIONS = {key: value for key, value in FAST.items() if key != "name"}
QUIET = {"accelerator": "cpu", "enable_progress_bar": False, "enable_model_summary": False}

pytestmark = pytest.mark.usefixtures("seeded_folder")


@pytest.fixture
def module(backbone_dir):
    return lambda method=None, **options: MVPModule(backbone_dir, method or MVP(lengths=[3, 2]), **options)


def rows(**options):
    return SST2DataModule(**{"train_rows": 24, "batch_size": 8, **options})


def trainer(**options):
    return L.Trainer(**{"max_epochs": 1, "logger": CSVLogger("logs"), **QUIET, **options})


def predictions(model, data, **options):
    return [row for batch in trainer(**options).predict(model, data) for row in batch]


@pytest.mark.parametrize("method", METHODS)
def test_every_method_trains_scores_predicts_and_gives_a_pack(method, backbone_dir, data_dir):
    small = {"model.backbone": backbone_dir, "data.train_rows": 16, "data.batch_size": 8}
    model, data, _ = from_config("sst2", f"method/{method}", small)
    (stock := trainer()).fit(model, data)
    assert stock.global_step == 2 * model.method.trains
    [scores], found = stock.test(model, data, verbose=False), predictions(model, data)
    stock.save_checkpoint("last.ckpt")
    MVPModule.load_from_checkpoint("last.ckpt").save_pack("pack")
    table, predictor = pd.read_parquet(data_dir / "sst2/validation.parquet"), Predictor.load("pack")
    assert largest_gap(found, predictor.predict(list(table.sentence))) < 1e-5
    expected = predictor.evaluate(table.sentence, table.label)
    assert (scores["validation/accuracy"], scores["validation/rows"]) == (pytest.approx(expected["accuracy"]), 37)
    saved = sum(tensor.numel() for tensor in torch.load("last.ckpt")["state_dict"].values())
    assert saved == sum(tensor.numel() for tensor in model.model.trained_state().values())


def test_the_objects_train_as_the_command_does(fit, module):
    model = module(MVP(**OPTIONS), lr=1e-2, head_lr=1e-3, fit_head=True)
    trainer(gradient_clip_val=1).fit(model, rows(train_rows=40, template="auto", label_words="auto"))
    model.save_pack("pack")
    run = fit("sst2", "method/fast", "--model.fit_head=true", "--model.method.lengths=[4,2]")
    assert largest_gap(*(Predictor.load(pack).predict(TEXTS) for pack in ("pack", run))) < 1e-6


@pytest.mark.parametrize("name", ["MNLI", "QNLI", "AGNews", "YahooAnswers"])
def test_each_benchmark_reports_its_splits(name, module):
    data = getattr(mvp_lightning, f"{name}DataModule")(train_rows=8, eval_rows=9)
    [scores] = trainer().test(module(), data, verbose=False)
    splits = configs.benchmark(data.benchmark).get("splits", ["validation"])
    assert {key: value for key, value in scores.items() if key.endswith("/rows")} == {f"{s}/rows": 9 for s in splits}


@pytest.mark.parametrize("name", ["stsb", "go_emotions", "wnut_17", "squad", "codah"])
def test_the_module_takes_its_kind_from_the_data(name, module):
    model, data = module(), MVPDataModule(name, train_rows=8, eval_rows=5)
    trainer().fit(model, data)
    assert model.model.task.kind == configs.benchmark(name)["task"]
    splits = trainer().predict(model, data)
    assert [[len(batch) for batch in split] for split in splits] == [[5], [5]]


@pytest.mark.parametrize("form", [lambda frame: frame, Dataset.from_pandas])
def test_rows_in_memory_never_reach_the_disk(form, module, backbone_dir, tmp_path, monkeypatch):
    monkeypatch.setenv("MVP_CACHE_DIR", str(tmp_path / "cache"))
    table = pd.DataFrame([(f"{text} zebra{n}", "ab"[y]) for n, (text, y) in enumerate(reviews(40, 0))])
    table = form(table.set_axis(["review", "mood"], axis=1))
    trainer().fit(model := module(), MVPDataModule(table))
    assert model.model.task.labels == ["a", "b"]
    mvp_lightning.fit(table, backbone=backbone_dir, settings={"trainer.max_steps": 1})
    files = [path for root in (tmp_path, Path(os.environ["HF_HOME"])) for path in root.rglob("*") if path.is_file()]
    assert [path.name for path in files if b"zebra" in path.read_bytes() and path.name != "mistakes.csv"] == []
    assert not (tmp_path / "cache/rows").exists()


def test_curves_and_hyperparameters_reach_the_logger(module):
    stock = trainer(max_epochs=2, log_every_n_steps=2, callbacks=[LearningRateMonitor()])
    stock.fit(module(lr=0.01), rows(template="auto"))
    with Path(stock.logger.log_dir, "metrics.csv").open() as file:
        logged = list(csv.DictReader(file))
    assert [row["step"] for row in logged if row["train/loss"]] == ["1", "2", "3", "5"]
    assert [row["step"] for row in logged if row["selection/accuracy"]] == ["2", "5"]
    saved = configs.read_yaml(Path(stock.logger.log_dir, "hparams.yaml"))
    assert (saved["lr"], saved["method"]["lengths"], saved["fit_head"]) == (0.01, [3, 2], False)
    assert (saved["name"], saved["template"]) == ("sst2", "{text} It was <mask>.")


@pytest.mark.parametrize("curve", ["train/loss", "train/accuracy", "gate/std_0", "selection/accuracy"])
@pytest.mark.parametrize("interval", [1.0, 2])
def test_callbacks_can_watch_any_curve(curve, interval, module):
    saver, stopper = ModelCheckpoint(monitor=curve), EarlyStopping(curve, min_delta=100, patience=1)
    (stock := trainer(max_epochs=9, val_check_interval=interval, callbacks=[saver, stopper])).fit(module(), rows())
    assert stock.global_step <= 6
    assert MVPModule.load_from_checkpoint(saver.best_model_path).hparams.method["lengths"] == [3, 2]


def test_a_stock_checkpoint_resumes_in_the_middle_of_an_epoch(module):
    saver = ModelCheckpoint("saved", "{step}", every_n_train_steps=1, save_top_k=-1)
    options, data = {"dropout": True, "fit_head": True}, rows(micro_batch_size=4)
    trainer(max_epochs=2, callbacks=[saver]).fit(unbroken := module(**options), data)
    L.seed_everything(1, verbose=False)
    trainer(max_epochs=2).fit(resumed := module(**options), data, ckpt_path="saved/step=4.ckpt")
    assert largest_gap(predictions(resumed, data), predictions(unbroken, data)) < 1e-6


def test_lr_find_sets_the_rate_and_leaves_the_weights(module):
    model, stock = module(fit_head=True), trainer(max_epochs=9)
    found = Tuner(stock).lr_find(model, datamodule=rows(), num_training=25, early_stop_threshold=None)
    assert model.hparams.lr == found.suggestion() != 2e-3
    stock.fit(model, rows())
    trainer(max_epochs=9).fit(plain := module(fit_head=True, lr=found.suggestion()), rows())
    assert largest_gap(predictions(model, rows()), predictions(plain, rows())) < 1e-6


@pytest.mark.parametrize("precision", ["bf16-mixed", "bf16-true", "64-true"])
def test_any_precision(precision, module):
    found = []
    for each in ("32-true", precision):
        model, data = module(MVP(**OPTIONS), lr=1e-4), rows(template="auto")
        trainer(precision=each).fit(model, data)
        model.save_pack(each)
        found += [predictions(model, data, precision=each), Predictor.load(each).predict(TEXTS)]
    scores = [[row["scores"] for row in own] for own in found]
    assert 0 < largest_gap(scores[:2], scores[2:]) < 0.1
    trainer(precision=precision).fit(fitted := module(MVP(**OPTIONS), fit_head=True), data)
    assert fitted.results["selection"]["accuracy"] >= 0.5


def test_a_subclass_with_a_users_gate_keeps_the_cache(module):
    model = module(Spread(weight=2.0, gate=partial(NormGate, sharpness=0.1), **OPTIONS))
    (stock := trainer(max_epochs=2)).fit(model, data := rows(template="auto"))
    terms = {name: float(stock.callback_metrics[f"train/{name}_loss"]) for name in ("supervised", "entropy")}
    assert float(stock.callback_metrics["train/loss"]) == pytest.approx(
        terms["supervised"] + 2 * terms["entropy"], abs=0.02
    )
    assert model.speedups.cache.hits >= 24
    loaded = MVPModule.load_from_checkpoint(stock.checkpoint_callback.best_model_path)
    assert largest_gap(predictions(loaded, rows()), predictions(model, data)) < 1e-6


def test_an_optimizer_and_a_scheduler_of_ones_own(module):
    scheduler = partial(torch.optim.lr_scheduler.StepLR, step_size=1, gamma=0.5)
    model = module(lr=0.4, prompt_scale=1, optimizer=partial(torch.optim.SGD, momentum=0.9), lr_scheduler=scheduler)
    (stock := trainer(max_epochs=2)).fit(model, rows())
    assert [(group["lr"], group["momentum"]) for group in stock.optimizers[0].param_groups] == [(0.1, 0.9)] * 3
    loaded = MVPModule.load_from_checkpoint(stock.checkpoint_callback.best_model_path)
    (again := trainer()).fit(loaded, rows())
    assert type(again.optimizers[0]) is torch.optim.SGD


@pytest.mark.parametrize(
    ("options", "asked", "scale"), [({}, "auto", 10), ({}, 1, 1), ({"deep": True}, "auto", 1), ({"deep": True}, 3, 3)]
)
def test_only_the_prompts_first_step_grows_with_their_scale(options, asked, scale, module):
    model, data = module(MVP(lengths=[3, 2], **options), lr=1e-3, prompt_scale=asked), rows()
    model.prepare(data)
    before = {name: weight.clone() for name, weight in model.model.trained_state().items()}
    trainer(max_steps=1).fit(model, data)
    steps = {name: float((weight - before[name]).abs().max()) for name, weight in model.model.trained_state().items()}
    assert steps.pop("method.bank.offsets") == pytest.approx(1e-3 * scale, rel=0.01)
    assert max(steps.values()) == pytest.approx(1e-3, rel=0.01)


def test_what_does_not_fit_is_named(module):
    with pytest.raises(MVPError, match="no weights yet"):
        module().save_pack("pack")
    with pytest.raises(MVPError, match="from an MVPDataModule"):
        trainer().fit(module(), torch.utils.data.DataLoader([1]))
    with pytest.raises(TypeError, match="trian_rows"):
        SST2DataModule(trian_rows=2)
    (stock := trainer()).fit(model := module(), rows())
    with pytest.raises(MVPError, match="made with labels"):
        trainer().test(model, MVPDataModule("ag_news"))
    with pytest.raises(MVPError, match="another method"):
        trainer().fit(module(MVP(lengths=[4])), rows(), ckpt_path=stock.checkpoint_callback.best_model_path)
    with pytest.raises(MVPError, match="exists"):
        model.save_pack("logs")


def test_a_checkpoint_imports_nothing(module, monkeypatch):
    (stock := trainer()).fit(module(Spread(lengths=[2, 1])), rows())
    monkeypatch.delitem(sys.modules, "tests.probes")
    with pytest.raises(MVPError, match=r"needs the module 'tests\.probes'"):
        MVPModule.load_from_checkpoint(stock.checkpoint_callback.best_model_path)


RANKS = """
import json, pathlib, sys
import lightning as L
from mvp_lightning import MVP, MVPModule, SST2DataModule

def run(strategy):
    model, data = MVPModule(sys.argv[1], MVP(lengths=[3, 2])), SST2DataModule(train_rows=17, batch_size=8)
    trainer = L.Trainer(max_epochs=2, accelerator="cpu", devices=2, strategy=strategy, enable_progress_bar=False)
    trainer.fit(model, data)
    model.save_pack(strategy)
    return model, data, trainer

L.seed_everything(0)
if "LOCAL_RANK" not in __import__("os").environ:
    run("ddp_fork")
model, data, trainer = run("ddp")
found = [trainer.test(model, data), [row for batch in trainer.predict(model, data) for row in batch]]
pathlib.Path(f"{trainer.global_rank}.json").write_text(json.dumps(found))
"""


def test_two_stock_ranks_score_each_row_once_and_learn_what_one_does(module, backbone_dir):
    Path("ranks.py").write_text(RANKS)
    subprocess.run([sys.executable, "ranks.py", backbone_dir], check=True, timeout=400)
    (stock := trainer(max_epochs=2)).fit(model := module(), data := rows(train_rows=17))
    [scores], alone = stock.test(model, data, verbose=False), predictions(model, data)
    for rank in (0, 1):
        [theirs], found = json.loads(Path(f"{rank}.json").read_text())
        assert theirs == pytest.approx(scores, abs=1e-4)
        assert theirs["validation/rows"] == 37
        assert largest_gap(found, alone[rank::2]) < 1e-3
    assert largest_gap(*(Predictor.load(pack).predict(TEXTS) for pack in ("ddp", "ddp_fork"))) < 1e-5
