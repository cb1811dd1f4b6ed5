import json
import sys
from pathlib import Path

import numpy as np
import pytest

from mvp_lightning import MVPError, Predictor
from mvp_lightning.model.prompts import one_word_rows
from mvp_lightning.reports.gates import words_and_flesch
from mvp_lightning.reports.nearest_words import nearest_words
from mvp_lightning.reports.rows import split_rows
from tests.tiny import reviews, write_split

ROOT = Path(__file__).parents[2]
SUBCLASS = """
from mvp_lightning.model.mvp import MVP


class Three(MVP):
    def __init__(self):
        super().__init__(lengths=[3, 2, 1])
"""


def test_flesch_by_its_formula():
    assert words_and_flesch(("The cat sat. It was warm!", "Yes.")) == (7, pytest.approx(206.835 - 1.015 * 7 / 3 - 84.6))
    assert words_and_flesch(("...",)) == (0, None)


@pytest.mark.parametrize("labelled", [True, False])
def test_analyze_agrees_with_the_predictions(pack, mvp, tmp_path, labelled):
    texts, labels = zip(*reviews(30, seed=5), strict=True)
    rows = [{"sentence": text} | ({"label": y} if labelled else {}) for text, y in zip(texts, labels, strict=True)]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    mvp("analyze", "--pack", pack, "--input", tmp_path / "rows.jsonl", "--out", tmp_path)
    found, predictor = json.loads((tmp_path / "analysis.json").read_text()), Predictor.load(pack)
    gates = [prediction["gate"] for prediction in predictor.predict(texts)]
    for number, prompt in enumerate(found["prompts"]):
        words = [len(text.split()) for text, gate in zip(texts, gates, strict=True) if gate[number] > 0.5]
        assert (prompt["rows"], prompt["words"]) == (
            len(words),
            pytest.approx(sum(words) / len(words)) if words else None,
        )
        assert prompt["words_deviation"] == (pytest.approx(np.std(words)) if words else None)
    assert found["accuracy"] == (pytest.approx(predictor.evaluate(texts, labels)["accuracy"]) if labelled else None)


def test_a_benchmarks_numbers_may_be_its_label_names(tmp_path):
    write_split(tmp_path, "validation", [{"text": "a", "label": 1}])
    data = {"name": "stars", "folder": str(tmp_path), "labels": ["1", "2"]}
    (config := tmp_path / "stars.yaml").write_text(json.dumps({"data": data}))
    assert list(split_rows(config)) == [(("a",), 1)]


def test_analyze_says_when_the_gate_hardly_varies(fit, mvp, tmp_path):
    output = mvp("analyze", "--pack", fit("sst2", "--model.method.gate=average"), "--benchmark=sst2", "--out", tmp_path)
    assert "The gate on 37 rows" in output
    assert "hardly varies" in output
    with pytest.raises(MVPError, match="no gate"):
        mvp("analyze", "--pack", fit("sst2", "method/single_50"))


def test_a_subclass_is_analysed_once_its_module_is_named(fit, mvp, tmp_path, monkeypatch):
    (tmp_path / "three_prompts.py").write_text(SUBCLASS)
    monkeypatch.chdir(tmp_path)
    run = fit("sst2", "--model.method=three_prompts.Three")
    del sys.modules["three_prompts"]
    with pytest.raises(MVPError, match="--plugin"):
        mvp("analyze", "--pack", run)
    assert "three_prompts" not in sys.modules
    mvp("analyze", "--pack", run, "--plugin", "three_prompts")
    found = json.loads((tmp_path / "analysis/1/analysis.json").read_text())
    assert [prompt["length"] for prompt in found["prompts"]] == [3, 2, 1]
    scores = json.loads((run / "metrics.json").read_text())["metrics"]["validation"]
    assert (found["rows"], found["accuracy"]) == (scores["rows"], pytest.approx(scores["accuracy"]))


def test_a_run_with_no_reported_split_is_analysed_on_a_named_one(fit, mvp, tmp_path):
    run = fit("sst2", "--data.splits=[]")
    with pytest.raises(MVPError, match=r"reports no split.*--split"):
        mvp("analyze", "--pack", run, "--out", tmp_path)
    assert "The gate on 37 rows" in mvp("analyze", "--pack", run, "--split=validation", "--out", tmp_path)


def test_any_kind_but_generation_is_analysed(mvp, kind_runs, tmp_path):
    for name, run in kind_runs.items():
        assert "Accuracy" not in mvp("analyze", "--pack", run, "--out", tmp_path / name)
        found = json.loads((tmp_path / name / "analysis.json").read_text())
        assert sum(prompt["rows"] for prompt in found["prompts"]) == found["rows"] > 10
    with pytest.raises(MVPError, match="not for generation"):
        mvp("analyze", "--pack", ROOT / "tests/released/format_3_more/finished/generation")


def test_a_gate_of_ones_own_gets_examples_that_only_the_owner_can_read(fit, mvp, tmp_path):
    run = fit("sst2", "--model.method=tests.probes.FourHeads")
    mvp("analyze", "--pack", run, "--plugin=tests.probes", "--out", tmp_path)
    texts = sorted({texts for texts, _ in split_rows(run / "config.yaml")})
    gates = [row["gate"] for row in Predictor.load(run, plugins=["tests.probes"]).predict(texts)]
    prompts = json.loads((tmp_path / "analysis.json").read_text())["prompts"]
    assert len(prompts) == 4
    for at, prompt in enumerate(prompts):
        best = sorted(zip(gates, texts, strict=True), key=lambda row: -row[0][at])[:3]
        assert [tuple(example["texts"]) for example in prompt["examples"]] == [text for _, text in best]
    assert sys.platform == "win32" or not (tmp_path / "analysis.md").stat().st_mode & 0o077


def test_a_prompt_at_the_input_has_the_words_that_it_was_made_of(fit, mvp, pack, tmp_path):
    run = fit("sst2", "method/sparse", "--model.method.lengths=[2,1]")
    model = Predictor.load(run).pack().model
    words = ["great", "film", "awful"]
    tokens = [model.backbone.tokenizer.encode(f" {word}", add_special_tokens=False)[0] for word in words]
    model.method.bank.offsets.data[0] = model.backbone.embed(one_word_rows(model.backbone, tokens))[0][1::2] + 0.01
    assert nearest_words(model.backbone, model.method) == [words[:2], words[2:]]
    assert "word nearest" in mvp("analyze", "--pack", run, "--out", tmp_path)
    assert "word nearest" not in mvp("analyze", "--pack", pack, "--out", tmp_path)
