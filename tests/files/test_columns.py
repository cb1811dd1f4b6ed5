import pandas as pd
import pytest

from mvp_lightning.errors import MVPError
from mvp_lightning.files import open_table
from mvp_lightning.files.columns import kind_of, task_columns, task_inputs, trained_targets
from mvp_lightning.files.inputs import Inputs
from mvp_lightning.files.labelled import TargetRows

ROWS = range(40)
KINDS = {
    "prose": [f"this is the text of row {row}" for row in ROWS],
    "reply": [f"and here is a reply to row {row}" for row in ROWS],
    "third": [f"one more remark about row {row}" for row in ROWS],
    "chinese": [f"这部电影非常好看{chr(0x4E00 + row)}" for row in ROWS],
    "stock": ["good film", "bad film", "great show", "poor show"] * 10,
    "mood": ["up"] * 20 + ["down"] * 20,
    "stars": [row % 5 for row in ROWS],
    "long_class": ["credit reports and credit repair", "a bank account or service"] * 20,
    "number": list(ROWS),
    "code": [f"ticket-{row}" for row in ROWS],
    "author": [f"Ann B{'o' * row}" for row in ROWS],
    "day": [f"2024-03-0{row % 3 + 1}" for row in ROWS],
    "stray": ["ask Bo about this one", "check this one again", *[None] * 38],
    "constant": ["web"] * 40,
    "sparse": ["up", "down", "up", "down", *[None] * 36],
    "fraction": [row / 7 for row in ROWS],
    "part": ["train", "train", "dev", "test"] * 10,
    "word": [f"fruit{'s' * row}" for row in ROWS],
    "lists": [["a", "b"], ["b"]] * 20,
    "comment": [f"this is {'up' if row < 20 else 'down'}, see ticket {row}" for row in ROWS],
}


def table(*kinds, **named):
    return open_table(
        pd.DataFrame({name: KINDS[kind] for name, kind in [*zip(kinds, kinds, strict=True), *named.items()]})
    )


@pytest.mark.parametrize(
    ("kinds", "texts", "label"),
    [
        ("mood prose", "prose", "mood"),
        ("number code author day stray constant prose stars", "prose", "stars"),
        ("prose mood reply", "prose reply", "mood"),
        ("chinese mood", "chinese", "mood"),
        ("mood stock", "stock", "mood"),
        ("long_class prose", "prose", "long_class"),
        ("prose part sparse", "prose", "sparse"),
    ],
)
def test_columns_are_found_by_their_contents(kinds, texts, label, caplog):
    caplog.set_level("INFO")
    columns = task_columns(table(*kinds.split()))
    assert (columns.inputs, columns.labels) == (Inputs.of(*texts.split()), [label])
    assert f"label '{label}'" in caplog.text


def test_labels_are_found_in_a_long_sorted_table():
    frame = pd.DataFrame({"a": KINDS["prose"] * 150, "b": "web", "c": ["up"] * 3000 + ["down"] * 3000})
    assert task_columns(open_table(frame)).labels == ["c"]


@pytest.mark.parametrize(
    ("kinds", "message"),
    [
        ("prose mood stars", "label could be any of 'mood', 'stars'.*'prose'.*--data.label"),
        ("prose reply third mood", "text could be any of.*--data.text"),
        ("prose mood sparse", "label could be any of 'mood', 'sparse'"),
        ("prose mood fraction", "label could be any of 'mood', 'fraction'"),
        ("prose mood lists", "label could be any of 'mood', 'lists'"),
        ("long_class prose mood", "label could be any of 'long_class', 'mood'"),
        ("prose mood comment", "text could be any of 'prose', 'comment'"),
        ("prose", "has one column.*put a tab"),
        ("prose number", "no column looks like the label"),
        ("number mood", "no column looks like the text"),
        ("number stars", "no column looks like the text"),
    ],
)
def test_an_unclear_table_lists_its_columns_and_the_flag(kinds, message):
    with pytest.raises(MVPError, match=message):
        task_columns(table(*kinds.split()))


def test_a_flag_is_suggested_only_where_a_column_could_serve():
    frame = pd.DataFrame({"chat": [[{"role": "user"}]] * 40, "empty": None, "label": KINDS["mood"]})
    with pytest.raises(MVPError, match=r"no column looks like the text.*Add one"):
        task_columns(open_table(frame))


def test_usual_names_settle_a_tie():
    columns = task_columns(table("stars", text_pair="reply", text="prose", Label="mood"))
    assert (columns.inputs, columns.labels) == (Inputs.of("text", "text_pair"), ["Label"])


@pytest.mark.parametrize(("text", "label"), [("word", "sparse"), ("prose", "long_class"), ("stock", "fraction")])
def test_text_and_label_win_over_any_contents(text, label, caplog):
    columns = task_columns(table("reply", "comment", "mood", Text=text, Label=label, target="stars"))
    assert (columns.inputs, columns.labels) == (Inputs.of("Text"), ["Label"])
    assert "not read as text: 'reply', 'comment'" in caplog.text


def test_a_split_is_no_label():
    assert kind_of(scores := table("prose", "part", "fraction", fold="stars")) == "regression"
    assert task_columns(scores, "regression").labels == ["fraction"]


def test_a_label_that_the_sample_misses_is_still_a_candidate():
    frame = pd.DataFrame({"a": KINDS["prose"] * 500, "b": KINDS["mood"] * 500, "c": [None] * 19_996 + [*"xyxy"]})
    with pytest.raises(MVPError, match="any of 'b', 'c'"):
        task_columns(open_table(frame))


@pytest.mark.parametrize(("other", "leaks"), [("comment", True), ("copy", True), ("reply", False), ("stock", False)])
def test_a_column_that_gives_the_label_away_is_named(other, leaks, caplog):
    frame = pd.DataFrame(KINDS).assign(copy=lambda rows: rows.mood.map({"up": "a fine one", "down": "a poor one"}))
    TargetRows(open_table(frame), Inputs.of("prose", other), ["mood"])
    assert caplog.messages == [f"data: '{other}' alone gives the label away, so scores on it say little."] * leaks


def test_a_packs_labels_show_which_column_holds_them():
    found = trained_targets(
        table("prose", "fraction", "stars", "mood"), "classification", "y", ["up", "down"], Inputs.of("prose")
    )
    assert found == ["mood"]


def test_columns_are_named_by_name_or_number():
    wide = table("prose", "reply", "third", "mood", "stars")
    columns = task_columns(wide, text=[" PROSE", 2], text_pair="3", label=["stars", "mood"])
    assert (columns.inputs.fields, columns.labels) == ([["prose", "reply"], ["third"]], ["stars", "mood"])
    for missing in ("body", 0, "6"):
        with pytest.raises(MVPError, match=f"no column '{missing}'.*'third'"):
            task_columns(wide, text=missing, label="mood")
    with pytest.raises(MVPError, match="both text and label"):
        task_columns(wide, text="prose", label=1)


def test_a_trained_task_finds_its_columns():
    pair = Inputs.of("premise", "hypothesis")
    assert task_inputs(table(Hypothesis="reply", Premise="prose"), pair) == Inputs.of("Premise", "Hypothesis")
    assert task_inputs(table("number", "prose", "reply"), pair) == Inputs.of("prose", "reply")
    with pytest.raises(MVPError, match="no column 'premise'"):
        task_inputs(table(hypothesis="reply", context="prose"), pair)
    with pytest.raises(MVPError, match="reads a pair"):
        task_inputs(table("prose", "reply"), pair, "prose")


def test_a_task_of_one_text_reads_a_title_with_its_body():
    assert task_inputs(table(body="prose", title="reply"), Inputs.of("text")) == Inputs.of(["title", "body"])


def test_positions_from_a_file_with_no_header_are_not_trusted():
    moved = table(**{"column 1": "prose", "column 2": "mood"})
    inputs = task_inputs(moved, Inputs.of("column 2"))
    assert inputs == Inputs.of("column 1")
    assert trained_targets(moved, inputs.kind, "column 1", ["up", "down"], inputs) == ["column 2"]
