"""Rows that a pack has learned never count in a later run's figures, and a useless model is called so."""

import shutil

import numpy as np
import pandas as pd
import pytest

import mvp_lightning
from mvp_lightning import MVPError
from mvp_lightning.runs.run import Run
from tests.tiny import largest_gap, results, reviews

BRIEF = "--trainer.max_steps=2"
ROWS = pd.DataFrame([(text, ["bad", "good"][y]) for text, y in reviews(260, 0)], columns=["text", "label"])
ROWS = ROWS.drop_duplicates("text", ignore_index=True)
OLD, BOTH, FRESH = ROWS[:80], ROWS[:160], ROWS[200:]


@pytest.fixture(scope="module")
def train(own, tmp_path_factory):
    """Returns the run, and for each model that it trained, the texts that it trained on and that it held out."""

    def run(rows, *flags, validation=None, **options):
        folder, seen, original = tmp_path_factory.mktemp("rows"), [], Run.train_and_score
        rows.to_csv(folder / "rows.csv", index=False)
        if validation is not None:
            validation.to_csv(folder / "validation.csv", index=False)
            flags += (f"--data.validation={folder / 'validation.csv'}",)

        def noting(run, *arguments):
            trained, selection, reported = run.data.splits
            held = [*filter(None, [selection]), *reported.values()]
            seen.append([{one.read(row)[0][0] for one in some for row in one.table} for some in ([trained], held)])
            original(run, *arguments)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Run, "train_and_score", noting)
            return own(folder / "rows.csv", BRIEF, "--data.refit=false", *flags, **options)[0], seen

    return run


@pytest.fixture(scope="module")
def first(train):
    run, [(trained, held)] = train(OLD, "--data.folds=null")
    return run, trained, held


@pytest.mark.parametrize("flag", ["--model.init_from={}", "--model.sources=[{}/pack]"])
def test_an_update_is_scored_on_rows_that_no_pack_learned_and_learns_most_new_rows(train, first, flag):
    run, [(trained, held)] = train(BOTH.sample(frac=1, random_state=0), flag.format(first[0]))
    assert first[2] < held
    assert not held & first[1]
    assert len(trained - set(OLD.text)) >= 68
    assert results(run)["metrics"]["validation"]["rows"] == len(held)


def test_what_an_ancestor_learned_is_left_out_of_folds_selection_rows_and_a_validation_file(train, first):
    second, [(learned, _)] = train(ROWS[80:120], f"--model.init_from={first[0]}")
    learned |= first[1]
    _, [_, *folds] = train(BOTH, f"--model.init_from={second}", "--data.folds=2")
    assert folds[0][1] | folds[1][1] == set(BOTH.text) - learned
    shouted = ROWS.assign(text=ROWS.text.str.upper())
    run, [(trained, held)] = train(BOTH, f"--model.init_from={second}", "--data.selection_rows=8", validation=shouted)
    assert not {text.lower() for text in held} & (learned | trained)
    assert results(run)["metrics"]["validation"]["rows"] == len(ROWS) - len(learned | trained)


def test_a_pack_without_its_record_gives_no_figures_and_nor_do_its_descendants(train, first, tmp_path):
    copy = shutil.copytree(first[0] / "pack", tmp_path / "pack")
    run, [(trained, held)] = train(BOTH, f"--model.init_from={copy}")
    assert (len(trained), held, results(run)["metrics"]) == (len(BOTH), set(), {})
    with pytest.raises(MVPError, match="no record of its precision"):
        mvp_lightning.Predictor.load(run).predict(["great"], min_precision=0.9)
    with pytest.raises(MVPError, match="may have learned any of these rows"):
        train(ROWS, f"--model.sources=[{run}]", "--data.folds=2")
    run, _ = train(BOTH, f"--model.init_from={copy}", validation=FRESH)
    assert results(run)["metrics"]["validation"]["rows"] == len(FRESH)


def test_new_rows_of_one_class_do_not_stand_for_the_file(train):
    every, _ = train(OLD, "--data.splits=[]")
    run, _ = train(pd.concat([OLD, FRESH[FRESH.label == "good"]]), f"--model.init_from={every}")
    assert results(run)["metrics"] == {}


def test_a_merged_pack_is_not_calibrated_on_rows_that_a_party_learned(train, first, tmp_path):
    parties, learned = {"a": first[0], "b": train(ROWS[80:120])[0]}, OLD[OLD.text.isin(first[1])]
    with pytest.raises(MVPError, match="trained on all of these rows"):
        mvp_lightning.merge(parties, out=tmp_path / "none", inputs=learned.text, labels=learned.label)
    merged = [
        mvp_lightning.merge(parties, out=tmp_path / str(len(rows)), inputs=rows.text, labels=rows.label)
        for rows in (FRESH, pd.concat([learned, FRESH]))
    ]
    assert merged[0].predict(["great film"]) == merged[1].predict(["great film"])


def test_copies_of_the_scored_rows_do_not_narrow_an_interval_and_learned_rows_are_pointed_out(first, tmp_path, caplog):
    predictor, rows = mvp_lightning.Predictor.load(first[0]), OLD[:40]
    for copies in (1, 5):
        predictor.evaluate([*rows.text] * copies, [*rows.label] * copies, out=tmp_path / str(copies))
    once, often = (results(tmp_path / name)["intervals"] for name in "15")
    assert once["metrics"]["accuracy"] == pytest.approx(often["metrics"]["accuracy"])
    assert largest_gap(once["classes"], often["classes"]) < 1e-6
    assert f"trained on {rows.text.isin(first[1]).sum()} of these 40 rows" in caplog.text


def test_the_record_is_its_owners_alone_and_no_hash_is_in_the_pack(first):
    record = first[0] / "learned.npz"
    assert record.stat().st_mode & 0o077 == 0
    with np.load(record) as arrays:
        hashes = arrays["own/trained"]
    assert len(hashes) == len(first[1])
    content = b"".join(file.read_bytes() for file in (first[0] / "pack").iterdir())
    assert not any(one.tobytes() in content or str(one).encode() in content for one in hashes)


def test_a_collapsed_run_fails_and_writes_no_pack_unless_it_is_a_trial(own, tmp_path, monkeypatch):
    BOTH.to_csv(file := tmp_path / "rows.csv", index=False)
    flags = ["--config=method/full", "--model.lr=1", "--trainer.max_steps=12"]
    with pytest.raises(MVPError, match=r"collapsed.*Lower --model.lr"):
        own(file, *flags, run_dir=tmp_path / "alone")
    assert not (tmp_path / "alone/pack").exists()
    monkeypatch.setenv("MVP_KEEP_COLLAPSED", "1")
    run, printed = own(file, *flags)
    assert results(run)["verdict"] == "collapsed"
    assert results(run)["metrics"]["validation"]["accuracy"] < 0.7
    assert "mvp predict" not in printed


def test_a_file_in_which_each_text_has_both_labels_is_no_better_than_the_commonest(own, tmp_path):
    pd.concat([OLD.assign(label="bad"), OLD.assign(label="good")]).to_csv(file := tmp_path / "a.csv", index=False)
    run, printed = own(file, BRIEF)
    assert "no better than always answering the commonest label" in printed
    assert "learning_curve" not in results(run)
