"""Every family goes through the same checks."""

import copy

import pytest
import torch
from transformers import AutoConfig, AutoModel

from mvp_lightning import Family, MVPError, Predictor
from mvp_lightning.backbone.families import FAMILIES
from mvp_lightning.data.template import Encoder
from mvp_lightning.files.inputs import Inputs
from mvp_lightning.model.catalog import build_method
from mvp_lightning.model.scheduler import Job, run_jobs
from mvp_lightning.packs.backbones import BackboneSource
from mvp_lightning.tokens import Tokens
from tests.families import write_family
from tests.tiny import FAST, TEXTS, task_model

SHARING = [
    FAST,
    {**FAST, "entry": 0, "lengths": [1, 3, 2], "pooling": "mean"},
    {**FAST, "deep": False, "start": "tokens"},
    {**FAST, "read_only": False},
    {"name": "mvp", "lengths": [5, 2]},
    {"name": "prompt", "length": 3},
    {"name": "prefix"},
    {"name": "classifier"},
]


@pytest.fixture(scope="module", params=FAMILIES)
def family(request, backbone_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    return folder, write_family(request.param, backbone_dir, folder)


def test_no_kernel_from_the_hub_replaces_a_layer(family):
    assert not getattr(BackboneSource(str(family[0])).load()[0].encoder, "use_kernels", False)


def rows_for(backbone):
    encoder = Encoder(backbone.tokenizer, Inputs.of("text"), "{text} It was <mask>.", 64, backbone.family.causal)
    return encoder([(text,) for text in TEXTS])[0]


def numbers(branches):
    return torch.cat([branches.summary.flatten(1), branches.answer.flatten(1), branches.log_weights], 1)


def methods_on(backbone):
    for description in SHARING:
        (method := build_method(description)).attach(backbone)
        method.initialise(backbone)
        for weight in method.parameters():
            weight.data += 0.1 * torch.randn_like(weight)
        yield method


@pytest.mark.parametrize("tuned", [("cpu",), ()], ids=["cpu", "fused"])
@torch.no_grad()
def test_with_no_prompt_our_pass_is_the_stock_models(family, tuned, monkeypatch):
    monkeypatch.setattr("mvp_lightning.backbone.attention.CPU_DEVICES", tuned)
    (folder, stock), method = family, build_method({"name": "classifier"})
    backbone = BackboneSource(str(folder)).load()[0]
    rows = [*rows_for(backbone), Tokens([0, *range(5, 200)]), Tokens([7])]
    theirs = [stock(torch.tensor([row.ids])).last_hidden_state[0] for row in rows]
    anchored = torch.stack([states[at] for states, at in zip(theirs, backbone.anchors(rows), strict=True)])
    branches = method(backbone, rows)
    torch.testing.assert_close(torch.cat([branches.summary, branches.answer], 1), anchored, atol=5e-5, rtol=0)
    method.reads = "tokens"
    torch.testing.assert_close(method(backbone, rows).tokens[:, 0], torch.cat(theirs), atol=5e-5, rtol=0)


@torch.no_grad()
def test_the_encoder_can_be_called_as_the_stock_model_with_attention_maps(family):
    folder, stock = family
    stock = copy.deepcopy(stock)
    stock.set_attn_implementation("eager")
    ids = torch.randint(5, 50, (2, 12), generator=torch.Generator().manual_seed(0))
    mask, encoder = torch.arange(12) < torch.tensor([[12], [7]]), BackboneSource(str(folder)).load()[0].encoder
    asked = {"input_ids": ids, "attention_mask": mask.long()}
    ours, theirs = (model(**asked, output_attentions=True) for model in (encoder, stock))
    for output in (ours, encoder(**asked)):
        torch.testing.assert_close(output.last_hidden_state[mask], theirs.last_hidden_state[mask], atol=5e-5, rtol=0)
    maps = [torch.stack(output.attentions).movedim((1, 3), (0, 1))[mask] for output in (ours, theirs)]
    torch.testing.assert_close(*maps, atol=1e-5, rtol=0)


@torch.no_grad()
def test_a_row_ignores_its_batch_and_the_other_methods_in_it(family):
    backbone = BackboneSource(str(family[0])).load()[0]
    rows = rows_for(backbone)
    jobs = [(method, rows[at % 3 :] + rows[1:2]) for at, method in enumerate(methods_on(backbone))]
    calls = []
    backbone.layers[0].register_forward_pre_hook(lambda *_: calls.append(1))
    together = run_jobs(backbone, [Job(method.plan(), batch) for method, batch in jobs])
    # One set of read-only prompts enters there, so it and its text have a call each. One call serves all the rest.
    assert len(calls) == 3
    for (method, batch), found in zip(jobs, together, strict=True):
        alone = torch.cat([numbers(method(backbone, [row])) for row in batch])
        torch.testing.assert_close(numbers(found), alone, atol=1e-4, rtol=0)


@torch.no_grad()
def test_a_prompt_of_words_is_those_words_after_the_text(family):
    """Where positions act only inside the layers, the stock model shows where a prompt must stand."""
    folder, stock = family
    model = task_model(folder, {"name": "mvp", "lengths": [3]})
    if model.backbone.config.model_type not in ("llama", "modernbert", "t5"):
        pytest.skip("Positions are embedded.")
    words, bank = [20, 31, 9], model.method.bank
    bank.offsets[0] = model.backbone.embed([Tokens(words)])[0] / bank.scales[0]
    rows = rows_for(model.backbone)
    theirs = torch.cat([stock(torch.tensor([row.ids + words])).last_hidden_state[:, -3:].mean(1) for row in rows])
    for read_only in {False, model.backbone.family.causal}:
        model.method.read_only = read_only
        torch.testing.assert_close(model(rows).branches.answer[:, 0], theirs, atol=5e-5, rtol=0)


@pytest.mark.parametrize("description", [FAST, *({"name": n} for n in ("mvp", "lora", "adapter", "prefix"))], ids=str)
def test_every_method_can_learn(family, description):
    model = task_model(family[0], description, ["terrible", "great"])
    trained = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    for weight in trained.values():
        weight.data += 0.05 * torch.randn_like(weight)
    model(rows_for(model.backbone)).mixed[:, 0].sum().backward()
    assert len(trained) > 2
    assert [name for name, weight in trained.items() if not weight.grad.any() or not weight.grad.isfinite().all()] == []


def test_a_model_that_reads_no_text_is_refused_by_name(tmp_path):
    AutoConfig.for_model("vit").save_pretrained(tmp_path)
    with pytest.raises(MVPError, match="'vit' model does not read text"):
        BackboneSource(str(tmp_path))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, {"is_causal": False}) for kind in ("gpt2", "llama", "qwen3", "phi")),
        ("gemma3_text", {"use_bidirectional_attention": True}),
        ("bert", {"is_decoder": True}),
    ],
)
@torch.no_grad()
def test_the_config_decides_whether_tokens_see_later_ones(backbone_dir, tmp_path, kind, options):
    write_family(kind, backbone_dir, tmp_path, **options)
    # Loaded again, since some releases of transformers halve Gemma's window each time.
    stock, ids = AutoModel.from_pretrained(tmp_path), list(range(5, 40))
    backbone = BackboneSource(tmp_path).load()[0]
    assert backbone.family.causal == (kind == "bert")
    theirs = stock(torch.tensor([ids])).last_hidden_state[0]
    torch.testing.assert_close(backbone.final_states([Tokens(ids)])[0], theirs, atol=5e-5, rtol=0)


def test_a_plugins_family_is_compared_with_the_stock_model(backbone_dir, tmp_path, monkeypatch):
    monkeypatch.setattr("mvp_lightning.backbone.families.FAMILIES", dict(FAMILIES))
    write_family("albert", backbone_dir, tmp_path, initializer_range=0.02)

    class OneLayer(Family, model_type="albert"):
        layers, head_transform = "encoder.albert_layer_groups", ()

        def embed(self, encoder, ids, types):
            return encoder.encoder.embedding_hidden_mapping_in(super().embed(encoder, ids, types))

    with pytest.raises(MVPError, match=r"OneLayer .* does not give the stock 'albert' model's outputs .*off by"):
        BackboneSource(tmp_path).load()

    class EveryLayer(OneLayer, model_type="albert"):
        def layers_of(self, stack):
            return super().layers_of(stack) * self.config.num_hidden_layers

    assert BackboneSource(tmp_path).load()[0].depth == 3


@torch.no_grad()
def test_mean_pooling_starts_as_the_stock_models_states_at_the_entry_and_the_end(family):
    (folder, stock), method = family, build_method(FAST | {"pooling": "mean"})
    method.attach(backbone := BackboneSource(str(folder)).load()[0])
    for row, ours in zip(rows := rows_for(backbone), method(backbone, rows).summary, strict=True):
        output = stock(torch.tensor([row.ids]), output_hidden_states=True)
        entry, final = output.hidden_states[1][0].mean(0), output.last_hidden_state[0].mean(0)
        torch.testing.assert_close(ours[1], final + entry * final.norm() / entry.norm(), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("kind", "targets", "expected"),
    [
        ("llama", None, {"q_proj", "v_proj"}),
        ("llama", ["k_proj", "mlp.down_proj"], {"k_proj", "down_proj"}),
        ("albert", None, {"query", "value"}),
        ("bloom", ["dense_4h_to_h"], {"dense_4h_to_h"}),
    ],
)
def test_lora_adapts_the_layers_that_are_named(backbone_dir, tmp_path, kind, targets, expected):
    write_family(kind, backbone_dir, tmp_path)
    trained = task_model(tmp_path, {"name": "lora", "targets": targets}).trained_state()
    assert {name.split(".")[-4] for name in trained if name.startswith("backbone.")} == expected
    with pytest.raises(MVPError, match=f"names 'proj', but the backbone's linear layers are: .*{min(expected)}"):
        task_model(tmp_path, {"name": "lora", "targets": ["proj"]})


def test_a_pack_keeps_loras_targets(fit):
    run = fit("sst2", "method/lora", "--model.method.targets=[key,output.dense]", "--data.train_rows=8")
    layer = Predictor.load(run).loaded.backbones[0].backbone.layers[0]
    assert layer.attention.self.key.lora_A and layer.output.dense.lora_A
    assert not hasattr(layer.attention.self.query, "lora_A")
