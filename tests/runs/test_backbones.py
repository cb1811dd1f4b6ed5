"""Every model family, from `mvp fit` to its pack."""

import json

import pytest

from mvp_lightning import MVPError, Predictor
from tests.families import SHAPES, write_family
from tests.probes import callback
from tests.tiny import TEXTS, largest_gap

BRIEF = ["--data.train_rows=16", "--data.selection_rows=2"]
HEADLESS = ("bart", "electra", "mpnet", "t5")


@pytest.fixture(scope="module")
def flags(backbone_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("families")
    for family in SHAPES:
        write_family(family, backbone_dir, folder / family)
    return {family: [*BRIEF, f"--model.backbone={folder / family}"] for family in SHAPES}


@pytest.mark.parametrize(
    ("family", "method"),
    [*((family, "fast") for family in SHAPES), *((name, "full") for name in ("llama", "t5", "bart"))],
)
def test_the_pack_scores_as_the_run_did(fit, mvp, flags, family, method, data_dir):
    run = fit("sst2", f"method/{method}", *flags[family])
    evaluated = json.loads(mvp("evaluate", "--pack", run, "--input", data_dir / "sst2/validation.parquet"))
    assert evaluated == json.loads((run / "metrics.json").read_text())["metrics"]["validation"]
    manifest = json.loads((run / "pack/pack.json").read_text())
    assert bool(manifest["template"]) == bool(manifest["label_words"]) == (method == "fast" and family not in HEADLESS)


def test_with_no_language_model_head_a_broken_run_resumes(fit, flags, tmp_path):
    words = ["sst2", "method/fast", *flags["mpnet"], "--checkpoint_steps=1"]
    with pytest.raises(RuntimeError, match="crash"):
        fit(*words, callback("Crash", step=1), run_dir=tmp_path)
    fit(*words, "--ckpt_path=last", run_dir=tmp_path)
    assert largest_gap(*(Predictor.load(run).predict(TEXTS) for run in (fit(*words), tmp_path))) < 1e-5


def test_label_words_that_are_named_are_kept(fit, flags):
    run = fit("sst2", "method/fast", *flags["mpnet"], "--data.label_words=[awful,lovely]")
    assert json.loads((run / "pack/pack.json").read_text())["label_words"] == ["awful", "lovely"]


def test_a_decoders_text_cannot_see_prompts(fit, flags):
    with pytest.raises(MVPError, match="Use method/prefix or method/lora"):
        fit("wnut_17", "method/fast", *flags["gpt2"])
