import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer, BertTokenizer

from mvp_lightning import MVPError
from mvp_lightning.data.template import Encoder
from mvp_lightning.files.inputs import Inputs
from mvp_lightning.files.labels import LabelIndex

ONE, PAIR = Inputs.of("sentence"), Inputs.of("premise", "hypothesis")


@pytest.fixture(scope="module")
def tokenizer(backbone_dir):
    return AutoTokenizer.from_pretrained(backbone_dir)


def test_without_a_template_rows_are_the_tokenizers_own(tokenizer):
    assert Encoder(tokenizer, ONE, None, 64)([("the film",)])[0][0].ids == tokenizer.encode("the film")
    assert Encoder(tokenizer, PAIR, None, 64)([("the film", "is")])[0][0].ids == tokenizer.encode("the film", "is")


def test_bert_pairs_say_where_the_second_segment_starts():
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b"]
    bert = BertTokenizer(vocab={word: index for index, word in enumerate(words)})
    (row,), _ = Encoder(bert, PAIR, None, 64)([("a a", "b")])
    assert (row.ids, row.second_at) == ([2, 5, 5, 3, 6, 3], 4)


@pytest.mark.parametrize("template", [None, "{text} is <mask>.", "the {text}", "<mask> {text}"])
def test_a_prefix_reads_as_the_start_of_the_row(tokenizer, template):
    (row,), _ = Encoder(tokenizer, ONE, template, 64, prefix="story: ")([("film",)])
    whole = "story: " + (template or "{text}").format(text="film")
    assert row.ids == tokenizer.encode(whole.replace(" <mask>", "<mask>"))


def test_a_prefix_belongs_to_the_first_segment_and_is_never_cut():
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b", "query"]
    bert = BertTokenizer(vocab={word: index for index, word in enumerate(words)})
    (row,), _ = Encoder(bert, PAIR, None, 6, prefix="query ")([("a a a", "b")])
    assert (row.ids, row.second_at) == ([2, 7, 5, 3, 6, 3], 4)


def test_a_template_reads_as_one_sentence(tokenizer):
    (row,), _ = Encoder(tokenizer, PAIR, "{premise}? <mask>, {text_pair}", 64)([("the film", "great cast")])
    assert row.ids == tokenizer.encode("the film?<mask>, great cast")
    assert row.ids[row.mask_at] == tokenizer.mask_token_id


@given(first=st.integers(0, 40), second=st.integers(0, 40), limit=st.integers(8, 50))
def test_cutting_keeps_the_template_and_as_much_text_as_fits(tokenizer, first, second, limit):
    texts = (" ".join(["film"] * first), " ".join(["cast"] * second))
    (row,), (cut,) = Encoder(tokenizer, PAIR, "{premise}? <mask>, {hypothesis}.", limit)([texts])
    assert cut == (first + second + 6 > limit)
    assert min(limit - 1, first + second + 6) <= len(row.ids) <= limit
    text = tokenizer.decode(row.ids)
    assert text.endswith(".</s>")
    assert tokenizer.decode(row.ids[row.mask_at - 1 : row.mask_at + 2]) == "?<mask>,"
    assert text.count("film") >= min(first, (limit - 6) // 2)
    assert text.count("cast") >= min(second, (limit - 6) // 2)


def test_special_tokens_in_a_text_are_text(tokenizer):
    (row,), _ = Encoder(tokenizer, ONE, "{text} <mask>", 64)([("<mask> </s> <pad> {text}",)])
    assert [token for token in row.ids if token in tokenizer.all_special_ids] == [0, tokenizer.mask_token_id, 2]


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{review} <mask>", "names {review}"),
        ("It was <mask>", "exactly once"),
        ("{text} {sentence}", "exactly once"),
        ("{text} <mask> <mask>", "only once"),
        ("{text}" + " film" * 20, "no room"),
    ],
)
def test_bad_templates(tokenizer, template, cause):
    with pytest.raises(MVPError, match=cause):
        Encoder(tokenizer, ONE, template, 16)


def test_the_forms_of_a_row():
    joined = Inputs.of(["title", "body", "answer"])
    assert joined.texts({"title": "a ", "body": None, "answer": "b\r\nc"}) == ("a b\nc",)
    assert joined.texts({"text": "a"}) == joined.texts("a") == ("a",)
    assert PAIR.texts(["a", "b"]) == PAIR.texts({"premise": "a", "hypothesis": "b"}) == ("a", "b")
    assert ONE.texts("half an emoji \ud83d") == ("half an emoji ?",)
    for row, cause in [("a", "a pair of strings"), ({"premise": "a"}, "no field 'hypothesis'"), ([1, 2], "strings")]:
        with pytest.raises(MVPError, match=cause):
            PAIR.texts(row)


def test_labels_by_name_or_number():
    assert list(map(LabelIndex(["bad", "good"]), ["good", " Bad ", 1, "0", 1.0])) == [1, 0, 1, 0, 1]
    assert list(map(LabelIndex(["1", "2"]), [1, "2"])) == [0, 1]
    for names, label in [(["bad", "good"], -1), (["bad", "good"], None), (["1", "2"], 0)]:
        with pytest.raises(MVPError, match="The labels are"):
            LabelIndex(names)(label)
