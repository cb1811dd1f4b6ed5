import itertools
import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

from mvp_lightning import MVPError, Predictor
from mvp_lightning.model.baselines import Full
from mvp_lightning.packs.batches import Request
from tests.tiny import TEXTS, edit_pack, largest_gap


@pytest.fixture(scope="module")
def predictor(pack):
    return Predictor.load(pack)


@pytest.fixture
def copy(pack, tmp_path):
    return shutil.copytree(pack, tmp_path / "pack")


def test_a_predictions_shape(predictor):
    good, bad = predictor.predict(["great lovely great film", {"sentence": "awful terrible awful film"}])
    assert (good["label"], bad["label"], list(good)) == ("positive", "negative", ["label", "scores", "gate"])
    assert sum(good["scores"].values()) == pytest.approx(1) == sum(good["gate"])
    assert predictor.predict([]) == []
    assert predictor.predict(["the"], min_confidence=1)[0]["label"] is None


@given(texts=st.lists(st.text(max_size=200), min_size=1, max_size=6), batch_size=st.integers(1, 6))
def test_any_text_scores_the_same_alone_and_in_any_batch(predictor, texts, batch_size):
    alone = [predictor.predict([text])[0] for text in texts]
    assert largest_gap(predictor.predict(texts, batch_size=batch_size), alone) < 1e-4


def test_many_packs_answer_as_they_do_alone(pack, pair_pack, predictor):
    both, pairs = Predictor.load(pack, {"nli": pair_pack}), Predictor.load(pair_pack)
    rows = [{"sentence": text, "premise": text, "hypothesis": "great"} for text in TEXTS]
    every = both.predict(rows)
    assert largest_gap([row["reviews"] for row in every], predictor.predict(TEXTS)) < 1e-5
    assert largest_gap([row["nli"] for row in every], pairs.predict([(text, "great") for text in TEXTS])) < 1e-5
    assert largest_gap(both.predict(rows[:2], task=["nli", "reviews"]), [every[0]["nli"], every[1]["reviews"]]) < 1e-5


def test_a_pack_is_not_put_on_another_packs_backbone(pack, copy, backbone_dir):
    with pytest.raises(MVPError, match="Two packs are named 'reviews'"):
        Predictor.load(pack, copy)
    edit_pack(copy, name="other", backbone={"name": str(backbone_dir), "revision": None, "fingerprint": "0"})
    with pytest.raises(MVPError, match="trained on other backbone weights"):
        Predictor.load(pack, copy)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda p: p.predict("one text"), "list of rows"),
        (lambda p: p.predict(["a"], task="absent"), "no task named 'absent'"),
        (lambda p: p.predict(["a"], task=["reviews"] * 2), "1 rows but 2 task names"),
        (lambda p: p.predict(["a"], batch_size=0), "at least 1"),
        (lambda p: p.evaluate(["a", "b"], [0]), "one label for each row"),
    ],
)
def test_bad_calls(predictor, call, cause):
    with pytest.raises(MVPError, match=cause):
        call(predictor)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda pack: edit_pack(pack, format=99, task="new"), "format 99, newer"),
        (lambda pack: edit_pack(pack, labels=["a", "b", "c"]), "weights do not fit"),
        (lambda pack: edit_pack(pack, max_length="long"), "max_length"),
        (lambda pack: edit_pack(pack, method={"name": "mvp", "colour": 1}), "cannot be built"),
        (lambda pack: edit_pack(pack, method={"name": "this.Zen"}), "--plugin this"),
        (lambda pack: (pack / "pack.json").write_text("{"), "damaged"),
        (lambda pack: (pack / "pack.json").write_text("[]"), "damaged"),
        (lambda pack: (pack / "pack.json").unlink(), "not a pack"),
        (lambda pack: (pack / "weights.safetensors").unlink(), "is missing"),
        (lambda pack: (file := pack / "weights.safetensors").write_bytes(file.read_bytes()[:-1] + b"\1"), "damaged"),
    ],
)
def test_a_damaged_pack_is_named(copy, damage, cause):
    damage(copy)
    with pytest.raises(MVPError, match=cause):
        Predictor.load(copy)


@pytest.mark.parametrize(
    "changes",
    [
        {"labels": ["positive", "negative"]},
        {"template": "{text} <mask>"},
        {"text_prefix": "query: "},
        {"max_length": 8},
        {"temperature": 3.0},
        {"thresholds": [0.1, 0.1]},
        {"fields": [["other"]]},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_an_edit_that_could_change_answers_is_refused(copy, changes):
    (copy / "pack.json").write_text(json.dumps(json.loads((copy / "pack.json").read_text()) | changes))
    with pytest.raises(MVPError, match="was edited"):
        Predictor.load(copy)


def test_a_pack_may_be_renamed_and_laid_out_anew(copy, predictor):
    manifest = json.loads((copy / "pack.json").read_text().replace('": 1.0,', '": 1,'))
    (copy / "pack.json").write_text(json.dumps(manifest | {"name": "moods"}, sort_keys=True))
    assert Predictor.load(copy).predict(TEXTS, "moods") == predictor.predict(TEXTS)


def test_labels_renamed_in_a_released_pack_are_refused_where_its_precisions_show_it(tmp_path):
    released = Path(__file__).parents[1] / "released/format_3/finished/staged/pack"
    with pytest.raises(MVPError, match="was edited"):
        Predictor.load(edit_pack(shutil.copytree(released, tmp_path / "pack"), labels=["sad", "glad"]))


def test_run_reads_its_requests_a_chunk_at_a_time_and_answers_each_once(predictor, monkeypatch):
    monkeypatch.setattr("mvp_lightning.packs.predictor.CHUNK_ROWS", 3)
    texts = [text.strip() for text in TEXTS if text]
    requests = (Request(predictor.pack(), (texts[at % 4],), at) for at in itertools.count())
    labels = {}
    for result in itertools.islice(predictor.run(requests, batch_size=2), 4):
        labels.update(zip((one.key for one in result.requests), result.answers.outputs.argmax(1).tolist(), strict=True))
    expected = [["negative", "positive"].index(row["label"]) for row in predictor.predict(texts * 2)]
    assert labels == dict(enumerate(expected[:6]))


def test_a_backbone_may_move_but_not_change(pack, predictor, backbone_dir, tmp_path):
    moved = shutil.copytree(backbone_dir, tmp_path / "moved")
    assert Predictor.load(pack, backbone=moved).predict(TEXTS) == predictor.predict(TEXTS)
    weights = load_file(backbone_dir / "model.safetensors")
    weights["roberta.encoder.layer.1.output.dense.weight"][3, 3] += 1e-4
    save_file(weights, moved / "model.safetensors")
    with pytest.raises(MVPError, match="other backbone weights"):
        Predictor.load(pack, backbone=moved)


class Whole(Full):
    pass


def test_a_subclass_of_full_fine_tuning_is_packed_with_its_backbone(fit):
    flags = ["--data.train_rows=8", "--data.eval_rows=2"]
    pack = fit("sst2", f"--model.method={__name__}.Whole", *flags) / "pack"
    assert (pack / "backbone/config.json").is_file()
    ours, stock = Predictor.load(pack, plugins=[__name__]), Predictor.load(fit("sst2", "--model.method=full", *flags))
    assert ours.predict(["great"]) == stock.predict(["great"])
