"""Which number format a pack predicts in, and that a run's scores are in the same one."""

import json
from itertools import chain
from statistics import median

import pytest
import torch

from mvp_lightning import MVPError, Predictor, from_config
from mvp_lightning.backbone import precision
from tests.families import write_family
from tests.tiny import QUIET, TEXTS, largest_gap

BF16, FP32 = torch.bfloat16, torch.float32


@pytest.fixture
def device_has(monkeypatch):
    """Tiny backbones count as wide, and the device has the precision that the test names."""

    def set_best(name):
        monkeypatch.setattr("mvp_lightning.backbone.backbone.MIN_WIDTH", 0)
        monkeypatch.setattr(precision, "best_precision", lambda _: name)

    return set_best


def test_the_default_is_the_devices_fastest_and_one_flag_gives_fp32(pack, device_has, mvp, tmp_path):
    exact = Predictor.load(pack).predict(TEXTS)
    device_has("bf16-mixed")
    assert 0 < largest_gap(Predictor.load(pack).predict(TEXTS), exact) < 0.05
    assert Predictor.load(pack, fp32=True).predict(TEXTS) == exact
    (file := tmp_path / "rows.jsonl").write_text(json.dumps({"sentence": TEXTS[1]}))
    for flags, is_exact in ([[], False], [["--fp32"], True]):
        found = json.loads(mvp("predict", "--pack", pack, "--input", file, *flags))
        assert (largest_gap(found, exact[1]) < 1e-6) == is_exact
    with pytest.raises(MVPError, match="fp32 cannot be combined with int8"):
        Predictor.load(pack, fp32=True, int8=True)


def test_a_narrow_backbone_stays_in_fp32(pack, monkeypatch):
    monkeypatch.setattr(precision, "best_precision", lambda _: "bf16-mixed")
    assert [Predictor.load(pack, mixed_precision=on).pack().dtype for on in (False, True)] == [FP32, BF16]


@pytest.mark.parametrize(("family", "best"), [("t5", "16-mixed"), ("albert", "bf16-mixed")])
def test_where_the_answers_are_not_known_to_stay_it_is_fp32(family, best, fit, backbone_dir, tmp_path, device_has):
    write_family(family, backbone_dir, tmp_path)
    run = fit("sst2", "method/classifier", f"--model.backbone={tmp_path}")
    device_has(best)
    assert Predictor.load(run).pack().dtype == FP32


@pytest.mark.parametrize("benchmark", ["stsb", "codah"])
def test_a_kind_that_needs_fp32_gets_it_however_it_is_loaded(benchmark, fit, pack, device_has):
    run = fit(benchmark, "method/fast", "--data.splits=[]")
    rows = [("the film", "great")] if benchmark == "stsb" else [("the film", ["great", "awful"])]
    exact = Predictor.load(run).predict(rows)
    device_has("bf16-mixed")
    later = Predictor.load(pack)
    assert later.pack().dtype == BF16
    later.add(run)
    for predictor in (Predictor.load(run), Predictor.load(pack, run), later):
        assert largest_gap(predictor.predict(rows, benchmark), exact) < 1e-6
        assert {own.dtype for own in predictor.packs.values()} == {FP32}


def test_generation_stays_in_fp32(fit, generator_dir, device_has):
    run = fit("samsum", "method/steered", f"--model.backbone={generator_dir('bart')}", "--data.splits=[]")
    device_has("bf16-mixed")
    assert Predictor.load(run).pack().dtype == FP32


@pytest.mark.parametrize(
    ("benchmark", "best", "trainers", "dtype"),
    [
        ("sst2", "bf16-mixed", "bf16-mixed", BF16),
        ("sst2", "bf16-mixed", "32-true", FP32),
        ("sst2", "32-true", "bf16-mixed", FP32),
        ("stsb", "bf16-mixed", "bf16-mixed", FP32),
    ],
)
def test_a_run_answers_as_its_pack(benchmark, best, trainers, dtype, backbone_dir, data_dir, device_has, tmp_path):
    device_has(best)
    settings = QUIET | {"model.backbone": str(backbone_dir), "data.train_rows": 16, "trainer.max_epochs": 1}
    module, data, trainer = from_config(
        benchmark, "method/fast", settings, precision=trainers, logger=False, enable_checkpointing=False
    )
    trainer.fit(module, data)
    module.save_pack(tmp_path / "pack")
    split = data.splits.reported["validation"]
    texts = [split.read(row)[0] for row in split.table]

    def numbers(predictions):
        return sorted(row["value"] if "value" in row else row["scores"]["positive"] for row in predictions)

    batches = trainer.predict(module, data)
    own = numbers(chain(*(batches[0] if len(data.reported) > 1 else batches)))
    for in_fp32 in (True, False) if best == "bf16-mixed" else (True,):
        predictor = Predictor.load(tmp_path / "pack", fp32=in_fp32, mixed_precision=not in_fp32)
        gaps = [abs(ours - theirs) for ours, theirs in zip(own, numbers(predictor.predict(texts)), strict=True)]
        assert (median(gaps) < 1e-6) == (in_fp32 == (dtype == FP32))
