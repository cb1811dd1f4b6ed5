"""Users' files for the task kinds that are not classification."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mvp_lightning import MVPError
from mvp_lightning.data.files import open_table
from mvp_lightning.data.files.annotated import target_rows
from mvp_lightning.data.files.kinds import kind_of, task_columns

CONTEXT = "Ada met Bo. Then Ada left."
ANSWER = [{"text": "Ada", "answer_start": 17}]
SQUAD = {"data": [{"paragraphs": [{"context": CONTEXT, "qas": [{"question": "Who left?", "answers": ANSWER}]}]}]}
TAGGED = (("Ada Bo left",), ["B-PER", "I-PER", "O"])


def read(path, kind=None, **columns):
    kind = kind or kind_of(open_table(path), columns.get("label"))
    found = task_columns(table := open_table(path), kind, **columns)
    return kind, [row[1:] for row in target_rows(table, found.inputs, found.targets[0])]


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


FILES = {
    "spaces.txt": ("-DOCSTART- -X- O\n\nAda NNP B-PER\nBo NNP E-PER\nleft VBD O\n\n\nNo DT O", "tagging", TAGGED),
    "tabs.conll": ("Ada\tB-PER\r\nBo\tI-PER\r\nleft\tO\r\n\t\r\n#1\tO\r\n", "tagging", TAGGED),
    "words.jsonl": (lines({"tokens": ["Ada", "Bo", "left"], "ner_tags": TAGGED[1]}), "tagging", TAGGED),
    "spans.jsonl": (lines({"text": "Ada Bo left", "entities": [[0, 6, "PER"]]}), "tagging", TAGGED),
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


@given(st.lists(st.lists(st.text("a#\"',é-", min_size=1, max_size=4), min_size=1, max_size=4), min_size=1, max_size=4))
def test_any_words_come_back_from_conll(tmp_path_factory, sentences):
    path = tmp_path_factory.mktemp("conll") / "rows.conll"
    path.write_text("\n".join("".join(f"{word}\tO\n" for word in words) for words in sentences), "utf-8")
    assert [cells["tokens"] for _, cells in open_table(path)] == sentences


@pytest.mark.parametrize(
    ("name", "content", "kind", "cause"),
    [
        ("a.conll", "Ada B-PER\nleft\n", None, "line 2 has 1 columns"),
        ("a.jsonl", lines({"tokens": ["a", "b"], "tags": ["O"]}), None, "line 1: There are 2 words but 1 tags"),
        ("a.jsonl", lines({"tokens": ["a", "b"], "tags": [0, 1]}), None, "--data.labels"),
        ("a.csv", f"question,context,answer\nWho is it?,{CONTEXT},Cy\n", "qa", "line 2: The answer 'Cy' is not in"),
        ("a.csv", "question,choice1,choice2,label\nWhich one?,tea,milk,7\n", None, "names none of 2 choices"),
        ("a.csv", FILES["scores.csv"][0].replace(";1,5", ";n/a"), None, "line 3: The value 'n/a' is not a number"),
        ("a.csv", 'text,score\nThe first row,"1,500"\n', "regression", "thousands or decimals"),
    ],
)
def test_a_bad_row_is_named(tmp_path, name, content, kind, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(MVPError, match=cause):
        read(tmp_path / name, kind)
