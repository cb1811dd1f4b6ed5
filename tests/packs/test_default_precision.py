"""Which number format a pack predicts in, and that a run's scores are in the same one."""

import json

import pytest
import torch

from mvp_lightning import MVPError, Predictor
from mvp_lightning.backbone import precision
from tests.families import write_family
from tests.tiny import TEXTS, largest_gap, results, reviews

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


def test_generation_stays_in_fp32(fit, generator_dir, device_has):
    run = fit("samsum", "method/steered", f"--model.backbone={generator_dir('bart')}", "--data.splits=[]")
    device_has("bf16-mixed")
    assert Predictor.load(run).pack().dtype == FP32


@pytest.mark.parametrize(
    ("best", "trainers", "in_fp32"),
    [("bf16-mixed", "bf16-mixed", False), ("bf16-mixed", "32-true", True), ("32-true", "bf16-mixed", True)],
)
def test_a_runs_scores_are_its_packs(best, trainers, in_fp32, fit, device_has):
    device_has(best)
    run = fit("stsb", "method/fast", f"--trainer.precision={trainers}", "--data.metrics=[mae]")
    rows = [((text, text), 4.0 * mood + len(text) / 100) for text, mood in reviews(37, "stsbvalidation")]
    own, other = (Predictor.load(run, fp32=exact, mixed_precision=not exact) for exact in (in_fp32, not in_fp32))
    reported = results(run)["metrics"]["validation"]["mae"]
    assert own.evaluate(*zip(*rows, strict=True))["mae"] == pytest.approx(reported, abs=2e-6)
    if best == "bf16-mixed":
        assert other.evaluate(*zip(*rows, strict=True))["mae"] != pytest.approx(reported, abs=2e-6)
