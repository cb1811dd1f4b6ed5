"""`mvp fit --config custom --data.train FILE`, and `mvp_lightning.fit`."""

import csv
import json
import logging

import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from datasets import ClassLabel, Dataset

import mvp_lightning
from mvp_lightning import MVPError, Predictor, configs
from mvp_lightning.data.options import DataOptions
from mvp_lightning.data.own_file import training_rows
from mvp_lightning.tasks.calibration import best_temperature
from mvp_lightning.training.head_fit import most_probable_head, name_prior
from tests.probes import callback
from tests.tiny import QUIET, ROWS, TEXTS, largest_gap, results, reviews

ONE_STEP = "--trainer.max_steps=1"


def table(count=160, seed=0):
    rows = [(at, f"{text} film", ["bad", "Good"][mood]) for at, (text, mood) in enumerate(reviews(count, seed))]
    return pd.DataFrame(rows, columns=["id", "Review", "Mood"])


@pytest.fixture(scope="module")
def trained(own):
    return own(table())


def test_a_file_alone_gives_a_classifier(trained):
    run, printed = trained
    found, predictor = results(run), Predictor.load(run)
    assert found["metrics"]["validation"]["accuracy"] > 0.85 > 0.7 > found["majority"]["accuracy"]
    assert (found["train"]["rows"], found["metrics"]["validation"]["rows"]) == (160, 160)
    assert (predictor.tasks, list(found["classes"])) == (["reviews"], ["bad", "Good"])
    unseen = table(100, seed=1)
    assert (unseen.Mood == [row["label"] for row in predictor.predict(list(unseen.Review))]).sum() >= 95
    assert all(word in printed for word in ("accuracy", "f1_macro", "majority", "precision", "mistakes.csv"))
    assert (run / "confusion_matrix.png").read_bytes().startswith(b"\x89PNG")


def test_the_saved_config_repeats_the_run(trained, mvp, tmp_path):
    mvp("fit", "--config", trained[0] / "config.yaml", "--run_dir", tmp_path)
    assert largest_gap(*(Predictor.load(run).predict(TEXTS) for run in (trained[0], tmp_path))) < 1e-5


def test_a_broken_run_resumes_from_its_checkpoint_alone(trained, own, mvp, tmp_path):
    with pytest.raises(RuntimeError, match="crash"):
        own(table(), "--checkpoint_steps=3", callback("Crash", step=8), run_dir=tmp_path)
    mvp("fit", "--ckpt_path", tmp_path / "checkpoints/last.ckpt")
    assert results(tmp_path)["train"]["resumed_from_step"] == 6
    assert largest_gap(*(Predictor.load(run).predict(TEXTS) for run in (trained[0], tmp_path))) < 1e-5


def test_the_mistakes_are_those_of_the_pack_and_stay_text(own, tmp_path):
    wrong = table(12, seed=1).rename(columns={"Review": "Comment", "Mood": "Verdict"})
    wrong.loc[3] = [3, "=great lovely great film", "bad"]
    wrong.to_csv(path := tmp_path / "held.csv", index=False)
    run, _ = own(table(), f"--data.validation={path}", ONE_STEP)
    with (run / "mistakes.csv").open(encoding="utf-8-sig") as file:
        mistakes = {int(row.pop("line")): row for row in csv.DictReader(file)}
    found = Predictor.load(run).predict(list(wrong.Comment))
    assert set(mistakes) == {at + 2 for at, row in enumerate(found) if row["label"] != wrong.Verdict[at]}
    assert float(mistakes[5].pop("confidence")) == pytest.approx(found[3]["scores"]["Good"], abs=1e-4)
    assert mistakes[5] == {"text": "'=great lovely great film", "label": "bad", "prediction": "Good"}
    assert results(run)["train"]["rows"] == 160


@pytest.mark.parametrize(("flags", "steps"), [([], 3), (["--model.fit_head=false"], 40)])
def test_a_small_file_keeps_its_rare_class_and_gets_more_epochs_unless_its_head_is_fitted(own, caplog, flags, steps):
    rows = table(16)
    rows.loc[16] = [16, "the story is quite the story", "other"]
    run, _ = own(rows, "--data.label=Mood", "--model.method=fast", *flags)
    assert results(run)["train"]["steps"] == steps
    assert list(Predictor.load(run).predict(["a"])[0]["scores"]) == ["bad", "Good", "other"]
    assert "not scored: 'other'" in caplog.text


def test_each_label_column_gives_a_pack(own):
    rows = table(40).assign(**{"../size": lambda rows: 10 + 5 * (rows.Review.str.len() > 40)})
    run, _ = own(rows, "--data.label=[Mood, ../size]", ONE_STEP)
    [found] = Predictor.load(run).predict(["great"])
    assert {name: list(found[name]["scores"]) for name in found} == {"Mood": ["bad", "Good"], "../size": ["10", "15"]}
    assert sorted(path.name for path in run.parent.iterdir()) == ["reviews.csv", "run"]


@pytest.mark.parametrize("labels", [("[Mood, Again]", "Mood"), ("Mood", "[Mood, Again]")], ids=str)
def test_a_run_is_not_hidden_by_one_around_or_inside_it(fit, tmp_path, labels):
    table(20).assign(Again=lambda rows: rows.Mood).to_csv(path := tmp_path / "rows.csv", index=False)
    first, second = (("custom", f"--data.train={path}", ONE_STEP, f"--data.label={label}") for label in labels)
    tasks = Predictor.load(run := fit(*first)).tasks
    with pytest.raises(MVPError, match="Choose a new --run_dir"):
        fit(*second, run_dir=run)
    assert Predictor.load(run).tasks == tasks


def test_each_label_column_has_its_own_kind_and_its_own_validation_column(own, tmp_path):
    rows = table(40).assign(price=lambda rows: rows.id / 3)
    run, _ = own(rows, "--data.label=[Mood, price]", ONE_STEP)
    assert [next(iter(found)) for found in Predictor.load(run).predict(["a"])[0].values()] == ["label", "value"]
    table(9).to_csv(tmp_path / "held.csv")
    with pytest.raises(MVPError, match="has no column 'price'"):
        own(rows, "--data.label=[Mood, price]", f"--data.validation={tmp_path / 'held.csv'}")


def test_one_workbook_can_hold_both_splits(own, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        table(9, seed=1).to_excel(book, sheet_name="held", index=False)
        table(20).to_excel(book, sheet_name="train", index=False)
    run, _ = own(path, "--data.sheet=train", f"--data.validation={path}", "--data.validation_sheet=held", ONE_STEP)
    assert (results(run)["train"]["rows"], results(run)["metrics"]["validation"]["rows"]) == (20, 9)


def test_a_folder_of_classes_in_a_named_encoding(own, tmp_path):
    for at, text, mood in table(20).itertuples(index=False):
        (tmp_path / mood).mkdir(exist_ok=True)
        (tmp_path / mood / f"{at}.txt").write_text(text, encoding="cp500")
    run, _ = own(tmp_path, "--data.encoding=cp500", ONE_STEP)
    options = DataOptions(**configs.read_yaml(run / "config.yaml")["data"])
    assert {texts[0] for _, texts, _ in training_rows(options)} == set(table(20).Review)
    (tmp_path / "bad/new.txt").write_text("awful", encoding="cp500")
    assert (options.labels, len(training_rows(options))) == (["bad", "Good"], 21)


@pytest.mark.parametrize(
    ("labels", "words"), [(["Contradiction", "fine"], ["No", "fine"]), (["0", "1"], ["0", "1"])], ids=str
)
def test_a_benchmarks_config_lends_its_recipe_but_not_its_labels(fit, tmp_path, labels, words):
    rows = table(20).assign(Other=lambda rows: rows.Review + " story").replace({"bad": labels[0], "Good": labels[1]})
    rows.to_csv(tmp_path / "pairs.csv", index=False)
    run = fit("mnli", "method/fast", f"--data.train={tmp_path / 'pairs.csv'}")
    manifest = json.loads((run / "pack/pack.json").read_text())
    assert (manifest["labels"], manifest["label_words"]) == (labels, words)


def test_a_users_file_reaches_wandb_only_on_request(own, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    assert not (own(table(20), ONE_STEP)[0] / "wandb_id").exists()


@pytest.mark.parametrize(("name", "kind"), [("stsb", "regression"), ("squad", "qa"), ("swag", "multiple_choice")])
def test_other_kinds_are_found_from_the_file(own, tmp_path, name, kind):
    pd.DataFrame(ROWS[name](*row) for row in reviews(60, 0)).to_json(path := tmp_path / "rows.json", orient="records")
    run, _ = own(path, ONE_STEP, *["--data.text=sentence1"] * (name == "stsb"))
    assert configs.read_yaml(run / "config.yaml")["data"]["task"] == kind


def test_a_conll_file_trains_and_is_scored(own, mvp, tmp_path):
    sentences = [
        [f"{w} {'B-MOOD' if w in ('great', 'awful') else 'O'}\n" for w in t.split()] for t, _ in reviews(99, 0)
    ]
    (path := tmp_path / "rows.conll").write_text("\n".join(map("".join, sentences)))
    run, _ = own(path, "--model.head_lr=0.1")
    assert json.loads(mvp("evaluate", "--pack", run, "--input", path))["f1"] > 0.4


@pytest.mark.parametrize(
    ("rows", "flags", "cause"),
    [
        (table(20).assign(Mood="bad"), ["--data.label=Mood"], "only one class"),
        (table(20).assign(Other=lambda rows: rows.id % 3), [], "--data.label"),
        (table(20), ["--data.text=absent"], "absent"),
        (table(20), ["--data.folder=demo"], "leave out --data.folder"),
        ("absent.csv", [], "absent.csv"),
    ],
)
def test_bad_input_is_refused_before_a_model_loads(own, rows, flags, cause, tmp_path):
    with pytest.raises(MVPError, match=cause):
        own(rows, *flags, "--model.backbone=./no-model", run_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_validation_label_that_was_never_trained_on_is_named(own, tmp_path):
    table(9).replace({"bad": "dire"}).to_csv(tmp_path / "held.csv", index=False)
    with pytest.raises(MVPError, match="'dire' was never trained on"):
        own(table(20), f"--data.validation={tmp_path / 'held.csv'}")


@pytest.mark.parametrize("form", ["frame", "dataset"])
def test_fit_in_python(form, backbone_dir, tmp_path):
    rows = table(80)
    if form == "dataset":
        rows = Dataset.from_dict(rows.to_dict("list")).cast_column("Mood", ClassLabel(names=["Good", "bad"]))
    settings = QUIET | {"trainer.max_epochs": 1}
    predictor = mvp_lightning.fit(rows, backbone=backbone_dir, name="2024", run_dir=tmp_path, settings=settings)
    assert (predictor.tasks, predictor.predict(["great lovely great film"])[0]["label"]) == (["2024"], "Good")


def test_fit_in_python_says_which_columns_it_chose(backbone_dir, tmp_path, monkeypatch, capsys):
    log = logging.getLogger("mvp_lightning")
    for name, value in {"level": logging.NOTSET, "handlers": [], "propagate": False}.items():
        monkeypatch.setattr(log, name, value)  # As in a program that has not set up logging.
    mvp_lightning.fit(table(40), backbone=backbone_dir, run_dir=tmp_path, settings=QUIET | {"trainer.max_epochs": 1})
    assert "label 'Mood'" in capsys.readouterr().err
    assert (log.level, log.handlers) == (logging.NOTSET, [])


def test_the_temperature_undoes_overconfidence_but_not_on_a_few_right_rows():
    torch.manual_seed(0)
    labels = torch.distributions.Categorical(logits=(logits := 2 * torch.randn(4000, 5))).sample()
    assert best_temperature((3 * logits).log_softmax(1), labels) == pytest.approx(3, rel=0.1)
    assert 0.7 < best_temperature(logits[:2].log_softmax(1), logits[:2].argmax(1)) <= 1


def test_names_decide_where_the_rows_cannot():
    """The rows differ in their first feature only, and the names in their second."""
    rows, names = torch.tensor([[1.0, 0], [-1, 0]]), torch.tensor([[0, 1.0], [0, -1]])
    labels = torch.tensor([0, 1])
    head = most_probable_head(
        rows,
        name_prior(names, rows, None),
        lambda *head: F.cross_entropy(F.linear(rows, *head), labels, reduction="none"),
        10,
    )
    assert F.linear(torch.cat([rows, names]), **head).argmax(1).tolist() == [0, 1, 0, 1]


def test_names_that_differ_only_in_a_number_or_a_letter_count_for_nothing(own):
    def scores(*names):
        run, _ = own(table(16).replace({"Mood": dict(zip(["bad", "Good"], names, strict=True))}), ONE_STEP)
        return [row["scores"][names[0]] for row in Predictor.load(run).predict(list(table(5).Review))]

    unnamed = pytest.approx(scores("a", "b"), abs=1e-5)
    assert scores("LABEL_0", "LABEL_1") == unnamed
    assert scores("classA", "classB") == unnamed
    assert scores("awful", "great") != unnamed


def test_exits_are_fitted_without_held_out_rows_but_stop_none(own, tmp_path):
    table(40).to_csv(path := tmp_path / "rows.csv", index=False)
    run, _ = own(path, "--config=method/staged", f"--data.validation={path}", ONE_STEP)
    predictor = Predictor.load(run, max_disagreement=0.3)
    assert predictor.pack().model.exits.weight.flatten(1).any(1).all()
    assert {row["layers"] for row in predictor.predict(list(table().Review))} == {4}


def test_with_a_norm_names_that_lie_close_count_as_much_as_others():
    torch.manual_seed(0)
    rows, names = torch.randn(9, 6), torch.randn(3, 6)
    torch.testing.assert_close(
        prior := name_prior(names, rows, 5), name_prior(7 + names / 10, rows, 5), atol=1e-4, rtol=0
    )
    assert prior.norm(dim=1).mean() == pytest.approx(5)
    assert not name_prior(names[:1], rows, 5).any()
