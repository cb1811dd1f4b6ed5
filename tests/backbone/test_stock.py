"""Types that have no family run through the stock model's own `forward`."""

import functools
from importlib.metadata import version

import lightning as L
import pandas as pd
import pytest
import torch
import yaml
from transformers import AutoTokenizer

from mvp_lightning import MVP, MVPDataModule, MVPError, MVPModule, Predictor
from mvp_lightning.backbone.families import FAMILIES
from mvp_lightning.backbone.precision import lower_frozen_weights
from mvp_lightning.config.reading import read_requests
from mvp_lightning.config.stacking import Stack
from mvp_lightning.packs.backbones import BackboneSource
from mvp_lightning.tokens import Tokens
from tests.families import STOCK_SHAPES, stock_generator, write_family
from tests.tiny import FAST, ROWS, TEXTS, largest_gap, reviews, task_model

BATCH = [Tokens([0, *range(10, 10 + n), 2]) for n in (3, 30, 1, 3)]
METHODS = {"mvp": MVP(lengths=[3, 2]), **{name: name for name in ("steered", "lora", "full", "classifier")}}
TABLE = pd.DataFrame(reviews(12, 0), columns=["text", "label"])


@pytest.fixture(scope="module")
def written(backbone_dir, tmp_path_factory):
    @functools.cache
    def write(kind):
        folder = tmp_path_factory.mktemp(kind)
        return folder, write_family(kind, backbone_dir, folder)

    return write


def trained(backbone, method, rows=TABLE, **options):
    """Returns the module, its weights before training, and its data."""
    module = MVPModule(backbone, method, cache={"disk_gb": 0}, lr=0.01)
    module.seed = 0
    module.prepare(data := MVPDataModule(rows, batch_size=4, max_length=64, **options))
    before = {name: tensor.clone() for name, tensor in module.model.trained_state().items()}
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    L.Trainer(max_epochs=1, accelerator="cpu", limit_val_batches=0, **quiet).fit(module, data)
    return module.eval(), before


@pytest.mark.parametrize("kind", STOCK_SHAPES)
@torch.no_grad()
def test_with_no_prompt_each_row_gets_the_stock_models_outputs(written, kind):
    assert kind not in FAMILIES
    folder, stock = written(kind)
    backbone = BackboneSource(folder).load()[0]
    theirs = torch.cat([stock(torch.tensor([row.ids])).last_hidden_state[0] for row in BATCH])
    torch.testing.assert_close(backbone.final_states(BATCH)[0], theirs, atol=5e-5, rtol=0)
    assert backbone.depth == 3


@torch.no_grad()
def test_a_prompt_of_words_is_those_words_after_the_text(written):
    folder, stock = written("phi")
    model, words = task_model(folder, {"name": "mvp", "lengths": [3]}), [20, 31, 9]
    model.method.bank.offsets[0] = model.backbone.embed([Tokens(words)])[0] / model.method.bank.scales[0]
    theirs = torch.cat([stock(torch.tensor([row.ids + words])).last_hidden_state[:, -3:].mean(1) for row in BATCH])
    torch.testing.assert_close(model(BATCH).branches.answer[:, 0], theirs, atol=5e-5, rtol=0)


@pytest.mark.parametrize("kind", ["albert", "deberta-v2", "convbert", "mt5", "opt"])
def test_gradients_are_the_stock_models(written, kind):
    folder, stock = written(kind)
    backbone = task_model(folder, {"name": "full"}).backbone.eval()
    backbone.final_states(BATCH)[0][:, 0].sum().backward()
    sum(stock(torch.tensor([row.ids])).last_hidden_state[..., 0].sum() for row in BATCH).backward()
    theirs = dict(stock.named_parameters())
    for name, weight in backbone.encoder.named_parameters():
        torch.testing.assert_close(
            weight.grad, theirs.get(name, theirs.get(f"decoder.{name}")).grad, atol=2e-3, rtol=2e-3
        )


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", STOCK_SHAPES)
def test_each_method_trains_saves_and_loads(written, kind, method, tmp_path):
    module, before = trained(written(kind)[0], METHODS[method])
    changed = {name for name, tensor in module.model.trained_state().items() if not torch.equal(tensor, before[name])}
    assert any(not name.startswith("task.") for name in changed) == (method != "classifier")
    module.save_pack(tmp_path / "pack")
    predictor = Predictor.load(tmp_path / "pack")
    examples = predictor.pack().examples([(text,) for text in TEXTS[:3]])
    with torch.no_grad():
        alone = [module.model.predictions(module.model.answers(module([row])), [row])[0] for row in examples]
    assert largest_gap(predictor.predict(TEXTS[:3]), alone) < 1e-4


@pytest.mark.parametrize("kind", STOCK_SHAPES)
def test_bf16_gives_nearly_the_same_outputs(written, kind):
    if kind == "mixtral" and not hasattr(torch, "_grouped_mm") and version("transformers").startswith("5.15."):
        pytest.skip("With this torch, this release of transformers cannot run experts under autocast.")
    model = task_model(written(kind)[0], {"name": "steered"})
    exact = model(BATCH).mixed
    lower_frozen_weights(model.backbone.network, torch.bfloat16)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(model(BATCH).mixed, exact, atol=0.03, rtol=0)


@pytest.mark.parametrize(
    ("benchmark", "method"),
    [("stsb", "full"), ("go_emotions", "classifier"), ("wnut_17", "mvp"), ("squad", "steered"), ("codah", "lora")],
)
def test_each_kind_of_task_trains(written, benchmark, method, fit):
    run = fit(benchmark, f"method/{method}", f"--model.backbone={written('deberta-v2')[0]}", "--data.train_rows=16")
    assert Predictor.load(run).tasks == [benchmark]


def test_packs_that_share_the_backbone_answer_as_they_do_alone(written, tmp_path):
    for name in ("mvp", "steered"):
        trained(written("albert")[0], METHODS[name])[0].save_pack(tmp_path / name, name)
    together = Predictor.load(tmp_path / "mvp", tmp_path / "steered").predict(TEXTS)
    for name in ("mvp", "steered"):
        assert largest_gap([row[name] for row in together], Predictor.load(tmp_path / name).predict(TEXTS)) < 1e-4


@pytest.mark.parametrize("kind", ["bloom", "gemma2", "mt5", "opt", "mistral"])
def test_generation_starts_as_the_stock_models_and_trains(generator_dir, kind, tmp_path):
    folder, table = generator_dir(kind), pd.DataFrame(ROWS["samsum"](*row) for row in reviews(12, 0))
    options = {"task": "generation", "max_new_tokens": 5, "chat_template": None}
    (module := MVPModule(folder, "steered")).prepare(MVPDataModule(table, **options))
    module.save_pack(tmp_path / "plain")
    tokenizer, stock = AutoTokenizer.from_pretrained(folder), stock_generator(folder)
    for text, ours in zip(TEXTS[:3], Predictor.load(tmp_path / "plain").predict(TEXTS[:3]), strict=True):
        ids = torch.tensor([tokenizer.encode(text)])
        new = stock.generate(ids, max_new_tokens=5)[0, 1 if stock.config.is_encoder_decoder else ids.shape[1] :]
        assert ours["text"] == tokenizer.decode(new, skip_special_tokens=True).strip()
    for method in ("mvp", "steered", "lora", "full"):
        module, before = trained(folder, METHODS[method], table, **options)
        assert any(not torch.equal(tensor, before[name]) for name, tensor in module.model.trained_state().items())
        module.save_pack(tmp_path / method)
        predictor = Predictor.load(tmp_path / method)
        assert largest_gap(predictor.predict(TEXTS[:2]), predictor.predict(TEXTS[:2], batch_size=1)) < 1e-4


@pytest.mark.parametrize(
    ("description", "cause"),
    [(FAST, "Read-only prompts"), ({"name": "prefix"}, "prefix"), ({"name": "adapter"}, "Adapters")],
)
def test_what_needs_a_family_is_refused_by_name(written, description, cause):
    with pytest.raises(MVPError, match=f"{cause}.* family, and the type 'albert' has none. Use method/steered"):
        task_model(written("albert")[0], description)


def test_custom_steers_a_type_with_no_family(written, backbone_dir, mvp, tmp_path):
    TABLE.to_csv(rows := tmp_path / "rows.csv", index=False)
    trained(written("albert")[0], "full")[0].save_pack(tuned := tmp_path / "tuned")
    words = ["fit", "--config=custom", f"--data.train={rows}", "--trainer.max_epochs=1", "--trainer.accelerator=cpu"]
    for backbone, recipe in {backbone_dir: "depths", written("opt")[0]: "steered", tuned: "steered"}.items():
        assert yaml.safe_load(mvp(*words, f"--model.backbone={backbone}", "--dry_run"))["method"] == recipe
    words += [f"--model.backbone={written('albert')[0]}", f"--run_dir={tmp_path / 'run'}"]
    with pytest.raises(MVPError, match=r"Read-only prompts.* 'albert' has none"):
        mvp(*words, "--config=method/fast")
    mvp(*words)
    mvp(*words, "--ckpt_path=last")
    assert Predictor.load(tmp_path / "run").pack().manifest.method["name"] == "steered"


def test_planning_reads_a_backbones_config_only_if_the_recipe_depends_on_it(monkeypatch):
    asked = []
    monkeypatch.setattr("mvp_lightning.packs.backbones.find_family", asked.append)
    for configs in (["custom"], ["custom_e5"], [{"model.backbone": "a/b"}], ["custom", {"model.backbone": "c/d"}]):
        read_requests(Stack("sst2", *configs))
    assert asked == ["c/d"]
