import platform
import shutil
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from mvp_lightning.backbone import kernels
from mvp_lightning.backbone.attention import Attention, Scoring
from mvp_lightning.backbone.kernels import Keys, Rounding, Scaled
from mvp_lightning.backbone.kernels.attention import MAX_HEAD_NUMBERS
from mvp_lightning.backbone.ragged import Ragged
from mvp_lightning.backbone.reading import Reading, ScatteredProjections

CAN_HAVE_KERNELS = (
    platform.system() == "Linux" and torch.backends.cpu.get_cpu_capability() == "AVX512" and shutil.which("cc")
)
pytestmark = pytest.mark.skipif(not CAN_HAVE_KERNELS, reason="The kernels need Linux, AVX-512 and a compiler.")
DTYPES = st.sampled_from([torch.float32, torch.bfloat16])
WIDTHS = st.sampled_from([32, 96, 128])


def test_the_install_has_built_them():
    assert kernels.are_loaded()


@given(st.integers(1, 9), WIDTHS, DTYPES, st.booleans(), st.booleans(), st.booleans())
def test_the_steps_between_products_and_their_gradients_are_torchs(tokens, width, dtype, is_int8, gelu, normalises):
    torch.manual_seed(0)
    values, norm = (4 * torch.randn(tokens + 2, 2 * width)).to(dtype)[:, width:], nn.LayerNorm(width)
    nn.init.normal_(norm.weight), nn.init.normal_(norm.bias)
    scales, bias, residual = torch.rand(tokens), torch.randn(width), torch.randn(tokens, width)
    expected = values[:tokens].float() * scales[:, None] + bias if is_int8 else values[:tokens].float()
    inputs = expected.requires_grad_(), residual.requires_grad_()
    expected = F.gelu(expected) if gelu else expected
    expected = norm(expected + residual) if normalises else expected

    steps = {"gelu": gelu} | ({"residual": residual, "norm": norm} if normalises else {})
    product = Scaled(values, tokens, scales, bias) if is_int8 else Scaled(values, tokens)
    states = torch.empty(tokens, width)
    operand = kernels.between_products(product, dtype, tokens + 3, states=states, **steps)
    torch.testing.assert_close(states, expected, rtol=1e-5, atol=1e-5)
    assert torch.equal(operand.values, F.pad(states, (0, 0, 0, 3)).to(dtype))

    parts = torch.randn(tokens, width), torch.randn(tokens + 1, width).to(dtype)
    of_product, of_residual = torch.autograd.grad(expected, inputs, parts[0] + parts[1][:tokens], allow_unused=True)
    found = kernels.back_between_products(parts, product, torch.float32, tokens + 3, grad_residual=states, **steps)
    torch.testing.assert_close(found, F.pad(of_product, (0, 0, 0, 3)), rtol=1e-5, atol=1e-5)
    if normalises:
        torch.testing.assert_close(states, of_residual, rtol=1e-5, atol=1e-5)


@given(st.integers(1, 9), WIDTHS, st.integers(1, 254), st.sampled_from([0, 1e-3, 1e4]))
def test_bytes_are_within_half_a_step_and_use_the_whole_range(tokens, width, zero, size):
    torch.manual_seed(0)
    states, shrink, shift = size * torch.randn(tokens, width), torch.rand(width), size * torch.randn(width)
    found = kernels.between_products(Scaled(states, tokens), Rounding(shrink, shift, zero), tokens)
    steps = found.values.float() - zero
    assert ((states * shrink + shift) / found.scales[:, None] - steps).abs().max() <= 0.501
    assert not size or ((found.values.amin(1) == 0) | (found.values.amax(1) == 255)).all()


def bounds_of(lengths):
    return torch.tensor([0, *lengths]).cumsum(0)


@given(
    st.lists(
        st.tuples(st.integers(1, 4) | st.integers(5, 20), st.integers(1, 70), st.integers(0, 40)),
        min_size=1,
        max_size=4,
    ),
    WIDTHS,
    st.sampled_from([(1, 1), (4, 4), (4, 2)]),
    DTYPES,
    st.sampled_from([None, "shared", "own"]),
)
def test_attention_and_its_gradients_are_torchs_in_each_row(lengths, size, counts, dtype, masks):
    torch.manual_seed(0)
    (heads, key_heads), (queries, keys, texts) = counts, map(list, zip(*lengths, strict=True))
    query = (3 * torch.randn(sum(queries), heads, size)).to(dtype).requires_grad_()
    own, frozen = (torch.randn(sum(tokens), 2 * key_heads * size).to(dtype) for tokens in (keys, texts))
    mask = torch.randn(len(lengths), heads, max(queries), max(keys) + max(texts))
    mask[..., 1:][mask[..., 1:] < -0.5] = -torch.inf
    mask = {None: None, "shared": mask[:1, :1], "own": mask}[masks]
    text = Keys(*frozen.chunk(2, 1), bounds_of(texts)) if any(texts) else None
    found = kernels.attend(
        query, bounds_of(queries), Keys(*own.requires_grad_().chunk(2, 1), bounds_of(keys)), 0.2, mask, text
    )

    rows = []
    for row, (q, *read) in enumerate(
        zip(query.float().split(queries), own.float().split(keys), frozen.float().split(texts), strict=True)
    ):
        k, v = torch.cat(read).chunk(2, 1)
        added = None if mask is None else mask[row % len(mask), :, : len(q), : len(k)]
        by_head = (part.unflatten(-1, (-1, size)).transpose(0, 1) for part in (q.flatten(1), k, v))
        rows.append(F.scaled_dot_product_attention(*by_head, added, scale=0.2, enable_gqa=True).transpose(0, 1))
    expected, gradient = torch.cat(rows).to(dtype), torch.randn_like(found)
    results = ((output, *torch.autograd.grad(output, (query, own), gradient)) for output in (found, expected))
    torch.testing.assert_close(*results, atol=2e-4, rtol=4 * torch.finfo(dtype).eps)


@given(st.lists(st.integers(1, 40), min_size=1, max_size=5), st.sampled_from([2, 6]), DTYPES, st.sampled_from([0, 2]))
def test_scattered_texts_are_read_in_place_as_if_they_lay_end_to_end(lengths, prompts, dtype, at):
    torch.manual_seed(0)
    cpu, texts = torch.device("cpu"), [torch.randn(length * 4 * 64).to(dtype) for length in lengths]
    states = torch.randn(len(lengths) * prompts, 3, 64).to(dtype).requires_grad_()
    joined, scattered = torch.cat(texts).view(-1, 4, 64).unbind(1), ScatteredProjections(texts, 4, 64)

    def attended(projections):
        reading = Reading(Attention(Ragged([prompts] * len(lengths), cpu)), Ragged(lengths, cpu), projections, at)
        return reading(states[:, 0].unflatten(1, (2, 32)), states[:, 1], states[:, 2], Scoring(0.2, 0.0, None))

    found, expected = attended(scattered), attended(joined)
    assert "_joined" not in vars(scattered)
    torch.testing.assert_close(list(scattered), joined, atol=0, rtol=0)
    alive = weakref.ref(texts[-1])
    del texts, scattered
    assert alive() is not None  # The backward pass reads it.
    results = ((output, *torch.autograd.grad(output.square().sum(), states)) for output in (found, expected))
    torch.testing.assert_close(*results, atol=0, rtol=0)


@pytest.mark.parametrize("queries", [3, 5])
@pytest.mark.parametrize("size", [32, 96, 256])
def test_the_largest_head_fits_a_stack_of_2_mib_and_a_nan_stays_one(size, queries):
    most = MAX_HEAD_NUMBERS // size
    query, keys = torch.randn(queries, 2, size), torch.randn(most, 2 * size)
    query[0, 0, 0] = torch.nan
    assert kernels.can_attend(query, [keys], most)
    assert not kernels.can_attend(query, [keys], most + 1)

    def output_and_gradient():
        own = Keys(keys, keys, bounds_of([most]))
        found = kernels.attend(query.requires_grad_(), bounds_of([queries]), own, 0.1, None)
        return found, *torch.autograd.grad(found.sum(), query)

    usual = threading.stack_size(2 * 2**20)
    try:
        results = ThreadPoolExecutor(1).submit(output_and_gradient).result()
    finally:
        threading.stack_size(usual)
    for found in results:
        assert found.isnan().all(2).tolist() == [[True, False]] + [[False, False]] * (queries - 1)


@pytest.mark.skipif(not torch.cpu._is_avx512_bf16_supported(), reason="This CPU has no bf16.")
@given(st.integers(1, 14) | st.integers(190, 200), st.sampled_from([2, 64, 130]), st.sampled_from([64, 192]))
def test_the_product_in_bf16_is_torchs_and_a_token_does_not_depend_on_the_others(tokens, inputs, outputs):
    torch.manual_seed(0)
    states, weight, bias = (
        torch.randn(tokens, inputs).bfloat16(),
        torch.randn(outputs, inputs).bfloat16(),
        torch.randn(outputs),
    )
    found = (panels := kernels.Panels(weight, bias)).multiply(Scaled(states, tokens))
    torch.testing.assert_close(found, F.linear(states.float(), weight.float(), bias).bfloat16())
    assert torch.equal(panels.multiply(Scaled(states[-1:], 1)), found[-1:])
    assert torch.equal(kernels.Panels(weight.T.contiguous().T, bias).multiply(Scaled(states, tokens)), found)
    with pytest.raises(ValueError, match=f"A layer of {inputs} inputs"):
        panels.multiply(Scaled(states.repeat(1, 2), tokens))


@pytest.mark.skipif(not torch.cpu._is_avx512_bf16_supported(), reason="This CPU has no bf16.")
@given(st.integers(1, 14) | st.integers(190, 200), st.sampled_from([4, 64, 132]), st.integers(1, 254))
def test_the_product_in_int8_is_that_of_the_numbers_that_the_bytes_stand_for(tokens, inputs, zero):
    torch.manual_seed(0)
    states, weight = torch.randint(256, (tokens, inputs)), torch.randint(-127, 128, (128, inputs))
    token_scales, output_scales, bias = torch.rand(tokens), torch.rand(128), torch.randn(128)
    panels = kernels.Panels(weight.to(torch.int8), bias, output_scales, zero)
    found = panels.multiply(Scaled(states.to(torch.uint8), tokens, token_scales))
    torch.testing.assert_close(
        found, (((states - zero) @ weight.T) * token_scales[:, None] * output_scales + bias).bfloat16()
    )
