"""Files that are easy to read wrongly, each with its right reading."""

import json
import logging

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mvp_lightning import MVPError
from mvp_lightning.files import open_table, write_rows
from mvp_lightning.files.columns import kind_of, task_columns
from mvp_lightning.files.labelled import TargetRows
from mvp_lightning.files.tagged import spans_of, word_spans

TOWNS = ["Lisbon", "Oslo", "Dublin", "Vienna", "Prague", "Madrid", "Athens", "Berlin", "Warsaw", "Geneva"]
TEXTS = [f"We went to {town} by train" for town in TOWNS]
MOODS = ["good", "bad"] * 5


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Writes a text as it is, or rows as JSON Lines or in the format that the name gives."""

    def save(content, name="a.jsonl"):
        path = tmp_path_factory.mktemp("file") / name
        if isinstance(content, str):
            path.write_text(content, encoding="utf-8")
        elif name.endswith(".json"):
            path.write_text(json.dumps(content))
        else:
            write_rows(path, list(content[0]), content)
        return path

    return save


def read(path, kind=None, known=None):
    table = open_table(path, flags="--data.")
    columns = task_columns(table, kind or kind_of(table))
    return TargetRows(table, columns.inputs, columns.labels, known)


def targets(rows):
    return [target for *_, target in rows]


def entities(rows):
    """The words of each row's entities."""
    words = [([text[a:b] for a, b in word_spans(text)], tags) for _, (text,), tags in rows]
    return [[" ".join(own[first:after]) for first, after, _ in spans_of(tags)] for own, tags in words]


def labelled(labels, **more):
    return [{"text": f"{TEXTS[at % 10]} on day {at}", "label": label, **more} for at, label in enumerate(labels)]


def span(text, word, encoding="utf-32-le", size=4):
    start = len(text[: text.index(word)].encode(encoding)) // size
    return [start, start + len(word), "LOC"]


def studio_task(data, *results):
    return {"id": 1, "data": data, "annotations": [{"result": list(results)}]}


def studio_span(start, end, text, label="LOC"):
    value = {"start": start, "end": end, "text": text, "labels": [label]}
    return {"from_name": "marks", "type": "labels", "value": value}


@given(st.lists(st.integers(0, 7), min_size=3, max_size=3), st.sampled_from([("utf-16-le", 2), ("utf-32-le", 4)]))
def test_spans_after_emoji_stay_on_their_words_in_either_unit(saved, emoji, unit):
    texts = [f"{'🎉' * count} off to {town} by train" for count, town in zip(emoji, TOWNS, strict=False)]
    spans = [span(text, town, *unit) for text, town in zip(texts, TOWNS, strict=False)]
    marks = {"Comments": []} if unit[1] == 2 else {}  # Where both units fit words, doccano's column decides.
    doccano = [{"text": text, "label": [own], **marks} for text, own in zip(texts, spans, strict=True)]
    studio = [
        studio_task({"text": text}, studio_span(*own[:2], town))
        for text, own, town in zip(texts, spans, TOWNS, strict=False)
    ]
    assert entities(read(saved(doccano))) == entities(read(saved(studio, "a.json"))) == [[town] for town in TOWNS[:3]]


def test_the_text_that_a_span_quotes_decides_where_it_is(saved, caplog):
    results = [studio_span(0, 2, "Lisbon"), studio_span(11, 15, "Oslo"), studio_span(11, 17, "Paris")]
    tasks = [studio_task({"text": text}, result) for text, result in zip(TEXTS, results, strict=False)]
    assert entities(read(saved(tasks, "a.json"))) == [["Lisbon"], ["Oslo"], []]
    assert "that it quotes, in 1 row (row 1)" in caplog.text and "not in the text, in 1 row (row 3)" in caplog.text


def test_faulty_spans_are_mended_with_a_notice_of_their_line(saved, caplog):
    rows = [
        {"text": "At the University of Madrid", "label": [[21, 27, "LOC"], [7, 27, "ORG"]]},
        {"text": "In Oslo  today", "label": [[3, 7, "LOC"], [7, 9, "LOC"], [90, 95, "LOC"]]},
    ]
    assert entities(read(saved(rows))) == [["University of Madrid"], ["Oslo"]]
    assert "overlap, in 1 row (line 1)" in caplog.text and "no word, in 1 row (line 2)" in caplog.text


def test_a_few_faulty_rows_are_skipped_and_many_refuse_the_file(saved, caplog):
    good, faulty = {"tokens": ["To", "Oslo"], "tags": ["O", "B-LOC"]}, {"tokens": ["To", "Oslo"], "tags": ["O"]}
    assert len(read(saved([good] * 5 + [faulty]))) == 5
    assert "skipped 1 row (line 6)" in caplog.text
    with pytest.raises(MVPError, match="line 6: There are 2 words but 1 tags"):
        read(saved([good] * 5 + [faulty] * 2))


@pytest.mark.parametrize("name", ["a.conll", "a.txt"])
@pytest.mark.parametrize("blank", [" \tO", "\tO", "O", "\xa0\tO"])
def test_a_blank_word_is_left_out(saved, caplog, name, blank):
    rows = read(saved(f"To\tO\nOslo\tB-LOC\n{blank}\nnow\tO\n\nTo\tO\nRome\tB-LOC\n", name))
    assert [texts for _, texts, _ in rows] == [("To Oslo now",), ("To Rome",)] and "(line 3)" in caplog.text


def test_a_conll_word_may_hold_a_space(saved):
    assert len(read(saved("To\tO\nOslo\tB-LOC\n\n" * 9 + "To\tO\nNew York\tB-LOC\n", "a.txt"))) == 10


SENTENCES = "".join(f"To\tO\n{town}\tB-LOC\n\n" for town in TOWNS)


@pytest.mark.parametrize("name", ["a.conll", "a.tsv", "a.txt"])
@pytest.mark.parametrize("separator", ["\t", " "])
@pytest.mark.parametrize("first", ["Token\tTag", "words\tner_tags", "# id 5239d808\tdomain=en"])
def test_a_header_or_a_comment_above_the_words_is_no_word(saved, name, separator, first):
    rows = read(saved(f"{first}\n{SENTENCES}".replace("\t", separator), name))
    assert list(rows.counts) == ["O", "B-LOC"] and entities(rows) == [[town] for town in TOWNS]


@pytest.mark.parametrize("line", ["Rome", "New\tYork\tB-LOC"])
def test_a_conll_line_of_another_width_costs_only_its_sentence(saved, caplog, line):
    assert entities(read(saved(f"To\tO\n{line}\n\n{SENTENCES}", "a.conll"))) == [[town] for town in TOWNS]
    assert "no tag was read in 1 row (line 2)" in caplog.text and "skipped 1 row (line 1)" in caplog.text


@pytest.mark.parametrize("number", [float, str])
@pytest.mark.parametrize("key", ["label", "type"])
def test_offsets_may_be_floats_or_strings(saved, number, key):
    rows = [{"text": "To Oslo now", "entities": [{"start": number(3), "end": number(7), key: "LOC"}]}]
    assert entities(read(saved(rows))) == [["Oslo"]]


def test_a_chats_roles_may_have_capitals_and_its_own_label_comes_first(saved):
    turns = [("System", "Be brief."), ("User", "How was it?"), ("Assistant", "It was fine.")]
    messages = [{"role": role, "content": content} for role, content in turns]
    path = saved([{"messages": messages, "label": mood} for mood in MOODS])
    assert [row[1:] for row in read(path)] == [(("How was it?",), mood) for mood in MOODS]
    assert set(targets(read(path, "generation"))) == {"It was fine."}


def test_a_missing_mark_in_spacys_cats_is_zero(saved):
    cats = [{"good": None, "bad": None} | {mood: 1.0} for mood in MOODS]
    assert targets(read(saved([{"text": text, "cats": own} for text, own in zip(TEXTS, cats, strict=True)]))) == MOODS


def test_a_stray_cell_far_from_the_table_is_named_as_the_cause(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "text", "stray"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(MVPError, match="stray cell"):
        open_table(tmp_path / "a.xlsx")


def test_bare_tags_mark_entities_of_one_type(saved):
    lines = "The\tO\nblue\tB\nkettle\tI\n\nA\tO\nlamp\tB\n"
    table = "word,tag\n" + lines.replace("\t", ",")
    lists = [{"text": "The blue kettle", "tags": ["O", "B", "I"]}, {"text": "A lamp", "tags": ["O", "B"]}]
    for path in (saved(lines, "a.txt"), saved(table, "a.csv"), saved(lists)):
        assert entities(read(path)) == [["blue kettle"], ["lamp"]]
    assert targets(read(saved(lists), known=["O", "B", "I"]))[0] == ["O", "B", "I"]


def test_an_export_that_is_mostly_without_entities_is_pointed_out(saved, caplog):
    marked, empty = {"text": TEXTS[1], "label": [span(TEXTS[1], "Oslo")]}, {"text": TEXTS[0], "label": []}
    read(saved([marked, marked, empty]))
    assert not caplog.text
    assert len(read(saved([marked, empty, empty]))) == 3 and "most rows have no entity: 2 rows" in caplog.text


@pytest.mark.parametrize("joint", [",", ", ", ";", "|"])
def test_joined_labels_are_several(saved, joint):
    sets = [["price"], ["speed"], ["price", "speed"], ["speed", "price"], ["size"]] * 3
    assert targets(read(saved(labelled(map(joint.join, sets)), "a.csv"))) == sets


@pytest.mark.parametrize(
    "names",
    [["Food, drink", "Loans", "Loans, cards, or debts"], ["news|world", "news|local", "sport|golf"], ["1,5", "5,1"]],
)
def test_a_class_may_have_a_separator_in_its_name(saved, names):
    assert targets(read(saved(labelled(names * 5), "a.csv"))) == names * 5


def test_labels_that_could_be_either_are_asked_about(saved):
    path = saved(labelled(["up,short", "up,long", "down,short", "down,long"] * 3), "a.csv")
    with pytest.raises(MVPError, match=r"--data\.task classification or --data\.task multi_label"):
        read(path)
    assert len(read(path, "classification").counts) == 4


@pytest.mark.parametrize("mark", ["NA", "nan", "?", "#N/A"])
def test_a_mark_for_a_missing_value_is_no_class_unless_it_is_listed(saved, mark):
    path = saved(labelled(MOODS + [mark] * 20), "a.csv")
    assert read(path).counts == {"bad": 5, "good": 5}
    assert read(path, known=["bad", "good", mark]).counts[mark] == 20
    values = [at / 7 for at in range(1, 31)]
    assert targets(read(saved(labelled(values + [mark] * 20), "a.csv"))) == values


def test_minus_one_beside_other_numbers_is_asked_about(saved, mvp):
    path = saved(labelled([0, 1, -1] * 4), "a.csv")
    with pytest.raises(MVPError, match=r"--data.labels '\[-1,0,1\]'.*--data.labels '\[0,1\]'"):
        read(path)
    assert json.loads(mvp("inspect", path, "--labels", "-1", "0", "1"))["labels"] == {"-1": 4, "0": 4, "1": 4}
    assert json.loads(mvp("inspect", path, "--labels", "0", "1"))["rows"] == 8
    assert read(saved(labelled([1, -1] * 4), "a.csv")).counts == {"-1": 4, "1": 4}


def test_doccanos_offsets_show_their_unit_without_its_columns(saved):
    text = "🎉🎉 off to Oslo by train"
    assert entities(read(saved([{"text": text, "label": [span(text, "Oslo", "utf-16-le", 2)]}]))) == [["Oslo"]]


def test_a_title_and_a_body_are_one_text(saved):
    rows = [{"body": text, "title": f"Our trip number {at}", "label": MOODS[at]} for at, text in enumerate(TEXTS)]
    assert next(iter(read(saved(rows, "a.csv"))))[1] == (f"Our trip number 0 {TEXTS[0]}",)


def test_a_target_may_be_the_topic(saved):
    rows = [
        {"tweet": text, "target": ["trains", "towns"][at // 5], "stance": MOODS[at]} for at, text in enumerate(TEXTS)
    ]
    with pytest.raises(MVPError, match="any of 'target', 'stance'"):
        read(saved(rows, "a.csv"))


def test_an_empty_text_column_is_called_empty(saved):
    with pytest.raises(MVPError, match="the column 'text' is empty"):
        read(saved([{"text": "", "label": mood} for mood in MOODS], "a.csv"))


@pytest.mark.parametrize("names", [("source", "target"), ("text", "summary")])
def test_sources_and_targets_are_told_of_generation(saved, names):
    path = saved([dict(zip(names, (text, f"A trip to {TOWNS[at]}"), strict=True)) for at, text in enumerate(TEXTS)])
    with pytest.raises(MVPError, match=r"--data\.task generation"):
        read(path)
    assert targets(read(path, "generation"))[0] == "A trip to Lisbon"


def test_chats_give_classes_or_targets(saved):
    def chat(*turns):
        return {"messages": [{"role": role, "content": content} for role, content in turns]}

    rows = [chat(("system", "Judge it."), ("user", text), ("assistant", MOODS[at])) for at, text in enumerate(TEXTS)]
    assert [row[1:] for row in read(saved(rows))] == [((text,), MOODS[at]) for at, text in enumerate(TEXTS)]
    long = chat(("user", [{"type": "text", "text": "Hi"}]), ("assistant", "Yes?"), ("user", "Bye"), ("assistant", "Go"))
    rows = read(saved([long, chat(("user", "Unanswered"))]), "generation")
    assert list(rows) == [(1, ("user: Hi\nassistant: Yes?\nuser: Bye",), "Go")]


def test_spacys_json(saved):
    examples = [[text, {"entities": [span(text, town)]}] for text, town in zip(TEXTS, TOWNS, strict=True)]
    ents = [dict(zip(("start", "end", "label"), marks["entities"][0], strict=True)) for _, marks in examples]
    docs = [{"text": text, "ents": [ents[at]], "tokens": [{"id": 0}]} for at, text in enumerate(TEXTS)]
    for content in (examples, docs, {"classes": ["LOC"], "annotations": [*examples, None]}):
        assert entities(read(saved(content, "a.json"))) == [[town] for town in TOWNS]
    cats = [{"good": float(mood == "good"), "bad": float(mood == "bad")} for mood in MOODS]
    rows = [{"text": text, "cats": cats[at]} for at, text in enumerate(TEXTS)]
    assert targets(read(saved(rows))) == MOODS
    assert targets(read(saved([[row["text"], {"cats": row["cats"]}] for row in rows], "a.json"))) == MOODS
    assert targets(read(saved(rows), "multi_label")) == [[mood] for mood in MOODS]
    assert targets(read(saved([*rows, {"text": "Both", "cats": {"good": 1, "bad": 1}}])))[-1] == ["good", "bad"]


def test_labelling_tools_feed_generation(saved):
    written = [{"from_name": "answer", "type": "textarea", "value": {"text": [town]}} for town in TOWNS]
    studio = [studio_task({"text": text}, result) for text, result in zip(TEXTS, written, strict=True)]
    doccano = [{"text": text, "label": [town], "Comments": []} for text, town in zip(TEXTS, TOWNS, strict=True)]
    for path in (saved(studio, "a.json"), saved([*doccano, {"text": "Not done", "label": [], "Comments": []}])):
        assert [row[1:] for row in read(path, "generation")] == list(zip(zip(TEXTS), TOWNS, strict=True))


def test_labelling_tools_feed_question_answering(saved):
    data, start = {"question": "Where to?", "text": "🎉 Oslo, then back to Oslo"}, 22
    studio = [studio_task(data, studio_span(start, start + 4, "Oslo", "Answer"))]
    doccano = [data | {"label": [[start, start + 4, "Answer"]], "Comments": []}]
    for path in (saved(studio, "a.json"), saved(doccano)):
        assert list(read(path)) == [(1, tuple(data.values()), [{"text": "Oslo", "answer_start": 21}])]


def test_prodigys_numbered_options_get_their_names(saved):
    options = [{"id": 0, "text": "good"}, {"id": 1, "text": "bad"}]
    rows = [{"text": text, "options": options, "accept": [at % 2], "answer": "accept"} for at, text in enumerate(TEXTS)]
    assert targets(read(saved(rows))) == MOODS


def test_doccanos_comments_stay_out_of_fasttext_lines(saved):
    lines = "".join(f"__label__{MOODS[at]} {text} __comment__not sure\n" for at, text in enumerate(TEXTS))
    assert [text for _, (text,), _ in read(saved(lines, "a.txt"))] == TEXTS


@pytest.mark.parametrize(
    ("name", "content", "format"),
    [
        ("nlu.yml", 'version: "3.1"\nnlu:\n- intent: greet\n  examples: |\n    - hello\n', "Rasa"),
        ("nlu.md", "## intent:greet\n- hello\n", "Rasa"),
        ("a.txt", "% A comment\n@RELATION reviews\n@data\n", "ARFF"),
        ("a.ann", "T1\tLOC 0 4\tOslo\n", "brat"),
        ("a.xml", "<rows/>", "XML"),
    ],
)
def test_a_known_format_is_refused_by_its_name(saved, name, content, format):
    with pytest.raises(MVPError, match=f"{format}.*Save"):
        open_table(saved(content, name))


def test_a_split_column_decides_what_is_trained_on_and_scored(saved, fit, mvp, caplog):
    splits = ["train"] * 12 + ["dev"] * 4 + ["test"] * 6
    rows = [row | {"split": split} for row, split in zip(labelled(MOODS * 3), splits, strict=False)]
    path = saved([*rows, {"text": "No label", "label": "", "split": "train"}], "a.csv")
    with caplog.at_level(logging.INFO):
        run = fit("custom", f"--data.train={path}")
    assert all(f"{split} rows," in caplog.text for split in ("train: 12", "validation: 4", "test: 6"))
    assert set(json.loads((run / "metrics.json").read_text())["metrics"]) == {"validation", "test"}
    notices = [message for message in caplog.messages if "a.csv: " in message]
    assert len(set(notices)) == len(notices) > 2
    assert json.loads(mvp("evaluate", "--pack", run, "--input", path))["rows"] == 6


def test_picking_leaves_out_rows_that_have_a_label(saved, mvp, pack):
    path = saved(labelled(["positive", "negative"] * 10 + ["", "NA"] * 2), "a.csv")
    picked = mvp("predict", "--pack", pack, "--input", path, "--pick", 6).splitlines()
    assert sorted(json.loads(row)["line"] for row in picked) == [22, 23, 24, 25]
    with pytest.raises(MVPError, match="has a label already"):
        mvp("predict", "--pack", pack, "--input", saved(labelled(MOODS), "a.csv"), "--pick", 6)


def test_labels_that_were_numbers_come_back_as_numbers(saved, fit, mvp, tmp_path):
    path = saved(labelled([1, 5] * 10), "a.xlsx")
    mvp("predict", "--pack", fit("custom", f"--data.train={path}"), "--input", path, "--output", tmp_path / "b.xlsx")
    header, *rows = openpyxl.load_workbook(tmp_path / "b.xlsx").active.values
    assert {row[header.index("prediction")] for row in rows} <= {1, 5}


def test_a_sheet_keeps_the_places_of_its_cells(tmp_path):
    book = openpyxl.Workbook()
    book.active["C4"], book.active["C5"] = "text", "a fine day"
    book.save(path := tmp_path / "renamed.csv")
    assert list(open_table(path)) == [(5, {"column 1": None, "column 2": None, "text": "a fine day"})]
