"""Each equation against a computation in plain Python."""

import math
import statistics

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mvp_lightning import Branches, MVPError
from mvp_lightning.model import equations
from mvp_lightning.model.gates import AttentionGate
from mvp_lightning.model.global_batch import GlobalBatch
from mvp_lightning.model.mvp import MVP

shapes = given(rows=st.integers(1, 5), k=st.integers(2, 4), seed=st.integers(0, 99))


def dot(a, b):
    return sum(x * y for x, y in zip(a, b, strict=True))


def softmax(values):
    return [math.exp(value) / sum(map(math.exp, values)) for value in values]


def affine(layer, vector):
    return [dot(row, vector) + bias for row, bias in zip(layer.weight.tolist(), layer.bias.tolist(), strict=True)]


@shapes
def test_eq_5_to_7_mix_probabilities_of_one_shared_head(rows, k, seed):
    torch.manual_seed(seed)
    head, features, weights = torch.nn.Linear(6, 3), torch.randn(rows, k, 6), torch.randn(rows, k).softmax(-1)
    labels = torch.randint(3, (rows,))
    mixed = equations.mix(equations.classify(head(features)), weights.log())
    for row in range(rows):
        branches = [softmax(affine(head, vector)) for vector in features[row].tolist()]
        expected = [dot(weights[row].tolist(), column) for column in zip(*branches, strict=True)]
        assert mixed[row].exp().tolist() == pytest.approx(expected, abs=1e-6)
        loss = equations.supervised_loss(mixed, labels)[row].item()
        assert loss == pytest.approx(-math.log(expected[labels[row]]), abs=1e-5)


def test_eq_6_stays_finite_where_probabilities_underflow():
    mixed = equations.mix(torch.tensor([[[0.0, -500.0], [0.0, -600.0]]]), torch.tensor([[0.5, 0.5]]).log())
    assert mixed[0, 1].item() == pytest.approx(-500 + math.log(0.5))


def test_eq_8_averages_each_prompt_over_its_own_length():
    states = torch.tensor([[[1.0], [2.0], [6.0], [10.0], [20.0]]])
    assert equations.average(states, [3, 2]).tolist() == [[[3.0], [15.0]]]


@shapes
def test_eq_9_and_10(rows, k, seed):
    torch.manual_seed(seed)
    gate, pooled = AttentionGate(6, k), torch.randn(rows, k, 6)
    for weights, prompts in zip(equations.weigh(gate, pooled).exp().tolist(), pooled.tolist(), strict=True):
        scores = [dot(list(map(math.tanh, affine(gate.project, v))), gate.query.tolist()) for v in prompts]
        assert weights == pytest.approx(softmax(scores), abs=1e-6)


def test_a_gate_that_starts_at_zero_is_an_average_that_can_learn():
    gate = AttentionGate(6, 4, start_norm=0)
    weights = equations.weigh(gate, torch.randn(3, 4, 6)).exp()
    torch.testing.assert_close(weights, torch.full((3, 4), 0.25))
    weights[:, 0].sum().backward()
    assert gate.query.grad.all()


@pytest.mark.parametrize(("start_norm", "expected"), [(1, 1), (10, 10)])
def test_the_gates_query_starts_at_about_the_norm_asked_for(start_norm, expected):
    torch.manual_seed(0)
    assert AttentionGate(6, 2, 4000, start_norm).query.norm().item() == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("normalised", [False, True])
@shapes
def test_eq_11_to_14_with_the_papers_weights(normalised, rows, k, seed):
    torch.manual_seed(seed)
    pooled, weights = torch.randn(rows, k, 6), torch.randn(rows, k).softmax(-1)
    cosines = [
        sum(dot(a, b) / math.sqrt(dot(a, a) * dot(b, b)) for a in prompts for b in prompts if a is not b)
        for prompts in pooled.tolist()
    ]
    similarity = statistics.mean(cosines) / (k * (k - 1) if normalised else 1)
    importance = statistics.pvariance([sum(column) / (rows if normalised else 1) for column in weights.T.tolist()])

    method = MVP(lengths=[1] * k, normalised=normalised)
    penalties = method.penalties(Branches(-pooled.flip(-1).exp(), pooled, weights.log()), GlobalBatch(rows, rows))
    assert penalties["similarity"].value.item() == pytest.approx(similarity, abs=1e-5)
    assert penalties["importance"].value.item() == pytest.approx(importance, abs=1e-5)
    total = equations.objective(torch.tensor(2.0), penalties.values()).item()
    assert total == pytest.approx(2 + 0.01 * similarity + 0.1 * importance, abs=1e-5)


def test_a_gate_of_the_wrong_shape_is_named():
    with pytest.raises(MVPError, match=r"\(3, 2\) scores, not \(3, 2, 1\)"):
        equations.weigh(torch.nn.Linear(4, 1), torch.randn(3, 2, 4))
