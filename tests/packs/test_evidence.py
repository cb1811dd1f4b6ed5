"""The words that counted for and against an answer."""

import json
import shutil

import pandas as pd
import pytest
import torch
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

from mvp_lightning import MVPError, Predictor
from mvp_lightning.backbone.passes import run
from mvp_lightning.model.text_pass import TextPass
from mvp_lightning.serve.app import make_app
from mvp_lightning.serve.limits import Limits
from tests.tiny import FILLER, MOODS, QUIET, TEXTS, largest_gap, reviews

TARGETS = {
    "classification": lambda mood: ["bad", "good"][mood],
    "multi_label": lambda mood: [["bad"], ["good", "fine"]][mood],
    "regression": lambda mood: 10.0 * mood,
}
BAD, GOOD = MOODS[0][0], MOODS[1][0]
MIXED = f"{FILLER[0]} {GOOD} {FILLER[1]} {BAD} {FILLER[2]} {GOOD} {GOOD}"


@pytest.fixture(scope="module")
def context_free(backbone_dir, tmp_path_factory):
    """A backbone in which a token's states depend on that token alone. A random one would smear them over the text."""
    folder = shutil.copytree(backbone_dir, tmp_path_factory.mktemp("context_free") / "backbone")
    weights = load_file(folder / "model.safetensors")
    for name, weight in weights.items():
        if "attention.output.dense" in name or "position_embeddings" in name:
            weight.zero_()
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


@pytest.fixture(scope="module")
def train(mvp, context_free, tmp_path_factory):
    def trained(kind, *flags):
        folder = tmp_path_factory.mktemp("evidence")
        rows = pd.DataFrame({"text": text, "label": TARGETS[kind](mood)} for text, mood in reviews(160, 0))
        rows.to_json(file := folder / "rows.jsonl", orient="records", lines=True)
        words = ["--config=custom", f"--config={json.dumps(QUIET)}", f"--data.train={file}", f"--data.task={kind}"]
        words += [f"--model.backbone={context_free}", "--trainer.max_epochs=1", f"--name={kind}", *flags]
        mvp("fit", *words, f"--run_dir={folder / 'run'}")
        return folder / "run"

    return trained


@pytest.fixture(scope="module")
def runs(train):
    windowed = ["--model.method=fast", "--data.max_length=12", "--data.windows=3", "--data.text_prefix=the "]
    return {kind: train(kind) for kind in TARGETS} | {"windows": train("classification", *windowed)}


@pytest.fixture(scope="module")
def predictor(runs):
    return Predictor.load(runs)


@pytest.mark.parametrize("name", [*TARGETS, "windows"])
def test_the_telling_words_count_for_the_answer_and_the_others_against(predictor, name):
    [prediction] = predictor.predict([MIXED], name, explain=True)
    words = prediction.pop("evidence")
    assert largest_gap([prediction], predictor.predict([MIXED], name)) < 1e-5
    assert sorted(word["text"] for word in words) == sorted(MIXED.split())
    assert (words[0]["text"], words[-1]["text"]) == (GOOD, BAD) and words[0]["weight"] > 0 > words[-1]["weight"]


@pytest.mark.parametrize("name", ["classification", "windows"])
def test_the_tokens_shares_sum_to_what_the_head_reads(predictor, name):
    pack = predictor.pack(name)
    model, view = pack.model, pack.method.plan().view
    sequences = [example.sequences[0] for example in pack.examples([(text,) for text in TEXTS])]
    with torch.no_grad():
        states = model.backbone.embed(sequences)[0]
        texts = TextPass.start(model.backbone, sequences, [view], 0, states, keeps_tokens=True)
        encoding = run(model.backbone, texts.finish())[view]
    shares, expected = texts.token_shares(view), encoding.text_states
    if view.depths:
        shares = map(model.method.standardised_shares, shares)
        expected = model.method.standardised(encoding.depths).flatten(1)
    assert torch.allclose(torch.stack([own.sum(0) for own in shares]), expected, atol=1e-4)


@given(st.text(" \r\n.'aé中文😀́", max_size=12), st.sampled_from(["classification", "windows"]))
def test_spans_point_into_the_text_as_it_was_given_in_any_batch(predictor, text, name):
    text = f"{text} {GOOD}\r\n{BAD}" if name == "classification" else text
    [alone], [_, beside] = (predictor.predict(rows, name, explain=True) for rows in ([text], [MIXED, text]))
    in_order = [sorted(row["evidence"], key=lambda word: word["start"]) for row in (alone, beside)]
    assert largest_gap(*in_order) < 1e-3
    assert all(text[word["start"] : word["end"]] == word["text"] == word["text"].strip() for word in in_order[0])
    assert all(one["end"] <= other["start"] for one, other in zip(in_order[0], in_order[0][1:], strict=False))


def test_explaining_for_several_packs_is_one_pass(predictor):
    calls, layer = [], predictor.pack("regression").model.backbone.layers[0]
    with layer.register_forward_pre_hook(lambda _, args: calls.append(args[0].shape[1])):
        predictor.predict([MIXED], "regression")
        predictor.predict([MIXED] * 2, ["regression", "classification"], explain=True)
    assert len(calls) == 2 and calls[0] == calls[1]


def test_files_get_the_words(runs, predictor, mvp, tmp_path):
    pd.DataFrame({"id": [1, 2], "text": [f"  {MIXED}", ""]}).to_json(
        file := tmp_path / "new.jsonl", orient="records", lines=True
    )
    words = ["predict", "--pack", runs["classification"], "--input", file, "--explain"]
    lines = [json.loads(line) for line in mvp(*words).splitlines()]
    assert largest_gap(lines, predictor.predict([f"  {MIXED}", ""], "classification", explain=True)) < 1e-4
    assert lines[1]["evidence"] == []
    mvp(*words, "--output", tmp_path / "out.csv")
    row = pd.read_csv(tmp_path / "out.csv").iloc[0]
    assert row.words_for.startswith(f"{GOOD} (+") and row.words_against.startswith(f"{BAD} (-")


def test_the_server_and_its_page_give_the_words(runs, pair_pack):
    predictor = Predictor.load(runs["classification"], pair_pack)
    client = TestClient(make_app(predictor, Limits()))
    answer = client.post("/predict", json={"task": "classification", "inputs": [MIXED], "explain": True}).json()
    assert largest_gap(answer["predictions"], predictor.predict([MIXED], "classification", explain=True)) < 1e-4
    refusal = client.post("/predict", json={"task": "pairs", "inputs": [["a", "b"]], "explain": True})
    assert refusal.status_code == 422 and "reads pairs of texts" in refusal.text
    form = {
        "version": client.get("/page/packs").json()["version"],
        "packs": ["classification"],
        "fields": [f" {MIXED}"],
    }
    [view] = client.post("/page/answers", json=form).json()
    assert "".join(text for text, _ in view["evidence"]) == f" {MIXED}"
    assert {(GOOD, True), (BAD, False)} <= {(text, weight > 0) for text, weight in view["evidence"] if weight}


def test_a_pack_whose_head_reads_something_else_is_refused(pack):
    with pytest.raises(MVPError, match="'reviews' cannot explain its answers, since it has no single head"):
        Predictor.load(pack).predict(TEXTS, explain=True)
