"""`mvp dialect`, and `--dialect`."""

import json
import shutil

import pandas as pd
import pytest
import torch

from mvp_lightning import MVPError, Predictor, learn_dialect
from mvp_lightning.export.padded import PaddedModel
from mvp_lightning.export.to_onnx import padded_inputs
from mvp_lightning.packs import dialect_fit
from mvp_lightning.packs.backbones import BackboneSource
from mvp_lightning.packs.dialect import Dialect, write_dialect
from mvp_lightning.tokens import Tokens
from tests.families import write_family
from tests.tiny import TEXTS, largest_gap, reviews


def parallel(rows, seed):
    standard = [text for text, _ in reviews(rows, seed)]
    return standard, [f"the the {text}" for text in standard]


@pytest.fixture(scope="module")
def dialect(mvp, backbone_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dialect")
    standard, theirs = parallel(64, "train")
    pd.DataFrame({"standard": [*standard, "lone"], "mine": [*theirs, ""]}).to_csv(folder / "texts.csv", index=False)
    mvp(
        "dialect",
        "--input",
        folder / "texts.csv",
        "--dialect=mine",
        "--backbone",
        backbone_dir,
        "--out",
        folder / "out",
    )
    return folder / "out"


def test_new_dialect_texts_get_states_closer_to_the_standard_ones(dialect, pack):
    plain, adapted = (Predictor.load(pack, dialect=own).pack() for own in (None, dialect))
    standard, theirs = (plain.encoder([(text,) for text in texts])[0] for texts in parallel(32, "test"))
    here, there = dialect_fit.shared_tokens(theirs, standard)
    wanted = dialect_fit.encode_lower(plain.model.backbone, standard, 2)[there]
    before, after = (
        (dialect_fit.encode_lower(own.model.backbone, theirs, 2)[here] - wanted).square().mean()
        for own in (plain, adapted)
    )
    assert after < 0.95 * before


def test_shared_tokens_are_placed_in_their_batches():
    found = dialect_fit.shared_tokens([Tokens([1, 9, 2]), Tokens([3])], [Tokens([1, 2]), Tokens([7, 3])])
    assert found.tolist() == [[0, 2, 3], [0, 1, 3]]


def test_it_goes_in_front_of_packs_that_share_a_batch_and_is_exported(dialect, pack, fit, mvp, tmp_path):
    packs, texts = {"a": pack, "b": fit("sst2", "method/steered", "--data.train_rows=8")}, TEXTS[:3]
    together = Predictor.load({"a": pack}, dialect=dialect)
    together.add({"b": packs["b"]})
    found = together.predict(texts)
    for name, folder in packs.items():
        ours, served = [row[name] for row in found], together.pack(name)
        assert largest_gap(ours, Predictor.load(folder, dialect=dialect).predict(texts, batch_size=1)) < 1e-5
        assert largest_gap(ours, Predictor.load(folder).predict(texts)) > 1e-4
        rows = padded_inputs(served.encoder([(text,) for text in texts])[0])
        scores = torch.tensor([[*row["scores"].values()] for row in ours])
        traced, _ = PaddedModel(served.model, served.encoder.mask_id)(**rows)
        torch.testing.assert_close(traced, scores, atol=1e-5, rtol=0)
    mvp("export", "--pack", pack, "--dialect", dialect, "--out", tmp_path / "export")
    pd.DataFrame({"sentence": texts}).to_csv(tmp_path / "rows.csv", index=False)
    flags = ["--pack", tmp_path / "export", "--input", tmp_path / "rows.csv"]
    scores = [json.loads(line)["scores"] for line in mvp("predict", *flags).splitlines()]
    assert largest_gap(scores, [row["a"]["scores"] for row in found]) < 1e-5


def test_an_exports_dialect_is_never_dropped_and_never_reaches_other_packs_unasked(dialect, pack, mvp, tmp_path):
    mvp("export", "--pack", pack, "--dialect", dialect, "--out", export := tmp_path / "export")
    expected = Predictor.load(pack, dialect=dialect).predict(TEXTS)
    mvp("export", "--pack", export, "--out", tmp_path / "again")
    for place in (export, export / "packs/reviews", tmp_path / "again"):
        assert Predictor.load(place).predict(TEXTS) == expected
    assert Predictor.load(export, {"plain": pack}, dialect=dialect).predict(TEXTS, "plain") == expected

    other = Dialect(dialect)
    doubled = {name: 2 * tensor for name, tensor in other.state.items()}
    write_dialect(tmp_path / "other", doubled, other.description.rank, other.description.backbone)
    for refused, message in [
        (lambda: Predictor.load({"plain": pack}, export), "would also change the answers of 'plain'"),
        (lambda: Predictor.load(export).add({"plain": pack}), "would also change the answers of 'plain'"),
        (lambda: Predictor.load({"plain": pack}).add(export), "was exported with the dialect pack"),
        (lambda: Predictor.load(export, dialect=tmp_path / "other"), "was exported with the dialect pack"),
    ]:
        with pytest.raises(MVPError, match=message):
            refused()


@pytest.mark.parametrize("family", ["gpt2", "t5"])
def test_it_is_learned_on_a_backbone_with_no_mask(family, backbone_dir, tmp_path, monkeypatch):
    monkeypatch.setattr(dialect_fit, "MIN_STEPS", 2)
    write_family(family, backbone_dir, tmp_path / "model")
    learn_dialect(*parallel(4, "train"), backbone=tmp_path / "model", out=tmp_path / "out")
    assert json.loads((tmp_path / "out/dialect.json").read_text())["rank"] == dialect_fit.RANK


def test_bad_input_is_refused_before_the_backbone_is_loaded(dialect, pack, tmp_path, monkeypatch):
    monkeypatch.delattr(BackboneSource, "load")
    for standard, theirs, out, message in [
        (["a"], ["b"], dialect, "exists"),
        ("a", "b", tmp_path, "lists of texts"),
        (["a", "b"], ["b"], tmp_path, "2 standard texts and 1"),
        (["a", "b"], ["a", ""], tmp_path, "nothing to learn"),
    ]:
        with pytest.raises(MVPError, match=message):
            learn_dialect(standard, theirs, backbone="tiny", out=out)
    with pytest.raises(MVPError, match="not a dialect pack"):
        Predictor.load(pack, dialect=pack)
    file = shutil.copytree(dialect, tmp_path / "copy") / "dialect.json"
    described = json.loads(file.read_text())
    for change, message in [
        ({"backbone": described["backbone"] | {"fingerprint": "0"}}, "Learn it on theirs"),
        ({"weights_digest": "0"}, "not the file that was saved"),
        ({"format": 2}, "dialect.json, format"),
    ]:
        file.write_text(json.dumps(described | change))
        with pytest.raises(MVPError, match=message):
            Predictor.load(pack, dialect=file.parent)
