"""From a method to its description and back."""

import json
from functools import partial

import numpy as np
import pytest
import torch

from mvp_lightning import Method, MVPError
from mvp_lightning.model.catalog import METHODS, build_method, describe, modules_needed
from mvp_lightning.model.gates import AttentionGate, AverageGate
from mvp_lightning.model.mvp import MVP
from tests.probes import NormGate
from tests.tiny import task_model


class Weighted(MVP):
    def __init__(self, weight: float = 0.1, **options):
        super().__init__(**options)
        self.weight = weight


class Fixed(MVP):
    def __init__(self):
        super().__init__(read_only=True, start="mask")

    class Inner(Method):
        pass


class Forwarding(MVP):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)


def test_the_papers_recipe_is_described_in_full():
    assert describe(MVP()) == {
        "name": "mvp",
        "lengths": [50, 25],
        "gate": {"name": "attention", "width": 16, "start_norm": 1.0},
        "gamma": 0.01,
        "beta": 0.1,
        "normalised": False,
        "read_only": False,
        "entry": 0.0,
        "deep": False,
        "start": "tokens",
        "pooling": "first",
        "exits": [],
        "max_disagreement": 0.01,
        "separate_heads": False,
    }


@pytest.mark.parametrize("cls", [*METHODS.values(), Weighted, Fixed, Fixed.Inner, Forwarding])
def test_a_description_is_plain_data_that_builds_the_method_again(cls):
    description = describe(cls())
    assert json.loads(json.dumps(description)) == description
    assert type(rebuilt := build_method(description)) is cls
    assert describe(rebuilt) == description
    assert modules_needed(description) == (set() if cls in METHODS.values() else {__name__})


def test_a_subclass_is_described_by_its_own_defaults_and_what_it_was_given():
    method = Weighted(lengths=(np.int64(3), 1), gate="average")
    expected = {"name": f"{__name__}.Weighted", "weight": 0.1, "lengths": [3, 1], "gate": {"name": "average"}}
    assert json.dumps(describe(method)) == json.dumps(expected)
    assert describe(Weighted(2.0))["weight"] == 2


NORM = {"name": "tests.probes.NormGate", "sharpness": 1.0}


@pytest.mark.parametrize(
    ("gate", "expected"),
    [
        (AverageGate, {"name": "average"}),
        (NormGate, NORM),
        (partial(NormGate, sharpness=2), NORM | {"sharpness": 2}),
        ("tests.probes.NormGate", NORM),
        ({"name": "attention", "width": 4}, {"name": "attention", "width": 4, "start_norm": 1.0}),
    ],
)
def test_each_way_to_give_a_gate(gate, expected):
    method = MVP(gate=gate)
    assert describe(method)["gate"] == expected
    assert type(method.make_gate(8, 2)) is type(build_method(describe(method)).make_gate(8, 2))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: MVP(gate=lambda dim, prompts: AverageGate(dim, prompts)), "cannot save the gate <lambda>"),
        (lambda: MVP(gate=partial(AttentionGate, 8)), "cannot save the gate AttentionGate"),
        (lambda: MVP(gate=AttentionGate(8, 2)), "not an instance of AttentionGate"),
        (lambda: MVP(gate=partial(AttentionGate, size=8)), "unexpected keyword argument 'size'"),
        (lambda: MVP(gate="best"), "Unknown gate 'best'"),
        (lambda: Weighted(torch.ones(1)), "option 'weight' holds a Tensor"),
        (lambda: Forwarding([2, 1]), "as a keyword argument"),
        (lambda: MVP(pooling="max"), "pooling must be one of"),
        (lambda: MVP(pooling="auto"), "pooling must be one of"),
        (lambda: MVP(start="masks"), "start must be one of"),
        (lambda: MVP(read_only="false"), "read_only must be one of"),
    ],
)
def test_what_cannot_be_saved_is_refused(make, message):
    with pytest.raises(MVPError, match=message):
        describe(make())


def test_a_class_from_inside_a_function_is_named_but_not_imported():
    class Local(MVP):
        pass

    assert type(Local().fresh()) is Local
    with pytest.raises(MVPError, match=r"<locals>\.Local' was defined inside a function"):
        build_method(describe(Local()))


def test_a_fresh_method_has_the_options_and_no_weights(backbone_dir):
    lengths = [3, 1]
    method = task_model(backbone_dir, {"name": f"{__name__}.Weighted", "weight": 2, "lengths": lengths}).method
    lengths.append(9)
    fresh = method.fresh()
    assert (type(fresh), fresh.weight, fresh.lengths, list(fresh.parameters())) == (Weighted, 2, [3, 1], [])
