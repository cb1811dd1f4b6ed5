"""Generation against stock models, for every family that has a decoder."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from mvp_lightning.decoding import Decoding
from mvp_lightning.model.catalog import build_method
from mvp_lightning.model.generation import generate, log_likelihoods, sampler
from mvp_lightning.packs.backbones import BackboneSource
from mvp_lightning.tokens import Tokens
from tests.families import GENERATORS, stock_generator

SOURCES = [Tokens([0, 270, 271, 2]), Tokens([0, *range(260, 275)]), Tokens([0, 265])]
TARGETS = [[266, 267, 268, 269, 2], [272, 2], [261, 262, 2]]
DEEP = {"name": "mvp", "deep": True, "start": "mask"}
METHODS = {
    "paper": {"name": "mvp", "lengths": [5, 2]},
    "late": DEEP | {"lengths": [2, 3], "entry": 0.7},
    "early": DEEP | {"lengths": [3], "entry": 0.2},
    "steered": {"name": "steered", "entry": 0.2},
    "prefix": {"name": "prefix"},
    "adapter": {"name": "adapter", "width": 2},
    "lora": {"name": "lora"},
}
SEARCHES = [Decoding(6, 1), Decoding(6, 3), Decoding(6, temperature=0.7, top_p=0.9, seed=3)]


@pytest.fixture(scope="module", params=GENERATORS)
def family(request, generator_dir):
    return (folder := generator_dir(request.param)), stock_generator(folder)


def adapted(folder, description):
    backbone, method = BackboneSource(str(folder)).load(generates=True)[0], build_method(description)
    torch.manual_seed(0)
    method.attach(backbone)
    method.initialise(backbone)
    for weight in (*method.parameters(), *backbone.parameters()):
        weight.data += 0.1 * torch.randn_like(weight) * weight.requires_grad
    return backbone, method


@pytest.mark.parametrize("beams", [1, 3])
def test_with_no_prompt_the_text_is_the_stock_models(family, beams):
    (backbone, method), stock, wanted = adapted(family[0], {"name": "zero_shot"}), family[1], []
    for row in SOURCES:
        ids = stock.generate(torch.tensor([row.ids]), max_new_tokens=8, num_beams=beams)[0]
        new = ids[1:] if stock.config.is_encoder_decoder else ids[len(row.ids) :]
        wanted.append(backbone.tokenizer.decode(new, skip_special_tokens=True).strip())
    found, _ = generate(backbone, method.plan(), SOURCES, Decoding(8, beams))
    assert [row.text for row in found] == wanted and len(set(wanted)) > 1


def test_the_loss_is_the_stock_models_on_the_target_alone(family):
    (backbone, method), stock = adapted(family[0], {"name": "zero_shot"}), family[1]
    for row, target, found in zip(
        SOURCES, TARGETS, log_likelihoods(backbone, method.plan(), SOURCES, TARGETS)[0], strict=True
    ):
        is_joined = not stock.config.is_encoder_decoder
        ids, labels = row.ids + target * is_joined, [-100] * len(row.ids) * is_joined + target
        assert -float(found) == pytest.approx(
            stock(torch.tensor([ids]), labels=torch.tensor([labels])).loss.item(), abs=1e-4
        )


@pytest.mark.parametrize("name", METHODS)
def test_every_weight_learns_and_a_row_ignores_its_batch(family, name):
    backbone, method = adapted(family[0], METHODS[name])
    together, branches = log_likelihoods(backbone, method.plan(), SOURCES, TARGETS)
    together.sum().backward()
    trained = [weight for weight in (*method.parameters(), *backbone.parameters()) if weight.requires_grad]
    assert trained and all(part.any() for weight in trained for part in weight.grad.view(-1, *weight.shape[-2:]))
    alone = [
        log_likelihoods(backbone, method.plan(), [row], [target])[0]
        for row, target in zip(SOURCES, TARGETS, strict=True)
    ]
    torch.testing.assert_close(together, torch.cat(alone), atol=1e-4, rtol=0)
    for search in SEARCHES:
        texts, decoded = generate(backbone, method.plan(), SOURCES, search)
        assert texts == [generate(backbone, method.plan(), [row], search)[0][0] for row in SOURCES]
        torch.testing.assert_close(decoded.log_weights, branches.log_weights, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["paper", "late", "steered", "prefix"])
@torch.no_grad()
def test_decoding_with_the_cache_has_the_probabilities_of_training(family, name):
    (backbone, method), steps = adapted(family[0], METHODS[name]), []
    backbone.model.generation_config.update(eos_token_id=None)
    hook = backbone.model.register_forward_hook(lambda _, __, output: steps.append(output.logits[0, -1].log_softmax(0)))
    generate(backbone, method.plan(), SOURCES[1:2], Decoding(5))
    hook.remove()
    likeliest = torch.stack(steps).max(1)
    found, _ = log_likelihoods(backbone, method.plan(), SOURCES[1:2], [likeliest.indices.tolist()])
    assert len(steps) == 5 and float(found) == pytest.approx(float(likeliest.values.mean()), abs=1e-4)


@pytest.mark.parametrize("kind", ["t5", "llama"])
@torch.no_grad()
def test_the_papers_recipe_mixes_the_stock_models_distributions(kind, generator_dir):
    """These two families add nothing to their embeddings, so a prompt can be given as `inputs_embeds`."""
    stock = stock_generator(folder := generator_dir(kind))
    (backbone, method), source, target = adapted(folder, METHODS["paper"]), SOURCES[1], TARGETS[0]
    embed, each, means = stock.get_input_embeddings(), [], []
    for prompt in method.bank.enter(torch.zeros(1, 1))[0].split(method.lengths):
        states = torch.cat([embed(torch.tensor(source.ids)), prompt])
        if kind == "t5":
            output = stock(inputs_embeds=states[None], labels=torch.tensor([target]))
            final = output.encoder_last_hidden_state[0]
        else:
            output = stock(
                inputs_embeds=torch.cat([states, embed(torch.tensor(target[:-1]))])[None], output_hidden_states=True
            )
            final = output.hidden_states[-1][0]
        means.append(final[len(source.ids) : len(states)].mean(0))
        each.append(output.logits[0, -len(target) :].softmax(1)[range(len(target)), target])
    weights = method.gate(torch.stack(means)[None])[0].softmax(0)
    found, branches = log_likelihoods(backbone, method.plan(), [source], [target])
    torch.testing.assert_close(branches.log_weights[0].exp(), weights, atol=1e-5, rtol=0)
    assert float(found) == pytest.approx(float((weights @ torch.stack(each)).log().mean()), abs=1e-4)


def test_prompts_are_not_seen_below_their_entry(generator_dir):
    folder = generator_dir("t5")
    (prompted, method), (plain, nothing) = adapted(folder, METHODS["early"]), adapted(folder, {"name": "zero_shot"})
    entering = []
    for backbone, own in ((prompted, method), (plain, nothing)):
        backbone.layers[method.bank.layers.start].register_forward_pre_hook(
            lambda _, states: entering.append(states[0])
        )
        log_likelihoods(backbone, own.plan(), SOURCES[:1], TARGETS[:1])
    torch.testing.assert_close(entering[0][:, : len(SOURCES[0].ids)], entering[1], atol=1e-4, rtol=1e-5)


@settings(max_examples=5)
@given(st.floats(0.5, 2), st.integers(0, 1000))
def test_samples_follow_the_tempered_distribution(temperature, seed):
    logits, rows = torch.tensor([0.0, 1.0, 2.0, -torch.inf]), [Tokens([at]) for at in range(2000)]
    noisy = sampler(Decoding(temperature=temperature, seed=seed), rows, logits.device)(None, logits.repeat(2000, 1))
    shares = noisy.argmax(1).bincount(minlength=4) / 2000
    torch.testing.assert_close(shares, (logits / temperature).softmax(0), atol=0.04, rtol=0)
