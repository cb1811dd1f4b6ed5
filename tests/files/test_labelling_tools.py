"""Exports of labelling tools, and the other shapes in which labels come."""

import json
from itertools import pairwise

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mvp_lightning import MVPError
from mvp_lightning.files import open_table
from mvp_lightning.files.columns import kind_of, task_columns
from mvp_lightning.files.labelled import TargetRows
from mvp_lightning.files.readers import TaggingReader
from mvp_lightning.files.tagged import spans_of, word_spans

A, B, C = "Ada left early", "Nobody came at all", "It rained all day"
TAGGED = ("tagging", [(A, ["B-PER", "O", "O"]), (B, ["O"] * 4)])
CLASSES = ("classification", [(A, "x"), (B, "y")])
SEVERAL = ("multi_label", [(A, ["x", "y"]), (B, ["y"])])
SPAN = {"start": 0, "end": 3}
TOKENS = [{"text": "Ada", "id": 0, **SPAN}]


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def csv(**columns):
    return pd.DataFrame(columns).to_csv(index=False)


def studio(*results):
    def annotation(result):
        found = [{"from_name": "mood", "type": list(value)[-1], "value": value} for value in result or ()]
        return {"result": found, "was_cancelled": result is None}

    tasks = [
        {"id": 1, "data": {"body": text, "source": text[0]}, "annotations": [annotation(result)], "predictions": []}
        for text, result in zip((A, B, C), [*results, None], strict=True)
    ]
    return json.dumps([*tasks, {"id": 4, "data": {"body": "Nobody has seen this"}, "annotations": []}])


def studio_csv(*cells):
    return csv(annotation_id=[1, 2], annotator=[1, 1], id=[1, 2], lead_time=[2.5, 3.5], mood=cells, text=[A, B])


def prodigy(*rows):
    answers = zip((A, B, C, C), [*rows, rows[0], rows[0]], ("accept", "accept", "reject", "ignore"), strict=True)
    return lines(*({"text": text, "_input_hash": 7, **row, "answer": answer} for text, row, answer in answers))


def doccano(*rows):
    return lines(*({"id": 1, "text": text, **row, "Comments": []} for text, row in zip((A, B, C), rows, strict=False)))


def read(path, kind=None, known=None, **columns):
    table = open_table(path)
    found = task_columns(table, kind := kind or kind_of(table, columns.get("label")), **columns)
    return kind, [(*texts, target) for _, texts, target in TargetRows(table, found.inputs, found.targets[0], known)]


WORDS = [(1, word, "B-PER" if word == "Ada" else "O") for word in A.split()] + [(2, word, "O") for word in B.split()]
FILES = {
    "studio_classes.json": (studio([{"choices": ["x"]}, {"text": ["why"]}], [{"choices": ["y"]}]), CLASSES),
    "studio_several.json": (studio([{"choices": ["x", "y"]}], [{"choices": ["y"]}]), SEVERAL),
    "studio_spans.json": (studio([SPAN | {"labels": ["PER"]}], []), TAGGED),
    "studio_classes.csv": (studio_csv("x", "y"), CLASSES),
    "studio_several.csv": (studio_csv('{"choices": ["x", "y"]}', "y"), SEVERAL),
    "studio_stars.csv": (
        studio_csv('[{"rating": 5}]', '[{"rating": 0}]').replace("mood", "rating"),
        ("classification", [(A, "5"), (B, "0")]),
    ),
    "studio_renamed.csv": (csv(Text=[A, B], Mood=['{"choices": ["x", "y"]}', "y"]), SEVERAL),
    "studio_spans.csv": (studio_csv(json.dumps([SPAN | {"labels": ["PER"]}]), ""), TAGGED),
    "prodigy_classes.jsonl": (prodigy({"label": "x"}, {"label": "y"}), CLASSES),
    "prodigy_choice.jsonl": (prodigy(*({"options": [{"id": "x"}], "accept": [one]} for one in "xy")), CLASSES),
    "prodigy_several.jsonl": (prodigy({"accept": ["x", "y"]}, {"accept": ["y"]}), SEVERAL),
    "prodigy_spans.jsonl": (
        prodigy({"tokens": TOKENS, "spans": [SPAN | {"label": "PER"}]}, {"tokens": TOKENS}),
        TAGGED,
    ),
    "prodigy_binary.jsonl": (
        prodigy({"label": "x"}, {"label": "x"}),
        ("classification", [(A, "accept"), (B, "accept"), (C, "reject")]),
    ),
    "doccano_classes.jsonl": (doccano({"label": ["x"]}, {"label": ["y"]}, {"label": []}), CLASSES),
    "doccano_several.csv": (csv(id=[1, 2], text=[A, B], label=["x#y", "y"], Comments=["", ""]), SEVERAL),
    "doccano_spans.jsonl": (
        doccano(
            {"entities": [{"label": "PER", "start_offset": 0, "end_offset": 3}], "relations": []}, {"entities": []}
        ),
        TAGGED,
    ),
    "fasttext.txt": (f"__label__x {A}\n__label__y , {B}\n", CLASSES),
    "fasttext.csv": (f"{A} __label__x __label__y\n{B} __label__y\n", SEVERAL),
    "numbered.csv": ("n,w,t\n" + "".join(f"{n},{word},{tag}\n" for n, word, tag in WORDS), TAGGED),
    "spellings.csv": (
        "sent_id,w,t\n" + "".join(f"{n}{'.0' * len(tag[1:2])},{word},{tag}\n" for n, word, tag in WORDS),
        TAGGED,
    ),
    "numbered.tsv": ("".join(f"{n}\t{word}\t{tag}\n" for n, word, tag in WORDS), TAGGED),
    "first_word.csv": (
        "Sentence #,Word,POS,Tag\n"
        + "".join(f"{f'Sentence: {n}' * word[0].isupper()},{word},N{n},{tag}\n" for n, word, tag in WORDS),
        TAGGED,
    ),
    "gaps.csv": (
        "word,tag\n" + "".join("\n" * (word == "Nobody") + f"{word},{tag}\n" for _, word, tag in WORDS),
        TAGGED,
    ),
    "counted.conll": ("1 Ada B-PER\n2 left O\n3 early O\n\n1 Nobody O\n2 came O\n3 at O\n4 all O\n", TAGGED),
    "arrays.csv": (csv(text=[A, B], label=["['x' 'y']", "['y']"]), SEVERAL),
    "marks.jsonl": (lines({"text": A, "cats": {"x": 1, "y": 1}}, {"text": B, "cats": {"x": 0, "y": 1}}), SEVERAL),
}


@pytest.mark.parametrize("name", FILES)
def test_each_shape_gives_the_same_rows(name, tmp_path):
    (tmp_path / name).write_text(FILES[name][0])
    assert read(tmp_path / name) == FILES[name][1]


@pytest.mark.parametrize(
    ("name", "notice"),
    [
        ("studio_spans.json", "1 row (row 3) marked as cancelled"),
        ("prodigy_classes.jsonl", "(line 3) marked as rejected"),
    ],
)
def test_rows_that_do_not_count_are_named_and_can_still_be_predicted(name, notice, tmp_path, caplog):
    (tmp_path / name).write_text(FILES[name][0])
    read(tmp_path / name)
    assert notice in caplog.text and len(open_table(tmp_path / name)) == 4


@pytest.mark.parametrize("answer", ["Reject ", "maybe", None])
def test_an_odd_answer_does_not_let_rejected_labels_in(answer, caplog):
    frame = pd.DataFrame({"text": [A, B, C, C], "label": [*"xyxy"], "answer": ["ACCEPT", "accept", "reject", answer]})
    assert read(frame) == CLASSES and "4) marked as" in caplog.text


def test_a_table_of_ones_own_may_have_prodigys_words_as_classes():
    frame = pd.DataFrame({"text": [A, B, C], "answer": ["accept", "reject", "ignore"]})
    assert [row[1] for row in read(frame)[1]] == ["accept", "reject", "ignore"]


def test_labels_under_a_tab_keep_their_prefix(tmp_path):
    (path := tmp_path / "a.tsv").write_text(f"__label__x\t{A}\n__label__y\t{B}\n__label__x\t{C}\n")
    assert read(path, text="column 2", label="column 1")[1][0] == (A, "__label__x")


def test_a_word_beside_its_sentence_is_a_row():
    frame = pd.DataFrame({"sentence": ["It left at 5"] * 2 + ["It came at 6"] * 2, "word": [*"abcd"], "label": "x"})
    assert len(open_table(frame)) == 4


def test_words_with_no_sentences_are_refused(tmp_path):
    (path := tmp_path / "a.csv").write_text(FILES["gaps.csv"][0].replace("\n\n", "\n"))
    with pytest.raises(MVPError, match="where sentences end"):
        open_table(path)


@pytest.mark.parametrize(
    "cells",
    [
        ([1, 1, 0], [0, 1, 0]),
        ("[1. 1. 0.]", "[0. 1. 0.]"),
        ("1,1,0", "0,1,0"),
        (["1", "1", "0"], [0, 1, 0]),
        ([True, True, False], [0, 1, 0]),
    ],
)
def test_vectors_are_labels_by_position(cells):
    frame = pd.DataFrame({"text": [A, B], "y": cells})
    assert read(frame) == ("multi_label", [(A, ["0", "1"]), (B, ["1"])])
    assert read(frame, known=["x", "y", "z"]) == SEVERAL
    with pytest.raises(MVPError, match=r"vectors of 3.*2 labels"):
        read(frame, known=["0", "1"])


@pytest.mark.parametrize("faulty", [[None, 1, 0], [1, 0], [0, 2, 1]])
def test_one_faulty_vector_is_named_and_the_others_stay_vectors(faulty, caplog):
    frame = pd.DataFrame({"text": [A, B, C], "label": [[1, 1, 0], [0, 1, 0], faulty]})
    assert read(frame) == read(frame[:2])
    assert "row 3: " in caplog.text and "is not a vector of 0 and 1 with 3 places" in caplog.text


def test_probabilities_are_no_labels():
    with pytest.raises(MVPError, match=r"row 1: .* is not a list of labels"):
        read(pd.DataFrame({"text": [A, B], "label": [[0.2, 0.8], [0.6, 0.4]]}))


@pytest.mark.parametrize("word", ["Zoe\u0308lle", "दिल्ली", "مُحَمَّد"])
def test_a_word_keeps_its_accents_and_vowel_signs(word):
    assert TaggingReader.read_target((f"{word} left",), [[0, len(word), "A"]], str)[1] == ["B-A", "O"]


@pytest.mark.parametrize(("total", "rows"), [(7.5, 3), (4.5, 4)])
def test_a_total_under_the_labels_is_no_row(total, rows, caplog):
    frame = pd.DataFrame({"text": [A, B, C, "Total"], "label": [1.5, 2.5, 3.5, total]})
    assert len(read(frame)[1]) == rows
    assert ("skipped 1 row (row 4) as the total" in caplog.text) == (rows == 3)


def test_lists_of_label_numbers_are_no_vectors():
    assert read(pd.DataFrame({"text": [A, B], "label": [[0, 1], [1]]}), known=["x", "y"]) == SEVERAL


@given(st.text("ab-. ", min_size=1, max_size=12), st.sets(st.integers(0, 12), min_size=2, max_size=5))
def test_no_entity_is_lost_where_they_touch(text, edges):
    edges = sorted(edges)
    spans = [[a, b, f"E{a}"] for a, b in pairwise(edges) if text[a:b].strip()]
    (words,), tags = TaggingReader.read_target((text,), spans, str)
    assert [kind for *_, kind in spans_of(tags)] == [kind for *_, kind in spans]
    assert len(word_spans(words)) == len(tags) and words.replace(" ", "") == text.replace(" ", "")


def test_only_a_shared_word_is_split():
    spans = [[0, 3, "A"], [4, 6, "B"], [7, 9, "C"]]
    assert TaggingReader.read_target(("Ada-Bo Cy-Di",), spans, str) == (("Ada - Bo Cy-Di",), ["B-A", "O", "B-B", "B-C"])
    with pytest.raises(MVPError, match="overlaps another"):
        TaggingReader.read_target(("Ada-Bo",), [[0, 6, "A"], [4, 6, "B"]], str)
