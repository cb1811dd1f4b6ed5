"""The arithmetic of the heads at several depths, against plain ways to compute the same."""

import pytest
import torch
import torch.nn.functional as F
from sklearn import linear_model

from mvp_lightning.training.depth_heads import LOGITS, Mix, Ridge, evened, with_ones
from mvp_lightning.training.self_training import are_like, self_trained, trust_in, with_shares

DEPTHS, DIM, CLASSES = 3, 16, 3


def rows(count, seed, noise=1.0):
    """Only the middle depth tells the classes apart."""
    generator = torch.Generator().manual_seed(seed)
    labels, states = torch.arange(count) % CLASSES, noise * torch.randn(count, DEPTHS, DIM, generator=generator)
    states[:, 1] += 3 * F.one_hot(labels, DIM)
    return F.normalize(states, dim=-1), F.one_hot(labels).float(), 0.5 + torch.rand(count, generator=generator)


def fitted(states, targets, weights):
    return Ridge.around(torch.zeros(DEPTHS, CLASSES, DIM), 3).with_rows(states, targets, weights)


def accuracy(heads, mix):
    states, targets, _ = rows(3000, seed=99)
    return (F.linear(states.flatten(1), **mix.as_one_head(heads)).argmax(1) == targets.argmax(1)).float().mean()


def test_each_head_is_scikit_learns_ridge_whatever_the_chunks():
    states, targets, weights = rows(40, seed=0)
    heads = fitted(states[:15], targets[:15], weights[:15]).with_rows(states[15:], targets[15:], weights[15:]).heads()
    for head, own in zip(heads, states.unbind(1), strict=True):
        theirs = linear_model.Ridge(LOGITS / 3).fit(own.numpy(), targets.numpy(), weights.numpy())
        assert head[:-1].T.numpy() == pytest.approx(theirs.coef_, abs=1e-4)
        assert head[-1].numpy() == pytest.approx(theirs.intercept_, abs=1e-4)


def test_left_out_scores_are_those_of_a_fit_without_the_row():
    parts = rows(12, seed=1)
    scores = fitted(*parts).left_out(*parts)
    for row in range(12):
        heads = fitted(*(others := [part[torch.arange(12) != row] for part in parts])).heads()
        with_row, without = (weights @ targets / weights.sum() for _, targets, weights in (parts, others))
        expected = torch.einsum("df,dfc->dc", parts[0][row], heads[:, :-1]) + heads[:, -1] + with_row - without
        torch.testing.assert_close(scores[:, row], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("seed", range(3))
def test_the_depth_that_knows_gets_the_weight(seed):
    _, targets, weights = parts = rows(90, seed)
    mix = Mix.fitted(fitted(*parts).left_out(*parts), targets, weights)
    low, middle, high = mix.weights.mean((1, 2))
    assert middle > 2 * max(low, high)
    assert accuracy(fitted(*parts).heads(), mix) > 0.9


@pytest.mark.parametrize("seed", range(5))
def test_the_commonest_class_of_a_few_rows_does_not_take_over(seed):
    states, targets, weights = (part[[0, 3, 6, 9, 1, 4, 2, 5]] for part in rows(12, seed, noise=0.5))
    ridge = fitted(*(parts := (states, evened(targets, weights), weights)))
    assert accuracy(ridge.heads(), Mix.fitted(ridge.left_out(*parts), targets, weights)) > 0.8


def test_unlabelled_rows_raise_the_accuracy_of_a_few_labelled_ones():
    gains = []
    for seed in range(5):
        ridge = fitted(*(parts := rows(12, seed)))
        mix = Mix.fitted(ridge.left_out(*parts), *parts[1:])
        taught = self_trained(ridge, mix, rows(600, seed + 10)[0], 12)
        gains.append(accuracy(taught, mix) - accuracy(ridge.heads(), mix))
    assert min(gains) > 0.02


@pytest.mark.parametrize("seed", range(5))
def test_only_a_fair_sample_of_unlabelled_rows_is_trusted(seed):
    ridge, pool = fitted(*(parts := rows(24, seed))), rows(600, seed + 10)[0]
    mix = Mix.fitted(left_out := ridge.left_out(*parts), *parts[1:])
    fair, one_class, faint = (
        trust_in(mix.logits(with_ones(own) @ ridge.heads()), mix.logits(left_out))
        for own in (pool, pool[::CLASSES], pool / 2)
    )
    assert fair > 0.7 and one_class == faint == 0


def test_an_offset_of_all_unlabelled_rows_does_not_move_the_boundaries():
    ridge, pool = fitted(*(parts := rows(24, seed=0))), rows(600, seed=1)[0]
    mix, offset = Mix.fitted(ridge.left_out(*parts), *parts[1:]), 0.3 * F.one_hot(torch.tensor(0), DIM)
    assert accuracy(self_trained(ridge, mix, pool + offset, 24), mix) > accuracy(ridge.heads(), mix) - 0.01


def test_classes_are_given_their_shares():
    shares, logits = torch.tensor([0.7, 0.2, 0.1]), torch.randn(200, 3, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(with_shares(logits, shares).mean(0), shares, atol=1e-3, rtol=0)


def test_rows_from_another_source_are_told_apart():
    labelled, own = rows(60, seed=0, noise=0.3)[0], rows(200, seed=1, noise=0.3)[0]
    assert are_like(labelled + 0.3, own + 0.3).float().mean() > 0.8
    assert not are_like(labelled + 0.3, own - 0.3).any()
