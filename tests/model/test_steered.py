import json
from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mvp_lightning import MVPError, Predictor, Steered
from mvp_lightning.backbone.lower_layers import Request, encode_lower, shared_lower_pass
from mvp_lightning.backbone.passes import run
from mvp_lightning.config.options import CacheOptions
from mvp_lightning.model.catalog import build_method
from mvp_lightning.model.scheduler import Job, run_jobs
from mvp_lightning.packs.backbones import BackboneSource
from mvp_lightning.tokens import Tokens
from mvp_lightning.training.text_cache import TextCache
from tests.families import SHAPES, write_family
from tests.tiny import FAST

BATCH = [Tokens([0, 9, 30, 4, 2], mask_at=3), Tokens([0, 4, 11, 12, 13, 14, 15, 2], mask_at=1), Tokens([0, 7, 2])]


@pytest.fixture(scope="module")
def backbone(backbone_dir):
    return BackboneSource(str(backbone_dir)).load()[0]


def disturbed(backbone, method, per_token=False):
    method.reads = "tokens" if per_token else "summary"
    method.attach(backbone)
    method.initialise(backbone)
    for weight in method.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    return method


@pytest.mark.parametrize("family", SHAPES)
def test_it_is_the_stock_model_with_each_upper_layers_input_edited(family, backbone_dir, tmp_path):
    stock = write_family(family, backbone_dir, tmp_path)
    backbone, _ = BackboneSource(str(tmp_path)).load()
    method = disturbed(backbone, Steered(rank=2, entry=0.34), per_token=True)
    edits, layers = method.edits, list(stock.get_submodule(backbone.family.layers).children())

    def hook(at):
        def edit(module, args):
            h, scale = args[0], 1 if edits.scales is None else edits.scales[at]
            read = h if edits.scales is None else 0.3 * torch.nn.functional.layer_norm(h, h.shape[-1:])
            return h + scale * (edits.bias[at] + read @ edits.down[at].T @ edits.up[at]), *args[1:]

        return edit

    for at, layer in enumerate(layers[1:]):
        layer.register_forward_pre_hook(hook(at))
    expected = torch.cat([stock(input_ids=torch.tensor([row.ids])).last_hidden_state[0] for row in BATCH])
    whole = method(backbone, BATCH)
    torch.testing.assert_close(whole.tokens[:, 0], expected, atol=1e-4, rtol=0)
    method.reads = "summary"
    torch.testing.assert_close(method(backbone, BATCH).answer, whole.answer, atol=1e-4, rtol=0)


def test_it_starts_as_the_plain_model(backbone):
    steered, plain = Steered(), build_method({"name": "classifier"})
    steered.attach(backbone)
    torch.testing.assert_close(steered(backbone, BATCH).summary, plain(backbone, BATCH).summary)


def test_packs_share_each_layers_call_and_the_layers_below_their_edits(backbone, monkeypatch):
    descriptions = [
        {"name": "steered", "entry": 0.5},
        {"name": "steered", "entry": 0.5, "rank": 1, "pooling": "mean"},
        {"name": "steered", "entry": 0.25},
        {"name": "prefix"},
        FAST,
    ]
    jobs = [
        Job(disturbed(backbone, build_method(each)).plan(), BATCH[at % 2 :]) for at, each in enumerate(descriptions)
    ]
    alone = [run_jobs(backbone, [job])[0] for job in jobs]
    calls, tokens, layer = Counter(), Counter(), backbone.layer

    def counted(index, states, *rest):
        calls[index] += 1
        tokens[index] += len(states)
        return layer(index, states, *rest)

    monkeypatch.setattr(backbone, "layer", counted)
    with torch.no_grad():
        together = run_jobs(backbone, jobs)
    for ours, theirs in zip(together, alone, strict=True):
        torch.testing.assert_close(vars(ours), vars(theirs), atol=1e-5, rtol=0)
    text, prefixed = 16, 11
    assert (calls[0], tokens[0]) == (1, text + prefixed)
    assert tokens[1] == 2 * text + prefixed  # One pack has begun its edits.


@given(st.lists(st.tuples(st.lists(st.sampled_from(BATCH), min_size=1), st.integers(0, 3)), min_size=1, max_size=4))
def test_a_shared_pass_gives_each_request_what_its_own_would(backbone, requests):
    shared = run(backbone, shared_lower_pass(backbone, [Request(*request) for request in requests]))
    torch.testing.assert_close(shared, [encode_lower(backbone, *request) for request in requests], atol=1e-5, rtol=0)


@pytest.mark.parametrize(("dtype", "size", "tolerance"), [(torch.float32, 4, 0), (torch.bfloat16, 2, 0.02)])
def test_the_lower_layers_are_cached_as_one_state_a_token(backbone, dtype, size, tolerance):
    first, second = (TextCache(CacheOptions(1, 1), "steered", torch.device("cpu"), dtype) for _ in range(2))
    missed = first.lower(backbone, BATCH, 2)
    first.disk.flush()
    from_disk = second.lower(backbone, BATCH, 2)
    assert (first.hits, second.misses) == (0, 0)
    assert torch.equal(missed, from_disk)
    assert sum(entry.nbytes for entry in first.memory.values()) == missed.numel() * size
    torch.testing.assert_close(missed, encode_lower(backbone, BATCH, 2), atol=tolerance, rtol=0)
    assert not torch.equal(missed, second.lower(backbone, BATCH, 1))


def test_a_subclass_that_may_change_the_lower_layers_trains_through_them(backbone):
    class Scaled(Steered):
        def attach(self, backbone):
            super().attach(backbone)
            self.gain = torch.nn.Parameter(torch.ones(backbone.dim))

        def edit(self, layer, states):
            return super().edit(layer, states) if layer else states * self.gain

    method = disturbed(backbone, Scaled())
    method(backbone, BATCH).summary[..., 0].sum().backward()
    assert method.gain.grad.any()


@pytest.mark.parametrize("options", [{"rank": 0}, {"rank": 10**9}, {"entry": 1.0}, {"pooling": "max"}])
def test_a_bad_option_is_named(options):
    with pytest.raises(MVPError, match=f"--model.method.{next(iter(options))} "):
        Steered(**options)


@pytest.mark.parametrize("benchmark", ["stsb", "go_emotions", "wnut_17", "squad", "codah"])
def test_it_trains_every_kind_of_task(benchmark, fit, mvp, data_dir):
    folder = fit(benchmark, "method/steered", "--data.train_rows=16")
    assert Predictor.load(folder).pack().method.edits.up.any()
    scored = json.loads(mvp("evaluate", "--pack", folder, "--input", data_dir / benchmark / "validation.parquet"))
    reported = json.loads((folder / "metrics.json").read_text())["metrics"]["validation"]
    assert {name: scored[name] for name in reported} == pytest.approx(reported, abs=1e-5)
