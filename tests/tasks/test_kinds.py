"""Every task kind goes through the same checks, from its shipped config."""

import json

import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mvp_lightning import MVPError, Predictor, configs
from mvp_lightning.data.examples import Example
from mvp_lightning.files.tagged import spans_of
from mvp_lightning.tasks.catalog import TASKS
from mvp_lightning.tasks.tagging import entity_counts
from tests.tiny import largest_gap, results

LEARNT = {  # The metric, and a score that guessing does not reach.
    "stsb": ("pearson", 0.7),
    "go_emotions": ("f1_micro", 0.8),
    "wnut_17": ("f1", 0.5),
    "squad": ("exact_match", 0.8),
    "codah": ("accuracy", 0.8),
}


@pytest.fixture(params=LEARNT)
def trained(request, kind_runs, data_dir):
    return request.param, kind_runs[request.param], data_dir / request.param / "validation.parquet"


def test_no_kind_is_left_out(kind_runs):
    kinds = {json.loads((run / "pack/pack.json").read_text())["task"] for run in kind_runs.values()}
    assert kinds == set(TASKS) - {"classification", "generation"}  # That has runs/test_generation.py.


def test_it_learns_and_its_pack_scores_as_the_run_did(trained, mvp):
    name, run, file = trained
    reported, (metric, least) = results(run)["metrics"]["validation"], LEARNT[name]
    assert reported[metric] > least
    assert json.loads(mvp("evaluate", "--pack", run, "--input", file)) == pytest.approx(reported, abs=1e-5)


def test_the_command_gives_what_each_row_gets_alone(trained, mvp, tmp_path):
    _, run, file = trained
    predictor, rows = Predictor.load(run), pq.read_table(file).to_pylist()
    lines = list(map(json.loads, mvp("predict", "--pack", run, "--input", file).splitlines()))
    assert largest_gap(lines[:9], [predictor.predict([row])[0] for row in rows[:9]]) < 1e-4
    for output in ("out.xlsx", "out.parquet"):
        mvp("predict", "--pack", run, "--input", file, "--output", tmp_path / output)
    assert pq.read_table(tmp_path / "out.parquet")["prediction"].null_count == 0


def test_all_kinds_share_a_batch(kind_runs, data_dir):
    together = Predictor.load(*kind_runs.values())
    rows = {name: pq.read_table(data_dir / name / "validation.parquet").to_pylist()[0] for name in kind_runs}
    alone = [together.predict([row], name)[0] for name, row in rows.items()]
    assert largest_gap(together.predict(list(rows.values()), list(rows)), alone) < 1e-4


def test_spans_point_into_the_callers_text_past_the_first_window(kind_runs):
    text = " 😀 the\r\nplot  " + "the film was quite the story and " * 40 + "Maybe the  cast is lovely"
    [found] = Predictor.load(kind_runs["squad"]).predict([("It", text)])
    assert found["answer"] == text[found["start"] : found["end"]] != ""
    [found] = Predictor.load(kind_runs["wnut_17"]).predict([text])
    assert found["words"] == text.split()
    assert all(text[entity["start"] : entity["end"]] == entity["text"] for entity in found["entities"])
    assert found["entities"][-1]["start"] > 1000


def test_rows_may_have_different_numbers_of_choices(kind_runs):
    rows = [("the film", ["awful terrible awful"] * count + ["great lovely great"]) for count in (1, 5)]
    found = Predictor.load(kind_runs["codah"]).predict(rows)
    assert [(row["label"], row["choice"]) for row in found] == [(1, "great lovely great"), (5, "great lovely great")]
    assert [sum(row["scores"]) for row in found] == pytest.approx([1, 1])


@pytest.mark.parametrize(
    ("benchmark", "method", "metrics"),
    [
        ("cola", "lora", ["matthews", "accuracy"]),
        ("mrpc", "zero_shot", ["f1", "accuracy"]),
        ("qqp", "fast", ["f1", "accuracy"]),
        ("rte", "fast", ["accuracy"]),
        ("wnli", "fast", ["accuracy"]),
        ("swag", "mvp", ["accuracy"]),
        ("stsb", "zero_shot", ["pearson", "spearman"]),
        ("wnut_17", "prompt", ["f1"]),
        ("wnut_17", "classifier", ["f1"]),
        ("squad", "prefix", ["f1", "exact_match"]),
    ],
)
def test_benchmarks_combine_with_methods(fit, benchmark, method, metrics):
    run = fit(benchmark, f"method/{method}", "--data.train_rows=8", "--data.eval_rows=8")
    assert list(results(run)["metrics"]["validation"]) == [*metrics, "rows"]


def test_the_fast_recipe_adapts_to_an_output_for_each_token(fit):
    model = configs.read_yaml(fit("wnut_17", "method/fast", "--data.train_rows=8") / "config.yaml")["model"]
    assert (model["method"]["read_only"], model["lr"], model["head_lr"]) == (False, 1e-2, None)


@pytest.mark.parametrize("name", ["stsb", "go_emotions", "codah"])
def test_a_fitted_head_needs_no_steps(fit, name):
    flags = ["--model.fit_head=true", "--model.lr=0", "--model.head_lr=0", "--model.method.pooling=mean"]
    run, (metric, least) = fit(name, "method/fast", *flags, "--data.label_words=null"), LEARNT[name]
    assert results(run)["metrics"]["validation"][metric] > least


def test_a_written_prompt_gives_the_stock_models_answer(fit, backbone_dir):
    from transformers import AutoModelForMaskedLM, AutoTokenizer

    run, tokenizer = fit("sst2", "method/zero_shot"), AutoTokenizer.from_pretrained(backbone_dir)
    ids = [*tokenizer.encode("the film It was")[:-1], tokenizer.mask_token_id, *tokenizer.encode(".")[1:]]
    words = [tokenizer.encode(word)[1] for word in (" terrible", " great")]
    logits = AutoModelForMaskedLM.from_pretrained(backbone_dir)(torch.tensor([ids])).logits[0, -3, words]
    [found] = Predictor.load(run).predict(["the film"])
    assert list(found["scores"].values()) == pytest.approx(logits.softmax(0).tolist(), abs=1e-5)
    assert (results(run)["parameters"]["trainable"], results(run)["train"]["steps"]) == (0, 0)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["squad", "method/fast", "--model.method.read_only=true"], "Set --model.method.read_only false"),
        (["wnut_17", "method/zero_shot"], "needs label words"),
        (["stsb", "--data.metrics=[accuracy]"], "no metric 'accuracy', only: pearson"),
        (["squad", "--model.fit_head=true"], "one answer a row"),
    ],
)
def test_what_makes_no_sense_is_refused_before_a_model_loads(fit, words, cause):
    with pytest.raises(MVPError, match=cause):
        fit(*words, "--model.backbone=./absent")


def test_entity_f1_needs_the_words_and_the_type():
    metric = TASKS["tagging"](4, ["O", "B-a"]).metrics()["f1"]
    found, wanted = ["B-a", "I-a", "O", "I-b", "B-b", "B-a"], ["B-a", "I-a", "O", "B-b", "I-b", "B-b"]
    metric.update(*entity_counts([spans_of(found)], [spans_of(wanted)]))
    assert float(metric.compute()) == pytest.approx(2 * 1 / (4 + 3))


def test_glues_f1_is_that_of_the_second_label():
    metrics = (task := TASKS["classification"](4, ["no", "yes"], None, ["f1"])).metrics()
    metrics.update(torch.tensor([1, 1, 1, 0, 0]), torch.tensor([1, 0, 0, 0, 0]))
    assert task.scores(metrics) == {"f1": 0.5}


@given(st.integers(1, 50), st.integers(0, 1000))
def test_the_answer_is_the_best_span_within_one_window(size, seed):
    outputs = torch.randn(1, 2 * size, 2, generator=torch.Generator().manual_seed(seed)).log_softmax(1)
    places = [(at + 5 * (at >= size), at, at + 1) for at in range(2 * size)]
    [found] = TASKS["qa"](4, []).decode(outputs, [Example([], False, places, ["", "x" * 2 * size])])
    spans = [(a, b) for a in range(2 * size) for b in range(a, a + 30) if a // size == b // size]
    start, last = max(spans, key=lambda span: outputs[0, span[0], 0] + outputs[0, span[1], 1])
    assert (found["start"], found["end"]) == (start, last + 1)
