"""The batched passes against Eq. 4 as written: one row and one prompt at a time through the stock layers."""

from itertools import product

import pytest
import torch
from transformers import AutoModelForMaskedLM, AutoTokenizer, BertConfig, BertForMaskedLM

from mvp_lightning.data.template import Encoder
from mvp_lightning.files.inputs import Inputs
from mvp_lightning.model import equations
from mvp_lightning.model.global_batch import GlobalBatch
from mvp_lightning.tokens import Tokens
from tests.tiny import FAST, TEXTS, task_model


def tokens_of(model):
    encoder = Encoder(model.backbone.tokenizer, Inputs.of("text"), "{text} It was <mask>.", 64)
    return encoder([(text,) for text in TEXTS])[0]


def obvious(stock, model, row):
    """A row's class probabilities and gate weights."""
    method, n = model.method, len(row.ids)
    entry = int(method.entry * 4)
    text = stock.roberta(torch.tensor([row.ids]), output_hidden_states=True).hidden_states[entry][0]
    offsets = method.bank.offsets
    offsets = torch.cat([offsets[:1] + (text[row.mask_at] if method.start == "mask" else 0), offsets[1:]])
    layers, probabilities, pooled = stock.roberta.encoder.layer[entry:], [], []
    for states in equations.encode(layers, text, offsets.split(method.lengths, 1), method.read_only):
        pooled.append(v := states[n:].mean(0))
        if model.task.label_words:
            features = stock.lm_head.layer_norm(torch.nn.functional.gelu(stock.lm_head.dense(v)))
        else:
            features = states[0] + v
        probabilities.append(model.task.head(features).softmax(-1))
    weights = method.gate(torch.stack(pooled)[None])[0].softmax(-1)
    return weights @ torch.stack(probabilities), weights


@pytest.fixture(scope="module")
def stock(backbone_dir):
    return AutoModelForMaskedLM.from_pretrained(backbone_dir, attn_implementation="eager").requires_grad_(False)


OPTIONS = [
    {"read_only": read_only, "entry": entry, "deep": deep, "start": start}
    for read_only, entry, deep, start in product([False, True], [0, 0.5], [False, True], ["tokens", "mask"])
]
OPTIONS += [{"lengths": [3]}, {"start": "gaussian", "entry": 0.9}, {"read_only": True, "entry": 0.9, "lengths": [1]}]


@pytest.mark.parametrize("label_words", [None, ["terrible", "great"]])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_outputs_and_gradients_equal_the_obvious_form(backbone_dir, stock, options, label_words):
    torch.manual_seed(0)
    model = task_model(backbone_dir, {"name": "mvp", "lengths": [5, 1, 2], **options}, label_words)
    model.method.bank.offsets.data += 0.3 * torch.randn_like(model.method.bank.offsets)
    batch, trained = tokens_of(model), [weight for weight in model.parameters() if weight.requires_grad]

    mixed, branches = model(batch)
    probabilities, weights = map(torch.stack, zip(*(obvious(stock, model, row) for row in batch), strict=True))
    torch.testing.assert_close(mixed.exp(), probabilities, atol=1e-5, rtol=0)
    torch.testing.assert_close(branches.log_weights.exp(), weights, atol=1e-5, rtol=0)
    ours, theirs = (torch.autograd.grad(loss.sum(), trained) for loss in (mixed[:, 0], probabilities[:, 0].log()))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-3)


def test_the_fast_recipe_starts_from_the_zero_shot_answer(backbone_dir, stock):
    model = task_model(backbone_dir, {**FAST, "entry": 0.9, "lengths": [1]}, ["terrible", "great"])
    words = model.backbone.tokenizer.encode(" terrible great", add_special_tokens=False)
    states = torch.randn(3, model.backbone.dim)
    torch.testing.assert_close(model.task.head(model.backbone.head_transform(states)), stock.lm_head(states)[:, words])

    offsets = task_model(backbone_dir, FAST).method.bank.offsets
    assert offsets.shape == (2, 6, 32)
    assert offsets[0].std().item() == pytest.approx(0.05, rel=0.2)
    assert not offsets[1:].any()


def test_prompts_start_as_embedding_layer_outputs(backbone_dir, stock):
    prompts = task_model(backbone_dir, {"name": "mvp"}).method.bank.offsets[0]
    assert prompts.shape == (75, 32)
    ids = torch.arange(5, stock.config.vocab_size)
    every_token = stock.roberta.embeddings(torch.stack([torch.zeros_like(ids), ids], 1))[:, 1]
    assert (prompts[:, None] - every_token).abs().amax(-1).amin(-1).max() < 1e-5


def test_one_prompt_has_no_gate_and_no_regulariser(backbone_dir):
    model = task_model(backbone_dir, {"name": "mvp", "lengths": [3]})
    assert set(model.trained_state()) == {"method.bank.offsets", "task.head.weight", "task.head.bias"}
    assert model.method.penalties(model(tokens_of(model)).branches, GlobalBatch(5, 5)) == {}


def test_prompts_take_no_positions(backbone_dir):
    model = task_model(backbone_dir, {"name": "mvp", "lengths": [200]})
    assert model([Tokens([0, *[7] * 126, 2])]).mixed.isfinite().all()


def test_bert_pairs_keep_their_token_types(backbone_dir, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(backbone_dir)
    config = BertConfig(vocab_size=len(tokenizer), hidden_size=32, num_hidden_layers=2, num_attention_heads=2)
    bert = BertForMaskedLM(config).eval()
    bert.save_pretrained(tmp_path), tokenizer.save_pretrained(tmp_path)
    batch = [Tokens([0, 9, 2, 8, 7, 2], second_at=3), Tokens([0, 9, 2])]
    ours = task_model(tmp_path, {"name": "classifier"})(batch).branches.summary[0, 0]
    theirs = bert.bert(torch.tensor([batch[0].ids]), token_type_ids=torch.tensor([[0, 0, 0, 1, 1, 1]]))
    torch.testing.assert_close(ours, theirs.last_hidden_state[0, 0], atol=1e-5, rtol=0)
