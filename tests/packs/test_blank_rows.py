"""Rows with no text, and texts that look like lists."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mvp_lightning import MVPError, Predictor
from mvp_lightning.files.inputs import Inputs
from mvp_lightning.packs.outputs import no_prediction
from tests.tiny import largest_gap

BLANKS = ["", " \t\n\u00a0", None, float("nan"), np.float32("nan"), pd.NA, pd.NaT]


@pytest.fixture(scope="module")
def predictor(pack, pair_pack, kind_runs):
    return Predictor.load(pack, pair_pack, *kind_runs.values())


def test_every_kind_answers_a_blank_row_as_the_command_does(predictor):
    for name, pack in predictor.packs.items():
        manifest = pack.manifest
        columns = manifest.inputs.columns
        rows = [row for blank in BLANKS for row in (blank, [blank] * len(columns), dict.fromkeys(columns, blank))]
        assert predictor.predict(rows, name) == [no_prediction(manifest)] * len(rows)


@given(rows=st.lists(st.sampled_from([*BLANKS, "great", "awful film"]), max_size=8))
def test_blank_rows_leave_the_others_in_their_places(predictor, rows):
    found = predictor.predict(pd.Series(rows, dtype=object), "reviews")
    assert [row["label"] is not None for row in found] == [isinstance(row, str) and bool(row.strip()) for row in rows]
    assert largest_gap(found, [predictor.predict([row], "reviews")[0] for row in rows]) < 1e-5


def test_half_a_row(predictor):
    assert predictor.predict([("great", None)], "pairs") == predictor.predict([("great", "")], "pairs")
    assert predictor.predict([("great", None)], "pairs")[0]["scores"]
    assert [row["answer"] for row in predictor.predict([("It", " "), (None, "the film")], "squad")] == [None, None]
    found = predictor.predict([("the film", []), ("the film", None), (None, ["awful", "great"])], "codah")
    assert [len(row["scores"]) for row in found] == [0, 0, 2]


def test_scoring_leaves_blank_rows_out(predictor, caplog):
    scores = predictor.evaluate(["great", None, "awful", " "], [1, 0, 1, None], "reviews")
    assert scores == predictor.evaluate(["great", "awful"], [1, 1], "reviews") and "2 of 4 rows" in caplog.text
    with pytest.raises(MVPError, match="no rows to score"):
        predictor.evaluate([""], [0], "reviews")


@given(value=st.recursive(st.integers() | st.text("ab'"), lambda inner: st.lists(inner, max_size=3), max_leaves=5))
def test_a_string_is_always_text(value):
    text, tagging = repr([value]), Inputs.of("tokens", None, "tagging")
    assert tagging.texts(text) == tagging.texts([text]) == tagging.texts({"tokens": text}) == (text,)
    with pytest.raises(MVPError, match="choices, not 1"):
        Inputs.of("text", "choices", "multiple_choice").texts(("a", repr([value, value])))


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (["['a', 'b c']", "['d']"], [["a", "b c"], ["d"]]),
        (["[1]", "the film"], [["[", "1", "]"], ["the", "film"]]),
        (["[[1]]"], [["[[", "1", "]]"]]),
    ],
)
def test_in_a_file_only_a_column_of_lists_is_read_as_lists(cells, words, kind_runs, mvp, tmp_path):
    pd.DataFrame({"id": range(len(cells)), "tokens": cells}).to_csv(file := tmp_path / "rows.csv", index=False)
    lines = mvp("predict", "--pack", kind_runs["wnut_17"], "--input", file).splitlines()
    assert [json.loads(line)["words"] for line in lines] == words
