"""Generation from a config or a file to a pack."""

import csv
import json
import shutil

import lightning as L
import numpy as np
import pyarrow.parquet as pq
import pytest
import sacrebleu
import torch
from hypothesis import given
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer

from mvp_lightning import MVP, MVPDataModule, MVPError, MVPModule, Predictor, Steered, configs, merge
from mvp_lightning.tasks.catalog import TASKS
from mvp_lightning.tasks.text_scores import statistics
from tests.families import stock_generator
from tests.probes import callback
from tests.tiny import largest_gap, results, reviews

TEXTS = ["great lovely great", "the plot was awful and terrible and awful", "lovely story " * 9 + "plo"]
FEW = ["--data.train_rows=8", "--data.eval_rows=3", "--data.max_new_tokens=6"]
CHAT = "<s>It\n{{ messages[0].content }}</s>{% if add_generation_prompt %}<s>Yes\n{% endif %}"


class OwnPass(MVP):
    def steps(self, backbone, batch):
        return super().steps(backbone, batch)


class RankOne(Steered):
    def __init__(self):
        super().__init__(rank=1)


@pytest.fixture(scope="module")
def on(fit, generator_dir):
    """`on("t5", "samsum", ...)` is a run of one step."""
    return lambda family, *words, **options: fit(*FEW, f"--model.backbone={generator_dir(family)}", *words, **options)


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def texts_of(predictions):
    return [row["text"] for row in predictions]


def test_it_learns_and_its_pack_scores_as_the_run_did(summary_run, mvp, data_dir, tmp_path):
    found, file = results(summary_run), data_dir / "samsum/validation.parquet"
    assert found["metrics"]["validation"]["rougeL"] > 0.9 and list(found["selection"]) == ["epoch", "loss", "rows"]
    scores = json.loads(mvp("evaluate", "--pack", summary_run, "--input", file, "--out", tmp_path / "out"))
    assert scores == pytest.approx(found["metrics"]["validation"], abs=1e-5)
    rows = pq.read_table(file).to_pylist()
    lines = list(map(json.loads, mvp("predict", "--pack", summary_run, "--input", file).splitlines()))
    assert lines == [Predictor.load(summary_run).predict([row])[0] for row in rows[:2]] + lines[2:]
    wanted = [[row["dialogue"], row["summary"], line["text"]] for row, line in zip(rows, lines, strict=True)]
    for folder in (summary_run, tmp_path / "out"):
        assert [list(row.values()) for row in read_csv(folder / "samples.csv")] == wanted


def test_a_text_stops_at_the_limit_and_says_so(summary_run):
    predictor = Predictor.load(summary_run)
    assert predictor.predict(TEXTS[:1]) == [{"text": "the film was great", "finished": True, "gate": [1.0]}]
    assert predictor.predict(TEXTS[:1], max_new_tokens=2) == [{"text": "the film", "finished": False, "gate": [1.0]}]
    assert predictor.predict([" "]) == [{"text": None, "finished": None, "gate": []}]


def test_samples_follow_from_the_seed_and_the_text(summary_run, mvp, tmp_path):
    predictor, hot = Predictor.load(summary_run), {"temperature": 5, "max_new_tokens": 8}
    first = texts_of(predictor.predict(TEXTS, seed=1, **hot))
    assert first == texts_of(predictor.predict(TEXTS[::-1], seed=np.int64(1), batch_size=1, **hot))[::-1]
    assert first != texts_of(predictor.predict(TEXTS, seed=2, **hot))
    assert predictor.predict(TEXTS, temperature=5, top_p=1e-6) == predictor.predict(TEXTS)
    (file := tmp_path / "new.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in TEXTS))
    flags = ["--temperature=5", "--max_new_tokens=8", "--seed=1", "--output", tmp_path / "out.parquet"]
    mvp("predict", "--pack", summary_run, "--input", file, *flags)
    assert pq.read_table(tmp_path / "out.parquet")["prediction"].to_pylist() == first


@pytest.mark.parametrize(
    ("family", "method"),
    [
        *(("t5", name) for name in ("mvp", "fast", "steered", "prefix", "prompt", "lora", "adapter", "full")),
        *(("bart", name) for name in ("mvp", "fast", "bitfit", "full")),
        *(("gpt2", name) for name in ("mvp", "lora", "full")),
        ("qwen3", "fast"),
        ("llama", "full"),
    ],
)
def test_a_pack_writes_what_its_run_did(on, family, method):
    run = on(family, "multi30k", f"method/{method}", "--model.num_beams=2", "--model.lr=0.02")
    samples = read_csv(run / "samples.csv")
    assert texts_of(Predictor.load(run).predict([row["source"] for row in samples])) == [
        row["output"] for row in samples
    ]
    assert list(results(run)["metrics"]["validation"]) == ["bleu", "chrf", "rows"]


def test_a_full_pack_keeps_a_head_that_only_the_weights_say_is_untied(on, generator_dir, tmp_path):
    """As Flan-T5's."""
    weights = load_file(file := shutil.copytree(generator_dir("t5"), tmp_path / "flan") / "model.safetensors")
    save_file(weights | {"lm_head.weight": weights["shared.weight"].flip(0)}, file, {"format": "pt"})
    samples = read_csv((run := on("t5", "samsum", "method/full", f"--model.backbone={file.parent}")) / "samples.csv")
    assert texts_of(Predictor.load(run).predict([row["source"] for row in samples])) == [
        row["output"] for row in samples
    ]


@pytest.mark.parametrize(
    ("header", "row", "read"),
    [
        ("tgt,src", "Katze{0},cat{0}", (["src"], None, "tgt")),
        ("source,target,note", "w{0},x{0},checked by the {0}th rule", (["source"], None, "target")),
        ("headline,label,text", "Rain on day {0},{1},It will rain all day on day {0}", (["text"], None, "headline")),
        (
            "instruction,input,output",
            "Add {0} to it,the number {0},It is twice {0}",
            (["instruction"], ["input"], "output"),
        ),
    ],
)
def test_the_columns_of_sources_and_targets(mvp, tmp_path, header, row, read):
    (file := tmp_path / "rows.csv").write_text("\n".join([header, *(row.format(at, at % 2) for at in range(12))]))
    found = json.loads(mvp("inspect", file, "--task=generation"))
    assert (found["text"], found.get("text_pair"), found["label"], found["rows"]) == (*read, 12)


@pytest.mark.parametrize("family", ["t5", "bart", "gpt2", "chat"])
def test_the_written_prompt_gives_the_stock_models_text(on, generator_dir, family, tmp_path):
    """The last text and the template share a token, "plot"."""
    folder = shutil.copytree(generator_dir(family.replace("chat", "llama")), tmp_path / "model")
    if is_chat := family == "chat":
        (folder / "chat_template.jinja").write_text(CHAT)
    run = on("t5", "samsum", "method/zero_shot", f"--model.backbone={folder}", "--data.template=the film: {text}t was")
    stock, tokenizer, wanted = stock_generator(folder), AutoTokenizer.from_pretrained(folder), []
    for prompt in (f"the film: {text}t was" for text in TEXTS):
        turn = [{"role": "user", "content": prompt}]
        ids = (tokenizer.apply_chat_template(turn, add_generation_prompt=True) if is_chat else tokenizer(prompt))[
            "input_ids"
        ]
        new = stock.generate(torch.tensor([ids]), max_new_tokens=6)[
            0, 1 if stock.config.is_encoder_decoder else len(ids) :
        ]
        wanted.append(tokenizer.decode(new, skip_special_tokens=True).strip())
    predictor = Predictor.load(run)
    assert texts_of(predictor.predict(TEXTS)) == wanted
    [example] = predictor.pack().examples([("</s> <s>",)])
    assert example.sequences[0].ids.count(tokenizer.eos_token_id) == (family != "gpt2")


@pytest.mark.parametrize(
    "header", [("source", "target"), ("summary", "text"), ("en", "de"), ("id", "source", "article", "summary")]
)
def test_a_users_file(on, tmp_path, header):
    rows = [(text, f"=It was {text}") for text, _ in reviews(24, 0)]
    cells = [
        [at, "web", *row] if "id" in header else row[:: -1 if "text" in header else 1] for at, row in enumerate(rows)
    ]
    with (file := tmp_path / "pairs.csv").open("w", newline="") as opened:
        csv.writer(opened).writerows([header, *cells])
    run = on("gpt2", "custom", f"--data.train={file}", "--data.task=generation")
    samples, data = read_csv(run / "samples.csv"), configs.read_yaml(run / "config.yaml")["data"]
    assert samples and all(row["target"] == f"'=It was {row['source']}" for row in samples)
    assert (data["chat_template"], data["max_length"]) == ("{text}\n\n", 512)
    assert list(results(run)["intervals"]["metrics"]) == ["rouge1", "rouge2", "rougeL", "bleu", "chrf"]


def test_a_translation_sets_languages_are_columns_and_its_direction_is_not_guessed(on, mvp, data_dir):
    file, run = (
        data_dir / "multi30k/validation.parquet",
        on("t5", "multi30k", "method/steered", "--data.eval_rows=null"),
    )
    assert json.loads(mvp("evaluate", "--pack", run, "--input", file)) == pytest.approx(
        results(run)["metrics"]["validation"]
    )
    assert json.loads(mvp("inspect", file, "--task=generation", "--text=en"))["label"] == "de"
    with pytest.raises(MVPError, match="could be any of 'de', 'en'"):
        mvp("inspect", file, "--task=generation")


def test_long_sources_and_targets_are_cut_with_a_notice(on, caplog):
    caplog.set_level("INFO", "mvp_lightning")
    run = on("t5", "samsum", "method/steered", "--data.max_length=40", "--data.max_new_tokens=3")
    assert "train: 8 rows, 8 cut to 40 tokens, or to 3 in the target" in caplog.messages
    assert ["cut" in row for row in Predictor.load(run).predict(["great", "film " * 60])] == [False, True]
    assert "1 of 2 texts were cut to fit 40 tokens, for 'samsum'." in caplog.messages


def test_the_steered_recipe_has_a_higher_rank_in_generation(summary_run, fit):
    runs = summary_run, fit("sst2", "method/steered", "--data.train_rows=8")
    assert [configs.read_yaml(run / "config.yaml")["model"]["method"]["rank"] for run in runs] == [5, 2]


def test_a_subclass_of_steered_need_not_take_an_entry(fit):
    run = fit("sst2", "method/steered", f"--model.method={__name__}.RankOne", "--data.train_rows=8")
    assert Predictor.load(run, plugins=[__name__]).pack().method.plan().entry == 2


def test_a_frozen_encoder_runs_once_for_each_row(generator_dir, data_dir):
    module = MVPModule(generator_dir("t5"), {"name": "steered", "entry": 0.5}, cache={"disk_gb": 0})
    data, options = MVPDataModule("samsum", train_rows=8, eval_rows=2, max_new_tokens=5), {"logger": False}
    trainer = L.Trainer(max_epochs=3, enable_checkpointing=False, num_sanity_val_steps=0, accelerator="cpu", **options)
    trainer.fit(module, data)
    assert (module.speedups.cache.misses, module.speedups.cache.hits) == (9, 18)
    assert all(isinstance(row["text"], str) for batches in trainer.predict(module, data) for row in batches[0])


@pytest.mark.parametrize("method", ["mvp", "full"])
def test_a_resumed_run_equals_an_unbroken_one(on, mvp, tmp_path, method):
    words = ["t5", "samsum", f"method/{method}", "--trainer.max_epochs=3", "--checkpoint_steps=1"]
    unbroken = on(*words)
    with pytest.raises(RuntimeError, match="crash"):
        on(*words, callback("Crash", step=2), run_dir=tmp_path)
    on(*words, "--ckpt_path=last", run_dir=tmp_path)
    assert results(tmp_path)["train"]["resumed_from_step"] == 2
    assert results(tmp_path)["selection"] == results(unbroken)["selection"]
    assert largest_gap(Predictor.load(tmp_path).predict(TEXTS), Predictor.load(unbroken).predict(TEXTS)) < 1e-6
    assert json.loads(mvp("test", "--ckpt_path", tmp_path / "checkpoints/last.ckpt")) == results(unbroken)["metrics"]


@pytest.mark.parametrize("family", ["t5", "bart", "llama"])
def test_packs_share_one_backbone_with_each_other_and_with_classifiers(on, fit, generator_dir, mvp, tmp_path, family):
    runs = {"a": on(family, "samsum"), "b": on(family, "multi30k", "method/steered", "--model.lr=0.1")}
    runs["c"] = fit("sst2", "method/fast", f"--model.backbone={generator_dir(family)}", "--data.train_rows=8")
    mvp("export", *(f"--pack={name}={run}" for name, run in runs.items()), "--out", tmp_path / "bundle")
    together = Predictor.load(tmp_path / "bundle")
    first_layers = {together.pack(name).model.backbone.layers[0] for name in runs}
    alone = {name: Predictor.load(run).predict(TEXTS) for name, run in runs.items()}
    assert len(first_layers) == 1
    assert largest_gap(together.predict(TEXTS), [{name: alone[name][at] for name in runs} for at in range(3)]) < 1e-4
    (later := Predictor.load({"c": runs["c"]})).add({"a": runs["a"]})
    assert later.predict(TEXTS, "a") == alone["a"]


def test_a_run_starts_from_a_pack(on, summary_run):
    flags = [f"--model.init_from={summary_run}", "--model.lr=0"]
    run = on("llama", "samsum", "method/steered", *flags)
    assert Predictor.load(run).predict(TEXTS) == Predictor.load(summary_run).predict(TEXTS)


def test_runs_are_compared_by_their_rouge(on, summary_run, mvp, tmp_path):
    written = on("llama", "samsum", "method/zero_shot", "--data.eval_rows=null")
    translated = on("llama", "multi30k", "method/zero_shot", "--data.eval_rows=null")  # The same row of the table.
    mvp("report", summary_run, written, translated, "--baseline", "zero_shot", "--out", tmp_path / "report")
    report, found = (tmp_path / "report/report.md").read_text().replace("**", ""), results(summary_run)
    assert f" {100 * found['metrics']['validation']['rougeL']:.1f} |" in report
    assert f" {found['selection']['loss']:.4g} |" in report


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["method/staged"], "cannot stop early in a generation task"),
        (["method/classifier"], "trains only a head"),
        (["--model.method.read_only=true"], "Set --model.method.read_only false"),
        ([f"--model.method={__name__}.OwnPass"], "generation cannot follow"),
        (["--model.sources=[x]"], "--model.sources is not for generation"),
        (["--model.num_beams=17"], "num_beams must be a whole number from 1 to 16"),
        (["--data.max_new_tokens=1025"], "max_new_tokens must be a whole number from 1 to 1024"),
        (["--data.chat_template=Hello"], "must hold {text} exactly once"),
        (["--data.windows=2"], "not for generation"),
    ],
)
def test_what_cannot_work_is_refused_before_a_model_loads(fit, words, cause):
    with pytest.raises(MVPError, match=cause):
        fit("samsum", *words, "--model.backbone=./absent")


def test_what_a_backbone_or_another_kind_cannot_do_is_refused(fit, on, pack):
    with pytest.raises(MVPError, match=r"only an encoder.*--model.backbone google/flan-t5-small"):
        fit("samsum")
    with pytest.raises(MVPError, match="has 1024 positions, and a prompt takes 50, which leaves too few"):
        on("gpt2", "samsum", "--data.max_length=1000")
    with pytest.raises(MVPError, match=r"num_beams is for --data\.task generation"):
        fit("sst2", "--model.num_beams=2")
    with pytest.raises(MVPError, match="temperature is for generation"):
        Predictor.load(pack).predict(TEXTS, temperature=1)
    with pytest.raises(MVPError, match="Start from a pack of this kind"):
        on("t5", "samsum", f"--model.init_from={pack}")


def test_what_a_generation_pack_cannot_do_is_refused(summary_run, mvp, tmp_path):
    for cause, attempt in {
        "ONNX export is for .* not for generation": lambda: mvp(
            "export", "--pack", summary_run, "--format=onnx", "--out", tmp_path / "out"
        ),
        "cannot be merged": lambda: merge({"a": summary_run, "b": summary_run}, out=tmp_path / "out"),
        "cannot be combined": lambda: Predictor.load(summary_run).predict(TEXTS, num_beams=2, temperature=1),
        "leaves 1536 for new": lambda: Predictor.load(summary_run).pack().model.require_room(512, 1537),
        "no option 'top_k'": lambda: Predictor.load(summary_run).predict(TEXTS, top_k=5),
        "seed must be a whole number": lambda: Predictor.load(summary_run).predict(TEXTS, seed="1"),
        "needs a temperature": lambda: Predictor.load(summary_run).predict(TEXTS, top_p=0.5),
        "int8 is not for generation": lambda: Predictor.load(summary_run, int8=True),
    }.items():
        with pytest.raises(MVPError, match=cause):
            attempt()


SENTENCES = st.lists(st.sampled_from(["the", "cats", "cat", "sat", "O'Neil_2", "on", "."]), max_size=9).map(" ".join)


@given(st.lists(st.tuples(SENTENCES, SENTENCES), min_size=1, max_size=5))
def test_scores_over_batches_are_those_of_the_reference_libraries(pairs):
    metrics, (outputs, targets) = (task := TASKS["generation"](4, [])).metrics(), zip(*pairs, strict=True)
    for output, target in pairs:
        metrics.update(statistics([output], [target]), torch.ones(1))
    rouge = [RougeScorer(["rouge1", "rouge2", "rougeL"], True).score(target, output) for output, target in pairs]
    wanted = {name: sum(row[name].fmeasure for row in rouge) / len(rouge) for name in rouge[0]}
    wanted["bleu"] = sacrebleu.corpus_bleu(outputs, [targets]).score / 100
    wanted["chrf"] = sacrebleu.corpus_chrf(outputs, [targets]).score / 100
    assert task.scores(metrics) == pytest.approx(wanted, abs=1e-6)
