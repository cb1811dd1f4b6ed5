"""Seeded runs give what they gave at commit dde7f86. Never write `seeded/predictions.json` again.

When a default changes on purpose, add the flags that bring the old one back.
"""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from mvp_lightning import MVPModule, Predictor
from tests.tiny import largest_gap

HERE = Path(__file__).parent
EXPECTED = json.loads((HERE / "seeded/predictions.json").read_text())
BACKBONE = HERE / "format_1/backbone"
MOVED = [f"--model.backbone={BACKBONE}", f"--data.folder={HERE / 'format_1/data'}"]


@pytest.fixture
def same_dropout(method):
    """From one seed, torch 2.6 draws other masks than the torch that gave these predictions."""
    torch.manual_seed(0)
    is_same = torch.dropout(torch.ones(8), 0.5, True).tolist() == [0, 0, 2, 0, 0, 0, 2, 2]
    if method in ("adapter", "adapter_small", "bitfit", "full", "lora") and not is_same:
        pytest.skip("This torch draws other dropout masks.")


@pytest.mark.parametrize("method", EXPECTED["predictions"])
def test_a_shipped_method_trains_as_it_did(method, same_dropout, mvp, tmp_path):
    flags = [*EXPECTED["flags"], "--data.batching=by_length", "--model.prompt_scale=1", f"--config=method/{method}"]
    if method == "fast":
        flags += ["--model.method.lengths=[4,2]", "--model.fit_head=false"]
    mvp("fit", *flags, *MOVED, "--run_dir", tmp_path)
    assert largest_gap(Predictor.load(tmp_path).predict(EXPECTED["texts"]), EXPECTED["predictions"][method]) < 1e-4


@pytest.mark.parametrize("method", ["fast", "mvp", "lora"])
def test_a_released_config_repeats_its_run(method, same_dropout, mvp, tmp_path):
    run = HERE / "format_1/finished" / method
    mvp("fit", "--config", run / "config.yaml", *MOVED, "--run_dir", tmp_path)
    found = (Predictor.load(folder, backbone=BACKBONE).predict(EXPECTED["texts"]) for folder in (run, tmp_path))
    assert largest_gap(*found) < 1e-3


@pytest.mark.parametrize("release", ["format_1", "format_2"])
def test_a_released_checkpoint_loads_as_a_module_and_gives_a_pack(release, tmp_path):
    path = HERE / release / "interrupted/checkpoints/last.ckpt"
    MVPModule.load_from_checkpoint(path, backbone=BACKBONE).save_pack(tmp_path)
    saved = {name.removeprefix("model."): tensor for name, tensor in torch.load(path)["state_dict"].items()}
    torch.testing.assert_close(load_file(tmp_path / "weights.safetensors"), saved, atol=0, rtol=0)
    assert len(Predictor.load(tmp_path).predict(["great"])[0]["gate"]) == 2
