"""What identifies a backbone, and models that are passed already loaded."""

import json
import shutil
from copy import deepcopy

import pytest
import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForMaskedLM, AutoTokenizer

from mvp_lightning import MVPError, MVPModule, Predictor, from_config, merge
from mvp_lightning.formats.fingerprints import without_config
from mvp_lightning.packs.backbones import BackboneSource
from mvp_lightning.tokens import Tokens
from tests.backbone.test_stock import trained
from tests.families import write_family
from tests.tiny import TEXTS, edit_pack, largest_gap

BATCH = [Tokens([0, 9, 30, 4, 2]), Tokens([0, 11, 2])]


def fingerprint(backbone):
    return BackboneSource(backbone).load()[1].fingerprint


def with_config(model, folder, **changes):
    shutil.copytree(model, folder)
    config = json.loads((folder / "config.json").read_text()) | changes
    (folder / "config.json").write_text(json.dumps({key: value for key, value in config.items() if value != "absent"}))
    return folder


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("roberta", {"num_attention_heads": 2}),
        ("roberta", {"hidden_act": "relu"}),
        ("roberta", {"layer_norm_eps": 0.1}),
        ("roberta", {"pad_token_id": 0}),
        ("bart", {"encoder_attention_heads": 2}),
        ("gpt2", {"n_head": 2}),
        ("llama", {"rope_parameters": {"rope_type": "default", "rope_theta": 50.0}}),
        ("llama", {"is_causal": False}),
        ("mistral", {"sliding_window": 3}),
        ("t5", {"relative_attention_max_distance": 64}),
        ("albert", {"num_hidden_layers": 2}),
    ],
)
def test_a_config_that_changes_the_function_changes_the_fingerprint(backbone_dir, tmp_path, family, changes):
    write_family(family, backbone_dir, model := tmp_path / "model")
    assert fingerprint(with_config(model, tmp_path / "changed", **changes)) != fingerprint(model)


def test_other_keys_and_older_spellings_do_not(backbone_dir, tmp_path):
    write_family("llama", backbone_dir, model := tmp_path / "model", rope_theta=500.0)
    idle = {"attention_dropout": 0.3, "use_cache": False, "transformers_version": "4.40.0", "new_attention_key": 1}
    older = {"rope_parameters": "absent", "rope_theta": 500, "rope_scaling": None, "head_dim": "absent"}
    assert fingerprint(with_config(model, tmp_path / "changed", **idle, **older)) == fingerprint(model)
    # Packs store this digest, so no release of transformers may change it.
    assert fingerprint(model).endswith("-89ecb48e681a36a3")


def test_a_pack_refuses_another_head_count(pack, backbone_dir, tmp_path):
    with pytest.raises(MVPError, match="trained on other backbone"):
        Predictor.load(pack, backbone=with_config(backbone_dir, tmp_path / "model", num_attention_heads=4))


def as_released(pack, folder, stored=None):
    """A copy of a pack with the fingerprint that format 3 had."""
    backbone = json.loads((shutil.copytree(pack, folder) / "pack.json").read_text())["backbone"]
    edit_pack(
        folder, name="older", backbone=backbone | (stored or {"fingerprint": without_config(backbone["fingerprint"])})
    )
    return folder


def test_packs_with_either_fingerprint_work_together(pack, fit, tmp_path):
    older = as_released(pack, tmp_path / "older")
    for order in ((older, pack), (pack, older)):
        rows = Predictor.load(*order).predict(TEXTS)
        assert largest_gap([row["older"] for row in rows], [row["reviews"] for row in rows]) < 1e-5
    merge(older, pack, out=tmp_path / "merged")
    continued = fit("sst2", "method/fast", "--data.label_words=null", f"--model.init_from={older}")
    mixed = fit("sst2", "method/fast", f"--model.sources=[{older},{pack}]")
    assert len(Predictor.load({"a": tmp_path / "merged", "b": continued, "c": mixed}, older).tasks) == 4


def test_an_older_pack_runs_on_its_backbone_as_its_release_ran_it(backbone_dir, fit, tmp_path):
    write_family("llama", backbone_dir, plain := tmp_path / "plain")
    run = fit("sst2", "method/steered", f"--model.backbone={plain}", "--data.train_rows=8")
    changed = with_config(plain, tmp_path / "changed", is_causal=False)
    (changed / "sentence_bert_config.json").write_text('{"do_lower_case": true}')
    older, texts = as_released(run / "pack", tmp_path / "older"), ["It was GREAT"]
    assert Predictor.load(older, backbone=changed).predict(texts) == Predictor.load(run).predict(texts)
    with pytest.raises(MVPError, match="trained on other backbone"):
        Predictor.load(run, backbone=changed)


@pytest.mark.parametrize("family", ["roberta", "llama", "albert"])
@torch.no_grad()
def test_a_loaded_model_is_the_backbone_of_its_files_and_stays_as_it_is(backbone_dir, tmp_path, family):
    write_family(family, backbone_dir, tmp_path)
    source = BackboneSource(tmp_path)
    model, ids = source.family.loader.from_pretrained(tmp_path), torch.tensor([BATCH[0].ids])
    before, (ours, identity), (theirs, expected) = model(ids)[0], BackboneSource(model).load(), source.load()
    assert identity == expected
    assert torch.equal(ours.final_states(BATCH)[0], theirs.final_states(BATCH)[0])
    assert ours.encoder.get_input_embeddings().weight.data_ptr() == model.get_input_embeddings().weight.data_ptr()
    assert torch.equal(model(ids)[0], before) and all(weight.requires_grad for weight in model.parameters())


def test_a_model_loaded_without_its_head_is_found_again_by_its_name(backbone_dir):
    stored = fingerprint(AutoModel.from_pretrained(backbone_dir))
    assert BackboneSource(backbone_dir, fingerprint=stored).load()[1].fingerprint == stored != fingerprint(backbone_dir)


def test_a_model_that_was_never_saved_needs_its_tokenizer(backbone_dir):
    config = BackboneSource(backbone_dir).config
    config.name_or_path = ""
    with pytest.raises(MVPError, match=r"backbone=\(model, tokenizer\)"):
        BackboneSource(AutoModelForMaskedLM.from_config(config))
    model = AutoModelForMaskedLM.from_config(config)
    assert BackboneSource((model, AutoTokenizer.from_pretrained(backbone_dir))).load()[0].has_head


class Int8Layer(torch.nn.Module):
    """Stands for a library's quantised layer: it keeps bytes and a scale, and no floating-point weight."""

    def __init__(self, layer):
        super().__init__()
        scale = layer.weight.detach().abs().amax(1, keepdim=True) / 127
        self.register_buffer("scale", scale)
        self.register_buffer("bytes", (layer.weight.detach() / scale).round().to(torch.int8))

    def forward(self, states):
        return torch.nn.functional.linear(states, self.bytes * self.scale)

    def _load_from_state_dict(self, *arguments):
        raise RuntimeError("Like bitsandbytes' layers, it cannot load its own state.")


def test_what_a_quantised_model_cannot_train_is_refused(generator_dir, monkeypatch):
    model = AutoModelForCausalLM.from_pretrained(generator_dir("llama"))
    model.model.layers[1].mlp.up_proj = Int8Layer(model.model.layers[1].mlp.up_proj)
    with pytest.raises(MVPError, match="own weights cannot be trained"):
        trained(model, "full")
    monkeypatch.setattr(Int8Layer, "forward", torch.no_grad()(Int8Layer.forward))
    with pytest.raises(MVPError, match=r"\(Int8Layer\) pass no gradient"):
        trained(model, "steered")


@pytest.mark.parametrize("is_saved", [True, False])
def test_a_quantised_model_trains_and_its_checkpoint_and_pack_need_it(generator_dir, tmp_path, is_saved):
    model = given = AutoModelForCausalLM.from_pretrained(folder := generator_dir("llama"))
    for layer in model.model.layers:
        layer.mlp.up_proj = Int8Layer(layer.mlp.up_proj)
    if not is_saved:
        model.name_or_path = ""
        given = model, AutoTokenizer.from_pretrained(folder)
    module, before = trained(given, "steered")
    assert not torch.equal(module.method.edits.up, before["method.edits.up"])
    assert module.hparams.backbone == (str(folder) if is_saved else "")
    module.trainer.save_checkpoint(checkpoint := tmp_path / "last.ckpt")
    module.save_pack(tmp_path / "first")
    MVPModule.load_from_checkpoint(checkpoint, backbone=given).save_pack(tmp_path / "second")
    first, second = (Predictor.load(tmp_path / name, backbone=given).predict(TEXTS) for name in ("first", "second"))
    assert first == second
    for load in (lambda: MVPModule.load_from_checkpoint(checkpoint), lambda: Predictor.load(tmp_path / "first")):
        with pytest.raises(MVPError, match="a loaded model" if is_saved else "never saved"):
            load()
    model.model.layers[0].mlp.up_proj.bytes[0, 0] //= 2
    with pytest.raises(MVPError, match="other backbone weights"):
        Predictor.load(tmp_path / "first", backbone=given)


@pytest.mark.parametrize("method", ["steered", "lora", "full"])
def test_training_leaves_a_loaded_model_as_it_is_and_its_pack_opens_by_name(backbone_dir, tmp_path, method):
    model = AutoModelForMaskedLM.from_pretrained(backbone_dir)
    before = deepcopy(model.state_dict())
    for name, backbone in {"loaded": model, "named": backbone_dir}.items():
        trained(backbone, method)[0].save_pack(tmp_path / name)
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert Predictor.load(tmp_path / "loaded").predict(TEXTS) == Predictor.load(tmp_path / "named").predict(TEXTS)


def test_what_is_no_model_is_refused_and_so_is_a_model_in_a_config(backbone_dir):
    with pytest.raises(MVPError, match="a transformers model, not a Linear"):
        MVPModule(torch.nn.Linear(2, 2))
    with pytest.raises(MVPError, match="MVPModule"):
        from_config("sst2", {"model.backbone": AutoModel.from_pretrained(backbone_dir)})
