"""Users' files for the task kinds that are not classification."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mvp_lightning import MVPError
from mvp_lightning.files import open_table
from mvp_lightning.files.columns import kind_of, task_columns, task_inputs, trained_targets
from mvp_lightning.files.inputs import Inputs
from mvp_lightning.files.labelled import TargetRows

CONTEXT = "Ada met Bo. Then Ada left."
ANSWER = [{"text": "Ada", "answer_start": 17}]
SQUAD = {"data": [{"paragraphs": [{"context": CONTEXT, "qas": [{"question": "Who left?", "answers": ANSWER}]}]}]}
TAGGED = (("Ada Bo left",), ["B-PER", "I-PER", "O"])


def read(path, kind=None, **columns):
    kind = kind or kind_of(open_table(path), columns.get("label"))
    found = task_columns(table := open_table(path), kind, **columns)
    return kind, [row[1:] for row in TargetRows(table, found.inputs, found.targets[0])]


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


FILES = {
    "spaces.txt": ("-DOCSTART- -X- O\n\nAda NNP B-PER\nBo NNP E-PER\nleft VBD O\n\n\nNo DT O", "tagging", TAGGED),
    "tabs.conll": ("Ada\tB-PER\r\nBo\tI-PER\r\nleft\tO\r\n\t\r\n#1\tO\r\n", "tagging", TAGGED),
    "words.jsonl": (lines({"tokens": ["Ada", "Bo", "left"], "ner_tags": TAGGED[1]}), "tagging", TAGGED),
    "spans.jsonl": (lines({"text": "Ada Bo left", "entities": [[0, 6, "PER"]]}), "tagging", TAGGED),
    "doccano.jsonl": (lines({"text": "Ada Bo left", "label": [[0, 6, "PER"]], "Comments": []}), "tagging", TAGGED),
    "japanese.jsonl": (
        lines({"text": "東京へ", "entities": [[0, 2, "LOC"]]}),
        "tagging",
        (("東京へ",), ["B-LOC", "I-LOC", "O"]),
    ),
    "classes.csv": (
        "text,option_1,option_2,label\n" + "It is a fine film,1,2,pos\nIt is a dull film,1,2,neg\n" * 3,
        "classification",
        (("It is a fine film",), "pos"),
    ),
    "pandas.csv": ("tokens,tags\n" + "\"['Ada', 'Bo', 'left']\",\"['B-PER', 'I-PER', 'O']\"\n" * 3, "tagging", TAGGED),
    "squad.json": (json.dumps(SQUAD), "qa", (("Who left?", CONTEXT), ANSWER)),
    "answers.csv": (
        f"question,context,answer\nWho was met?,{CONTEXT},Bo\n",
        "qa",
        (("Who was met?", CONTEXT), [{"text": "Bo", "answer_start": 8}]),
    ),
    "letters.csv": (
        "question,option_b,option_a,option_c,answer\nWhich is red?,a rose,grass,,b\n",
        "multiple_choice",
        (("Which is red?", "grass", "a rose"), 1),
    ),
    "lists.jsonl": (
        lines({"text": "It is late and cold", "labels": ["Late", "cold"]}, {"text": "It is fine", "labels": []}),
        "multi_label",
        (("It is late and cold",), ["Late", "cold"]),
    ),
    "scores.csv": (
        "text;score;remark\n" + "".join(f"This is the row numbered {at};{at},5;seen\n" for at in range(30)),
        "regression",
        (("This is the row numbered 0",), 0.5),
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_the_kind_and_the_columns_are_found(name, tmp_path):
    content, kind, first = FILES[name]
    (tmp_path / name).write_bytes(content.encode("utf-16" if name.endswith(".conll") else "utf-8-sig"))
    found, rows = read(tmp_path / name)
    assert (found, rows[0]) == (kind, first)


def test_a_column_for_each_label(tmp_path):
    (path := tmp_path / "marks.csv").write_text("text,late,cold\nIt is late,1,0\nIt is both of them,yes,x\n")
    assert [row[1] for row in read(path, "multi_label", label=["late", "cold"])[1]] == [["late"], ["late", "cold"]]


def test_labels_in_lists_take_their_commonest_spelling(tmp_path, caplog):
    cells = [["late", "Cold"], ["Late"], ["Late ", "Late"]]
    (path := tmp_path / "a.jsonl").write_text(lines(*({"text": "It is so", "labels": cell} for cell in cells)))
    rows = TargetRows(open_table(path), Inputs.of("text", None, "multi_label"), ["labels"])
    assert (rows.counts, [row[2] for row in rows]) == ({"Cold": 1, "Late": 3}, [["Late", "Cold"], ["Late"], ["Late"]])
    assert "'late', 'Late', 'Late ' as 'Late'" in caplog.text


def test_a_label_column_of_several_may_change_its_case_but_not_be_missing(tmp_path):
    (path := tmp_path / "marks.csv").write_text("text,Late,cold\nIt is late,1,0\n")
    table, inputs = open_table(path), Inputs.of("text", None, "multi_label")
    assert trained_targets(table, "multi_label", "late", ["late", "cold"], inputs, None) == ["Late", "cold"]
    with pytest.raises(MVPError, match="no column 'wet'"):
        trained_targets(table, "multi_label", "late", ["late", "wet"], inputs, None)


def test_a_named_kind_finds_its_label_and_counts_rows_without_one(tmp_path, caplog):
    rows = "It is late and cold,a;b,1\nIt is only late,a,2\n" * 3
    (path := tmp_path / "a.csv").write_text(f"review,genre,stars\n{rows}Nobody has read this,,2\n")
    assert [row[1] for row in read(path, "multi_label", label="genre")[1]] == [["a", "b"], ["a"]] * 3
    assert "skipped 1 row (line 8) with no label" in caplog.text
    path.write_text("review,stars\n" + "It is late and cold,1\nIt is only late,2\n" * 3)
    assert read(path, "regression")[1][0][1] == 1.0


def test_a_file_may_have_more_choices_than_were_trained_on(tmp_path):
    (path := tmp_path / "a.csv").write_text("question,option_a,option_b,option_c\nWhich is red?,grass,snow,a rose\n")
    trained = Inputs.of("question", ["option_a", "option_b"], "multiple_choice")
    assert task_inputs(open_table(path), trained, None, None, [], "").fields[1] == ["option_a", "option_b", "option_c"]


@given(st.lists(st.lists(st.text("a#\"',é-", min_size=1, max_size=4), min_size=1, max_size=4), min_size=1, max_size=4))
def test_any_words_come_back_from_conll(tmp_path_factory, sentences):
    path = tmp_path_factory.mktemp("conll") / "rows.conll"
    path.write_text("\n".join("".join(f"{word}\tO\n" for word in words) for words in sentences), "utf-8")
    assert [cells["tokens"] for _, cells in open_table(path)] == sentences


@pytest.mark.parametrize(
    ("name", "content", "kind", "cause"),
    [
        ("a.conll", "Ada B-PER\nleft\n", None, "line 1: A word has no tag"),
        ("a.jsonl", lines({"tokens": ["a", "b"], "tags": ["O"]}), None, "line 1: There are 2 words but 1 tags"),
        ("a.jsonl", lines({"tokens": ["a", "b"], "tags": [0, 1]}), None, "--data.labels"),
        ("a.csv", f"question,context,answer\nWho is it?,{CONTEXT},Cy\n", "qa", "line 2: The answer 'Cy' is not in"),
        ("a.csv", "question,choice1,choice2,label\nWhich one?,tea,milk,7\n", None, "names none of 2 choices"),
        (
            "a.csv",
            "question,choice1,choice2,label\nWhat is half of 2?,1,4,1\n",
            None,
            "one choice's text and another's",
        ),
        ("a.csv", FILES["scores.csv"][0].replace(";1,5", ";high"), None, "line 3: The value 'high' is not a number"),
        ("a.csv", 'text,score\nThe first row,"1,500"\n', "regression", "thousands or decimals"),
    ],
)
def test_a_bad_row_is_named(tmp_path, name, content, kind, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(MVPError, match=cause):
        read(tmp_path / name, kind)
