"""Text that a tokenizer loses is refused in training and flagged in prediction, and long text is shortened."""

import shutil
import string

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from mvp_lightning import MVPDataModule, MVPError, MVPModule, Predictor
from mvp_lightning.data import template
from mvp_lightning.data.examples import examples_of, layout_of
from mvp_lightning.data.template import Encoder
from mvp_lightning.files.inputs import Inputs
from mvp_lightning.files.tagged import Words
from tests.tiny import FILLER, reviews

THAI = ["อาหารดีมาก", "อาหารแย่มาก"]
PLAIN = list(reviews(40, 0))


def with_latin_tokenizer(model, folder):
    """A copy of the model whose tokenizer, like T5's, knows only plain Latin letters and digits."""
    shutil.copytree(model, folder)
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "▁", *string.ascii_letters, *string.digits, *".,!"]
    backend = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=3))
    backend.pre_tokenizer = pre_tokenizers.Metaspace()
    backend.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), trim_offsets=False)
    special = {
        f"{role}_token": piece for role, piece in zip(("bos", "pad", "eos", "unk", "mask"), pieces, strict=False)
    }
    PreTrainedTokenizerFast(tokenizer_object=backend, **special).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def latin(backbone_dir, tmp_path_factory):
    return with_latin_tokenizer(backbone_dir, tmp_path_factory.mktemp("latin") / "encoder")


@pytest.fixture(scope="module")
def latin_t5(generator_dir, tmp_path_factory):
    return with_latin_tokenizer(generator_dir("t5"), tmp_path_factory.mktemp("latin") / "t5")


def prepared(backbone, rows, **options):
    module = MVPModule(backbone, "steered")
    module.prepare(MVPDataModule(pd.DataFrame(rows, columns=["text", "label"]), text="text", label="label", **options))
    return module


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([(f"{THAI[y]} {at}", y) for at, (_, y) in enumerate(PLAIN)], "cannot read 100% of the texts"),
        (PLAIN + [(THAI[y] * (at + 1), y) for at, (_, y) in enumerate(PLAIN)], "cannot read"),
        ([(f"Kot śpi na łóżku {at}", at % 2) for at in range(40)], "cannot read 100%.* ś"),
        ([(f"kettle {at // 2} is here {'😍😡'[at % 2]}", at % 2) for at in range(60)], "cannot tell .* apart"),
    ],
)
def test_texts_that_the_backbone_cannot_read_are_refused(latin, backbone_dir, rows, cause):
    with pytest.raises(MVPError, match=f"{cause}.*--model.backbone"):
        prepared(latin, rows)
    prepared(backbone_dir, rows)  # It reads bytes.


def test_targets_that_the_backbone_cannot_write_are_refused(latin_t5):
    with pytest.raises(MVPError, match=r"cannot write 100% of the targets.* \{.*--model.backbone"):
        prepared(latin_t5, [(text, f"{{the price of {text}}}") for text, _ in PLAIN], task="generation")


def test_stray_emoji_and_a_few_foreign_rows_still_train(latin, latin_t5, caplog):
    prepared(latin, [(f"{text} 😍", y) for text, y in PLAIN] + [(THAI[0], 0), (THAI[1], 1)])
    assert "loses much of the text" in caplog.text
    prepared(latin_t5, [(f"{text} 😍", text) for text, _ in PLAIN] + [("great", "great 😍")], task="generation")


def test_a_prediction_says_that_its_text_is_unreadable(latin, mvp, tmp_path):
    prepared(latin, PLAIN).save_pack(pack := tmp_path / "pack")
    texts = {"great film": False, "great 😍": False, THAI[0]: True, "Kot śpi": True, "😍😍": True}
    predictions = Predictor.load(pack).predict(list(texts))
    assert [row.get("unreadable", False) for row in predictions] == list(texts.values())
    pd.DataFrame({"text": list(texts)}).to_csv(tmp_path / "in.csv", index=False)
    mvp("predict", "--pack", pack, "--input", tmp_path / "in.csv", "--output", tmp_path / "out.csv")
    assert list(pd.read_csv(tmp_path / "out.csv")["unreadable"]) == list(texts.values())


@pytest.fixture(scope="module")
def tokenizer(backbone_dir):
    return AutoTokenizer.from_pretrained(backbone_dir)


def encoder_and_row(tokenizer, kind, text):
    row = (text,) if kind in ("classification", "tagging") else ("the film", text)
    return Encoder(tokenizer, Inputs.of(*["text", "text_pair"][: len(row)], kind=kind), None, 12), row


@pytest.mark.parametrize("kind", ["classification", "tagging", "qa", "multiple_choice"])
def test_only_the_start_of_a_long_text_is_tokenised(tokenizer, kind, monkeypatch):
    encoder, row = encoder_and_row(tokenizer, kind, "the film was great " * 50_000)
    tokenised, characters = encoder.tokenised, []

    def counting(texts, **options):
        characters.append(sum(map(len, texts)))
        return tokenised(texts, **options)

    monkeypatch.setattr(encoder, "tokenised", counting)
    [example] = examples_of(encoder, [row])
    layout_of(encoder).characters_read(encoder, example, row)
    assert example.cut and max(characters) < 30_000


@pytest.mark.parametrize("repeats", [1, 5_000])
def test_a_text_that_came_as_words_keeps_those_words(tokenizer, repeats):
    words = ["don't", "New York", ":-)", "film,"] * repeats
    encoder, row = encoder_and_row(tokenizer, "tagging", Words.of(words))
    [example] = examples_of(encoder, [row])
    found = [row[0][start:end] for _, start, end in example.places]
    assert len(found) >= 4 and found == words[: len(found)]


def test_a_long_text_of_few_tokens_is_shortened_too(tokenizer, monkeypatch):
    encoder, (text,) = encoder_and_row(tokenizer, "classification", "x" * 5_000_000)
    monkeypatch.setattr(encoder, "ids", lambda texts: [[3]])  # WordPiece has one unknown token for such a word.
    assert len(encoder.shortened(text)) < 100_000


@pytest.mark.parametrize("kind", ["classification", "tagging", "qa"])
@given(words=st.lists(st.sampled_from([*FILLER, "łóżku", "  ", "x" * 8]), min_size=1), repeats=st.integers(1, 300))
def test_shortening_a_text_does_not_change_its_example(tokenizer, kind, words, repeats):
    encoder, row = encoder_and_row(tokenizer, kind, "It " + " ".join(words * repeats))
    [whole] = layout_of(encoder).examples(encoder, [row])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(template, "_SHORT_TEXT", 50)
        assert examples_of(encoder, [row])[0].to_json() == whole.to_json()
