"""Long texts in windows."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from mvp_lightning.data.examples import examples_of, layout_of
from mvp_lightning.data.template import Encoder
from mvp_lightning.files.inputs import Inputs
from mvp_lightning.files.tagged import Words
from tests.tiny import FILLER

WORDS = st.lists(st.sampled_from(FILLER), min_size=1, max_size=80)


@pytest.fixture(scope="module")
def tokenizer(backbone_dir):
    return AutoTokenizer.from_pretrained(backbone_dir)


def tokens_at_places(example, tokenizer):
    ids = [token for sequence in example.sequences for token in sequence.ids]
    return [tokenizer.decode(ids[at]).strip() for at, _, _ in example.places]


@given(words=WORDS, length=st.integers(12, 40), template=st.sampled_from([None, "It {text} No {text_pair} <mask>"]))
def test_a_contexts_windows_cover_it_and_point_at_their_own_tokens(tokenizer, words, length, template):
    encoder, context = Encoder(tokenizer, Inputs.of("q", "c", "qa"), template, length), " ".join(words)
    [example] = examples_of(encoder, [("the film", context)])
    assert tokens_at_places(example, tokenizer) == [context[start:end].strip() for _, start, end in example.places]
    covered = {at for _, start, end in example.places for at in range(start, end)}
    assert covered >= {at for at, letter in enumerate(context) if letter != " "}
    assert max(len(sequence.ids) for sequence in example.sequences) <= length


@given(words=WORDS, length=st.integers(6, 40))
def test_each_word_has_one_place(tokenizer, words, length):
    [example] = examples_of(Encoder(tokenizer, Inputs.of("t", None, "tagging"), None, length), [(Words.of(words),)])
    assert all(
        word.startswith(token) and token
        for word, token in zip(words, tokens_at_places(example, tokenizer), strict=True)
    )
    assert max(len(sequence.ids) for sequence in example.sequences) <= length


@given(words=WORDS, other=WORDS, length=st.integers(12, 40), kind=st.sampled_from(["classification", "qa", "tagging"]))
def test_the_characters_read_are_those_that_the_model_gets(tokenizer, words, other, length, kind):
    """Cut there beforehand, the texts give the same tokens, and lose nothing more."""
    inputs = Inputs.of("a", None if kind == "tagging" else "b", kind)
    texts = (" ".join(other), " ".join(words * 8))[-len(inputs.fields) :]
    [whole] = examples_of(encoder := Encoder(tokenizer, inputs, None, length), [texts])
    read = layout_of(encoder).characters_read(encoder, whole, texts)
    [part] = examples_of(encoder, [tuple(text[:end].rstrip() for text, end in zip(texts, read, strict=True))])
    assert (part.sequences, part.cut) == (whole.sequences, False)
    assert (read != list(map(len, texts))) == whole.cut
