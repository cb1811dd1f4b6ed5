import json
from pathlib import Path

import pytest

from mvp_lightning.formats import FORMAT
from mvp_lightning.formats.packs import upgrade_method, upgrade_pack
from mvp_lightning.model.catalog import build_method, describe

RELEASED = sorted((Path(__file__).parents[1] / "released").rglob("pack.json"))
FAST = {"name": "mvp", "lengths": "auto", "read_only": "auto", "pooling": None, "exits": None}


def test_every_released_pack_gets_a_method_with_all_of_its_options():
    assert RELEASED
    for path in RELEASED:
        content = json.loads(path.read_text())
        upgraded = upgrade_pack(content)
        assert content == json.loads(path.read_text())
        assert upgraded["format"] == FORMAT and upgrade_pack(upgraded) == upgraded
        for method in (upgraded["method"], *(member["method"] for member in upgraded["members"])):
            assert describe(build_method(method)) == method


@pytest.mark.parametrize(
    ("kind", "lengths", "read_only", "entry"),
    [("classification", [1, 1], True, 0.5), ("tagging", [4, 2], False, 0.5), ("generation", [16], False, 0)],
)
def test_auto_keeps_the_meaning_that_it_had_for_each_kind(kind, lengths, read_only, entry):
    method = upgrade_method(FAST, kind)
    assert (method["lengths"], method["read_only"], method["pooling"]) == (lengths, read_only, "first")
    assert upgrade_method({"name": "steered", "entry": "auto"}, kind)["entry"] == entry


def test_exits_with_no_stated_disagreement_keep_the_old_default():
    assert upgrade_method(FAST | {"exits": [0.5], "max_disagreement": None}, None)["max_disagreement"] == 0.02


def test_a_users_method_gains_no_option_and_keeps_its_nulls():
    for method in ({"name": "mine.Own", "pooling": None}, {"name": "mine.Sub", "normalised": True}):
        assert upgrade_method(method, None) == method
