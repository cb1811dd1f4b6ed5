"""Intervals, the scores for a precision, and unfamiliar texts, on numbers alone."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mvp_lightning.data.holdout import folds_of
from mvp_lightning.evaluation.intervals import interval, share_interval
from mvp_lightning.formats.packs import upgrade_pack
from mvp_lightning.packs.manifest import Manifest
from mvp_lightning.packs.picking import spread_out
from mvp_lightning.tasks.classification import Classification
from mvp_lightning.tasks.familiarity import Familiarity, closeness, groups_of
from mvp_lightning.tasks.generation import Generation
from mvp_lightning.tasks.multi_label import MultiLabel
from mvp_lightning.tasks.precision import Coverage, at_precision, precision_steps, score_needed
from mvp_lightning.tasks.regression import Regression
from mvp_lightning.tasks.tagging import Tagging
from mvp_lightning.tasks.text_scores import statistics


def clusters(rows, classes, noise, seed=0, dim=24):
    generator, labels = torch.Generator().manual_seed(seed), torch.arange(rows) % classes
    return torch.eye(dim)[labels] + noise * torch.randn(rows, dim, generator=generator), labels


def test_an_interval_is_wilsons():
    assert share_interval(92 / 125, 125) == pytest.approx([0.6525, 0.8054], abs=1e-4)
    assert share_interval(1, 10) == pytest.approx([0.7225, 1], abs=1e-4)
    assert share_interval(0, 0) == pytest.approx([0, 1])


@pytest.mark.parametrize("metric", ["accuracy", "f1_macro"])
def test_intervals_cover_the_true_score_about_as_often_as_they_claim(metric, monkeypatch):
    monkeypatch.setattr("mvp_lightning.evaluation.intervals.RESAMPLES", 30)
    spec, generator, covered = Classification.known_metrics[metric], torch.Generator().manual_seed(0), 0
    for _ in range(60):
        wanted = torch.randint(2, (60,), generator=generator)
        found = wanted.where(torch.rand(60, generator=generator) < 0.85, 1 - wanted)
        low, high = interval(spec, 2, float(spec.make(2)(found, wanted)), found, wanted)
        covered += low <= 0.85 <= high
        assert 0.05 < high - low < 0.3
    assert covered >= 53


def test_rows_that_are_all_right_still_leave_doubt():
    labels = torch.arange(10) % 2
    assert interval(Classification.known_metrics["f1_macro"], 2, 1.0, labels, labels)[0] < 0.75


def test_an_f1s_interval_counts_the_entities_or_labels_and_not_the_rows():
    rare = (torch.arange(37) == 0).long()
    entity = interval(Tagging.known_metrics["f1"], 3, 1.0, torch.stack([rare, rare], 1), rare)
    label = interval(MultiLabel.known_metrics["f1_micro"], 2, 1.0, *[torch.stack([rare, 0 * rare], 1)] * 2)
    positive = interval(Classification.known_metrics["f1"], 2, 1.0, rare, rare)
    assert entity == label == positive == pytest.approx([0.2065, 1], abs=1e-4)
    assert interval(Classification.known_metrics["f1_macro"], 2, 1.0, rare, rare)[0] < 0.55


@pytest.mark.parametrize("text", ["Кошка спит на диване", "猫在沙发上睡觉", "แมวนอนบนโซฟา", "बिल्ली सोफे पर सोती है"])
def test_a_text_scores_in_full_against_itself_in_any_script(text):
    metrics = (task := Generation(4, [])).metrics()
    metrics.update(statistics([text], [text]), torch.ones(1))
    assert task.scores(metrics) == pytest.approx(dict.fromkeys(["rouge1", "rouge2", "rougeL", "bleu", "chrf"], 1))


def test_lost_letters_lower_the_rouge():
    assert statistics(["lamp 20 ód"], ["{lamp < 20} Łódź"])[0, :3].tolist() == pytest.approx([2 / 3, 1 / 2, 2 / 3])


def test_a_correlation_has_an_interval_too():
    wanted = torch.linspace(0, 1, 50)
    found, spec = wanted + 0.3 * torch.sin(wanted * 100), Regression.known_metrics["pearson"]
    low, high = interval(spec, 0, score := float(spec.make(0)(found, wanted)), found, wanted)
    assert score - 0.2 < low < score < high < 1


def test_an_interval_from_part_of_the_rows_is_as_wide_as_that_from_all(monkeypatch):
    wanted = torch.linspace(0, 1, 800)
    found, spec = wanted + 0.3 * torch.sin(wanted * 100), Regression.known_metrics["pearson"]
    arguments = (spec, 0, float(spec.make(0)(found, wanted)), found, wanted)
    whole = interval(*arguments)
    monkeypatch.setattr("mvp_lightning.evaluation.intervals.MAX_RESAMPLED_ROWS", 200)
    assert np.ptp(interval(*arguments)) == pytest.approx(np.ptp(whole), rel=0.25)


def answers(rows, seed):
    """Label a is right as often as its score says, and label b less often."""
    rng = np.random.default_rng(seed)
    for label, score, draw in zip(
        rng.choice(["a", "b"], rows), rng.uniform(0.5, 1, rows), rng.random(rows), strict=True
    ):
        is_right = draw < (score if label == "a" else score**3)
        yield {"label": str(label), "scores": {str(label): score}}, [str(label)] * bool(is_right)


def test_each_class_reaches_the_precision_on_fresh_rows():
    steps = precision_steps(Classification, *zip(*answers(4000, 0), strict=True))
    seen = {label: Coverage() for label in "ab"}
    for prediction, right in answers(8000, 1):
        kept = at_precision(Classification, prediction, steps, 0.9)
        seen[prediction["label"]].add(Classification.answered(kept), right)
    a, b = (seen[label].shares() for label in "ab")
    assert a["precision"] > 0.9
    assert b["precision"] > 0.87
    assert a["coverage"] > 0.15 > b["coverage"] > 0.05


@pytest.mark.parametrize("rows", [50, 100, 250])
@pytest.mark.parametrize("precision", [0.8, 0.95])
def test_a_precision_holds_over_many_small_sets_of_held_out_rows(rows, precision):
    """An answer is right as often as its score says, and the scores are uniform, so the true precision is known."""
    rng, given, right = np.random.default_rng(rows), 0, 0
    for _ in range(100):
        scores = rng.uniform(0.5, 1, rows)
        predictions = [{"label": "a", "scores": {"a": score}} for score in scores]
        labels = [["a"] if is_right else [] for is_right in rng.random(rows) < scores]
        steps = precision_steps(Classification, predictions, labels)
        lowest = min(score_needed(steps, "a", precision), 1)
        given, right = given + 1 - lowest, right + (1 - lowest**2) / 2
    assert right >= precision * given
    assert given > 10 or (rows, precision) != (250, 0.8)


def test_a_released_packs_precisions_promise_only_what_its_fewest_possible_rows_show():
    content = json.loads((Path(__file__).parents[1] / "released/format_3/finished/staged/pack/pack.json").read_text())
    content["precisions"] = {"good": {"33": 0.5, "95": 0.8, "99": 0.9}}
    steps = Manifest(**upgrade_pack(content)).precisions
    assert [score_needed(steps, "good", p) for p in (0.7, 0.9, 0.95)] == [0.8, 0.9, math.inf]


@pytest.mark.parametrize(("rows", "label"), [(126, None), (127, "a")])
def test_a_precision_needs_enough_rows_to_show_it(rows, label):
    sure = {"label": "a", "scores": {"a": 1.0}}
    steps = precision_steps(Classification, [sure] * rows, [["a"]] * rows)
    assert at_precision(Classification, sure, steps, 0.95) == sure | {"label": label}


def test_a_label_gets_the_threshold_with_the_best_f1_if_it_has_the_rows():
    task, wanted = MultiLabel(4, ["shy", "rare"]), torch.stack([torch.arange(40) % 2, torch.arange(40) < 3], 1).long()
    outputs = task.from_logits((0.02 + 0.3 * wanted).logit())
    task.calibrate(outputs, wanted, has_exits=False)
    assert task.thresholds == [0.3, 0.5]
    assert [row["labels"] for row in task.decode(outputs[:2], [])] == [[], ["shy"]]
    assert [row["labels"] for row in task.decode(outputs[:2], [], min_confidence=0.4)] == [[], []]


def test_one_familiar_text_in_twenty_is_flagged_and_most_others():
    embeddings, labels = clusters(400, 4, 0.12)
    familiarity, (fresh, theirs) = Familiarity.of(embeddings[:, None], labels), clusters(4000, 8, 0.12, seed=1)
    flagged = (familiarity.likeness(fresh, [0] * 4000) < 0).float()
    assert 0.03 < flagged[theirs < 4].mean() < 0.08
    assert flagged[theirs >= 4].mean() > 0.99


def test_few_rows_do_not_make_ordinary_texts_unfamiliar():
    shares = []
    for seed in range(10):
        embeddings, labels = clusters(216, 2, 0.1, dim=768, seed=seed)
        familiarity = Familiarity.of(embeddings[:16, None], labels[:16])
        shares.append((familiarity.likeness(embeddings[16:], [0] * 200) < 0).float().mean())
    assert 0.01 < torch.stack(shares).mean() < 0.12


def test_a_new_topic_between_those_of_one_class_is_flagged():
    topics, noise = torch.eye(24)[:8], torch.randn(400, 24, generator=torch.Generator().manual_seed(0)) / 20
    familiarity = Familiarity.of((topics.repeat(50, 1) + noise)[:, None], torch.zeros(400, dtype=torch.long))
    assert familiarity.likeness(topics.mean(0, keepdim=True), [0]) < 0 < familiarity.likeness(topics, [0] * 8).min()


def test_of_two_texts_as_near_to_a_group_the_one_that_other_groups_explain_is_closer():
    means, centre = torch.eye(6)[:3], torch.zeros(6)
    texts = torch.tensor([[0.8, 0.6, 0, 0, 0, 0], [0.8, 0, 0, 0.6, 0, 0]])
    assert closeness(texts, means, centre).tolist() == pytest.approx([0.8 + 0.5**0.5, 0.8 + 0.32**0.5])
    assert closeness(texts, means, None).tolist() == pytest.approx([0.8, 0.8])


@given(st.lists(st.integers(2, 11), min_size=2, max_size=5), st.sampled_from([1, 8]))
def test_no_group_is_one_row_or_mixes_classes(sizes, dim):
    labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    units = torch.nn.functional.normalize(torch.randn(len(labels), dim, generator=torch.Generator().manual_seed(0)))
    groups = groups_of(units, labels)
    for group in range(groups.max() + 1):
        [label] = labels[groups == group].unique()
        assert min(3, sizes[label]) <= (groups == group).sum() <= 5
    assert groups.min() == 0


def test_a_class_of_one_row_leaves_no_embedding():
    embeddings, labels = clusters(21, 2, 0.1)
    labels[-1] = 5
    assert Familiarity.of(embeddings[:, None], labels).means.shape == (1, 6, 24)
    assert Familiarity.of(embeddings[:, None], torch.arange(21)) is None


def test_a_row_like_one_that_is_picked_is_passed_over():
    features = torch.tensor([[1.0, 0, 0], [1, 0.01, 0], [0, 1, 0], [0, 0, 1]])
    assert spread_out(torch.tensor([0.5, 0.49, 0.3, 0.2]), features, 9) == [0, 2, 3, 1]


@given(st.lists(st.integers(0, 30), min_size=1, max_size=80), st.integers(2, 6), st.integers(0, 9))
def test_folds_keep_duplicates_together_and_divide_each_class_evenly(texts, count, seed):
    groups = np.array(texts)
    folds = folds_of(groups % 3, groups, seed, count)
    pairs = set(zip(texts, folds.tolist(), strict=True))
    assert len(pairs) == len(set(texts))
    for label in range(3):
        sizes = np.bincount([fold for text, fold in pairs if text % 3 == label], minlength=count)
        assert sizes.max() - sizes.min() <= 1
