"""The backbone of a run that names none."""

import logging
import shutil

import pandas as pd
import pytest

from mvp_lightning import MVPError, MVPModule, Predictor
from mvp_lightning.config import backbones
from mvp_lightning.config.backbones import ENGLISH, MULTILINGUAL
from mvp_lightning.config.reading import read_requests
from mvp_lightning.config.stacking import Stack

TEXTS = {
    "English": ["The parcel arrived late and the box was broken", "I am very happy with what I bought here"],
    "Indonesian": ["Pengirimannya sangat lambat dan barangnya rusak", "Saya sangat puas dengan pelayanan toko ini"],
    "Hindi": ["सामान बहुत देर से आया और टूटा हुआ था", "मैं इस खरीदारी से बहुत खुश हूँ"],
    "codes": ["POS 4471 TESCO LTD", "AMZN MKTP 88213"],
}


def rows_in(**counts):
    texts = [f"{TEXTS[language][at % 2]} {at}" for language, count in counts.items() for at in range(count)]
    return pd.DataFrame({"text": texts, "label": ["bad", "good"] * (len(texts) // 2)})


def request_for(rows, *configs):
    [request] = read_requests(Stack("custom", {"data.train": rows, "data.text": "text"}, *configs))
    return request


@pytest.mark.parametrize(
    ("counts", "backbone"),
    [
        ({"English": 40}, ENGLISH),
        ({"codes": 40}, ENGLISH),
        ({"English": 36, "Hindi": 4}, ENGLISH),
        ({"English": 28, "Hindi": 12}, MULTILINGUAL),
        ({"Indonesian": 40}, MULTILINGUAL),
    ],
)
def test_custom_takes_a_backbone_for_the_language(counts, backbone):
    assert request_for(rows_in(**counts)).model.backbone == backbone


def test_a_backbone_that_is_named_is_obeyed():
    rows = rows_in(Indonesian=40)
    assert request_for(rows, {"model.backbone": ENGLISH}).model.backbone == ENGLISH
    assert request_for(rows, "custom_e5").model.backbone == "intfloat/e5-base-v2"


def test_one_task_in_another_language_decides_for_all():
    tasks = {"a": {"data.train": rows_in(English=40)}, "b": {"data.train": rows_in(Hindi=40)}}
    [request] = read_requests(Stack("custom", {"data.tasks": tasks}))
    assert [task.model.backbone for task in request.parts] == [MULTILINGUAL] * 2
    assert request.backbone_reason.startswith("for b: multilingual")


def test_a_run_says_why_and_keeps_its_backbone(mvp, backbone_dir, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(backbones, "MULTILINGUAL", str(backbone_dir))
    rows_in(Indonesian=40).to_csv(rows := tmp_path / "rows.csv", index=False)
    words = ["fit", "--config=custom", f"--data.train={rows}", f"--run_dir={tmp_path / 'run'}"]
    words += ["--trainer.max_epochs=1", "--trainer.precision=32-true"]
    with caplog.at_level(logging.INFO, "mvp_lightning"):
        mvp(*words)
    assert "100% of the texts are not in English: the commonest language is 'id'" in caplog.text
    mvp(*words, "--ckpt_path=last")
    assert Predictor.load(tmp_path / "run").pack().manifest.backbone.name == str(backbone_dir)


@pytest.mark.parametrize("option", ["init_from", "sources"])
def test_a_run_takes_the_backbone_of_the_pack_that_it_builds_on(fit, mvp, backbone_dir, tmp_path, option):
    start = fit("sst2", "custom", f"--model.backbone={backbone_dir}", "--data.text_prefix=the ", "--data.train_rows=8")
    mvp("export", "--pack", start, "--out", tmp_path / "export")
    shutil.move(tmp_path / "export", moved := tmp_path / "moved")
    for place, backbone in {start: backbone_dir, moved: moved / "backbone"}.items():
        value = str(place) if option == "init_from" else [f"old={place}"]
        own = request_for(rows_in(Hindi=40), {f"model.{option}": value})
        [benchmark] = read_requests(Stack("sst2", {f"model.{option}": value}))
        assert own.model.backbone == benchmark.model.backbone == str(backbone)
        assert own.data.text_prefix == "the "
        assert MVPModule(**{option: value}).options.backbone == str(backbone)
        assert (
            request_for(rows_in(Hindi=40), {f"model.{option}": value, "model.backbone": "tiny"}).model.backbone
            == "tiny"
        )


def test_a_module_cannot_choose_by_rows_that_it_has_not_seen():
    with pytest.raises(MVPError, match="Name a backbone"):
        MVPModule(backbone="auto")
