"""A sentence encoder's own pooling, length limit and text prefix, from its files to a pack."""

import json
import shutil
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import yaml
from huggingface_hub import constants
from huggingface_hub.errors import LocalEntryNotFoundError

from mvp_lightning import MVPError, MVPModule, Predictor, configs
from mvp_lightning.backbone import loading
from mvp_lightning.backbone.sentence_encoder import FILES, SentenceEncoder
from mvp_lightning.model.text_pass import blend
from mvp_lightning.packs.backbones import BackboneSource
from mvp_lightning.tokens import Tokens
from tests.families import write_family
from tests.probes import callback
from tests.tiny import FAST, TEXTS, edit_pack, largest_gap, task_model

RELEASED = Path(__file__).parents[1] / "released/format_2"
CLS = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
PROMPTS = {"prompts": {"query": "story: ", "document": "film: "}, "default_prompt_name": "query"}
OWN = SentenceEncoder("cls", 20, "story: ")
KEYS = ("model.method.pooling", "data.max_length", "data.text_prefix")


def write_files(folder, *contents):
    for name, content in zip(FILES, contents, strict=False):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    return folder


def chosen(settings):
    return tuple(map(configs.flatten(settings).get, KEYS))


@pytest.fixture(scope="module")
def encoder(backbone_dir, tmp_path_factory):
    write_family("mpnet", backbone_dir, folder := tmp_path_factory.mktemp("encoder"))
    return write_files(folder, CLS, {"max_seq_length": 20}, PROMPTS)


@pytest.mark.parametrize(
    ("contents", "expected", "warning"),
    [
        ([], (None, None, ""), ""),
        ([CLS, {"max_seq_length": 20}, PROMPTS], OWN, ""),
        ([{"pooling_mode_lasttoken": True}, {}, PROMPTS | {"default_prompt_name": None}], ("last", 77, ""), ""),
        ([{"pooling_mode": "cls"}], ("cls", 77, ""), ""),
        ([{"pooling_mode": ["lasttoken"]}], ("last", 77, ""), ""),
        ([CLS | {"pooling_mode_max_tokens": True}], ("mean", 77, ""), "cls_token and max_tokens"),
        ([{"pooling_mode": "mean", "include_prompt": False}, {}, PROMPTS], ("mean", 77, "story: "), "includes it"),
    ],
)
def test_the_files_are_read(contents, expected, warning, backbone_dir, tmp_path, caplog):
    source = BackboneSource(str(write_files(shutil.copytree(backbone_dir, tmp_path / "model"), *contents)))
    source.tokenizer.model_max_length = 77
    assert source.sentence_encoder() == expected
    assert warning in caplog.text if warning else not caplog.text


def test_do_lower_case_holds_in_packs_and_exports(backbone_dir, fit, mvp, tmp_path):
    model = write_files(shutil.copytree(backbone_dir, tmp_path / "model"), CLS, {"do_lower_case": True})
    runs = [
        fit("sst2", f"method/{name}", f"--model.backbone={model}", "--data.train_rows=8") for name in ("fast", "full")
    ]
    mvp("export", "--pack", runs[0], "--out", tmp_path / "export")
    for place in (*runs, tmp_path / "export"):
        upper, lower = Predictor.load(place).predict(["The film was GREAT", "the film was great"])
        assert largest_gap(upper, lower) < 1e-6


def test_files_that_cannot_be_fetched_do_not_count_as_absent(encoder, backbone_dir, tmp_path, monkeypatch):
    """The hub's client is offline, and has only its cache."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    commit = "a" * 40
    for name, model in {"encoder": encoder, "masked": backbone_dir}.items():
        shutil.copytree(model, tmp_path / f"models--lab--{name}/snapshots" / commit)
    assert BackboneSource("lab/encoder", commit).sentence_encoder() == OWN
    assert BackboneSource("lab/masked", commit).sentence_encoder() == SentenceEncoder()

    (tmp_path / "models--lab--encoder/snapshots" / commit / FILES[2]).unlink()
    with pytest.raises(MVPError, match=f"Cannot fetch {FILES[2]} of 'lab/encoder'.*hf download"):
        BackboneSource("lab/encoder", commit).sentence_encoder()
    (absent := tmp_path / "models--lab--encoder/.no_exist" / commit).mkdir(parents=True)
    (absent / FILES[2]).touch()
    assert BackboneSource("lab/encoder", commit).sentence_encoder() == OWN._replace(text_prefix="")


@pytest.mark.parametrize("status", [404, 503])
def test_a_mirror_says_that_a_file_is_absent_with_a_bare_404(status, encoder, tmp_path, monkeypatch):
    def download(name, file, revision):
        if (snapshot / file).is_file():
            return snapshot / file
        cause = OSError()
        cause.response = SimpleNamespace(status_code=status)
        raise LocalEntryNotFoundError("no connection") from cause

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    snapshot = shutil.copytree(encoder, tmp_path / "models--lab--encoder/snapshots" / ("a" * 40))
    (snapshot / FILES[2]).unlink()
    monkeypatch.setattr(loading, "hf_hub_download", download)
    with pytest.raises(MVPError, match="Cannot fetch") if status != 404 else nullcontext():
        assert BackboneSource("lab/encoder", snapshot.name).sentence_encoder() == OWN._replace(text_prefix="")


def test_a_damaged_file_is_refused(backbone_dir, tmp_path):
    folder = write_files(shutil.copytree(backbone_dir, tmp_path / "model"), CLS, {}, {"default_prompt_name": "query"})
    with pytest.raises(MVPError, match="damaged settings"):
        BackboneSource(str(folder)).sentence_encoder()


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("-c custom", OWN),
        ("-c method/fast", OWN),
        ("-c custom --model.method.pooling=mean --data.max_length=30 --data.text_prefix=", ("mean", 30, "")),
        ("--model.method.lengths=[2]", ("first", 20, "story: ")),
    ],
)
def test_only_auto_follows_the_files(words, expected, encoder, mvp):
    rows = ("--data.train", RELEASED / "reviews.csv")
    printed = mvp("fit", "--dry_run", *words.split(), *rows, "--model.backbone", encoder)
    assert chosen(yaml.safe_load(printed)) == expected


def test_released_settings_keep_their_meaning(encoder, mvp):
    words = ("-c", RELEASED / "interrupted/config.yaml", "--data.train", RELEASED / "reviews.csv")
    printed = mvp("fit", "--dry_run", *words, "--model.backbone", encoder, "--data.max_length=32")
    assert chosen(yaml.safe_load(printed)) == ("mean", 32, None)


@pytest.mark.parametrize(("pooling", "at"), [("cls", 0), ("last", -1)])
@pytest.mark.parametrize("read_only", [True, False])
def test_the_head_starts_from_the_stock_models_token(pooling, at, read_only, backbone_dir, tmp_path):
    stock = write_family("gpt2" if pooling == "last" else "bert", backbone_dir, tmp_path)
    model = task_model(tmp_path, FAST | {"pooling": pooling, "read_only": read_only}).eval()
    rows = [Tokens([0, 9, 8, 7, 2]), Tokens([0, 11, 2])]
    gaps = []
    for row, found in zip(rows, model.method(model.backbone, rows).summary, strict=True):
        states = stock(torch.tensor([row.ids]), output_hidden_states=True)
        wanted = blend(states.last_hidden_state[0, at], states.hidden_states[1][0].mean(0))
        gaps.append(float((found - wanted).detach().abs().max()))
    assert (max(gaps) < 1e-4) == (read_only or pooling == "last")  # An encoder's text sees other prompts.


def test_a_run_resumes_and_its_pack_and_export_keep_the_settings(encoder, fit, mvp, data_dir, tmp_path):
    model, run = shutil.copytree(encoder, tmp_path / "model"), tmp_path / "run"
    words = ["sst2", "custom", f"--model.backbone={model}", "--data.train_rows=16", "--checkpoint_steps=1"]
    with pytest.raises(RuntimeError, match="crash"):
        fit(*words, callback("Crash", step=1), run_dir=run)
    write_files(model, {"pooling_mode": "mean"}, {}, {})  # From here on, only what the run saved can tell.
    fit(*words, "--ckpt_path=last", run_dir=run)
    saved = configs.read_yaml(run / "config.yaml")
    assert chosen(saved) == OWN
    assert MVPModule.load_from_checkpoint(run / "checkpoints/last.ckpt").method.pooling == "cls"

    manifest = json.loads((run / "pack/pack.json").read_text())
    assert (manifest["method"]["pooling"], manifest["max_length"], manifest["text_prefix"]) == OWN
    assert manifest["format"] > 2  # Earlier releases would pass over the prefix.
    evaluated = json.loads(mvp("evaluate", "--pack", run, "--input", data_dir / "sst2/validation.parquet"))
    assert evaluated == json.loads((run / "metrics.json").read_text())["metrics"]["validation"]

    mvp("export", "--pack", run, "--backbone", encoder, "--out", out := tmp_path / "export")
    assert BackboneSource(str(out / "backbone")).sentence_encoder() == OWN
    predictions = Predictor.load(out).predict(TEXTS)
    assert largest_gap(predictions, Predictor.load(run).predict(TEXTS)) == 0
    edit_pack(run / "pack", text_prefix="")
    assert largest_gap(predictions[:3], Predictor.load(run).predict([f"story: {text}" for text in TEXTS[:3]])) < 1e-5
