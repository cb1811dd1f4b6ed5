"""The page in a real browser."""

import re
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from mvp_lightning import Predictor
from tests.serve.conftest import LiveServer

BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
MARKUP = "<img src=x onerror=alert(1)>"
DESKTOP, PHONE = {"width": 1280, "height": 720}, {"width": 360, "height": 700}
pytestmark = pytest.mark.skipif(not BROWSER, reason="needs Chromium on PATH")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def tab():
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=BROWSER).new_page()
        page.clock.install()
        yield page


@pytest.fixture
def url(live):
    return live.url


@pytest.fixture
def locked(tab, url):
    """The page before its token. Whatever a test does, it raises no error and asks no other host."""
    errors, urls = [], []
    listeners = {"pageerror": lambda error: errors.append(error), "request": lambda request: urls.append(request.url)}
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.set_viewport_size(DESKTOP)
    tab.goto(url)
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert errors == [] and all(asked.startswith(url) for asked in urls)


@pytest.fixture
def page(locked, live):
    enter_token(locked, live.token)
    expect(card(locked, "reviews")).to_be_visible()
    return locked


def enter_token(page, token):
    page.get_by_label("Token").fill(token)
    page.get_by_label("Token").press("Enter")


def card(page, name):
    return page.locator("article", has=page.get_by_role("heading", name=name, exact=True))


def ask(page, name, *values):
    """Fills in a pack's form and sends it. Returns the form and the pack's card."""
    form = page.locator("section", has=card(page, name)).locator("form")
    for box, value in zip(form.locator("textarea").all(), values, strict=True):
        box.fill(value)
    form.locator("textarea").last.press("Control+Enter")
    return form, card(page, name)


@contextmanager
def restarted(live, packs, token=LiveServer.token):
    """Another server takes the port of `live` for a while."""
    live.stop()
    try:
        with LiveServer(Predictor.load(packs), live.port, token) as other:
            yield other
    finally:
        live.start()


def answer_with(monkeypatch, live, **changes):
    """The model's predictions get values that so small a model would not give."""
    predict = live.predict
    monkeypatch.setattr(live, "predict", lambda *args, **options: [row | changes for row in predict(*args, **options)])


def test_a_stopped_server_gives_a_plain_message_and_no_stale_answer(page, live):
    _, shown = ask(page, "reviews", "great lovely great")
    expect(shown.locator(".answer")).to_have_text("positive")
    live.stop()
    try:
        form, _ = ask(page, "reviews", "awful terrible awful")
        expect(form.get_by_role("alert")).to_contain_text("The server cannot be reached")
        expect(page.locator(".answer, .scores")).to_have_count(0)
    finally:
        live.start()
    form.get_by_role("button", name="Predict").click()
    expect(shown.locator(".answer")).to_have_text("negative")
    expect(form.get_by_role("alert")).to_have_count(0)


def test_a_server_that_hangs_times_out(page, live):
    live.hold()
    form, _ = ask(page, "reviews", "great")
    expect(form.get_by_role("status")).to_have_text("Working…")
    assert live.busy.wait(60)
    page.clock.fast_forward(30_000)
    expect(form.get_by_role("alert")).to_contain_text("did not answer within 30 seconds")
    expect(form.get_by_role("status")).to_be_empty()


def test_a_wrong_token_is_called_wrong(locked):
    expect(locked.get_by_role("alert")).to_have_text("This server needs its token.")
    enter_token(locked, "password")
    expect(locked.get_by_role("alert")).to_have_text("That token is wrong.")
    expect(locked.locator("article")).to_have_count(0)


def test_a_generated_text_is_shown_and_an_empty_one_gets_a_note(tab, summary_run, monkeypatch):
    with LiveServer(Predictor.load(summary_run)) as server:
        tab.goto(server.url)
        enter_token(tab, server.token)
        expect(card(tab, "samsum").locator(".kind")).to_have_text("generation")
        _, shown = ask(tab, "samsum", "great lovely great")
        expect(shown.locator(".answer")).to_have_text("the film was great")
        answer_with(monkeypatch, server, text="", finished=True)
        ask(tab, "samsum", "👍")
        expect(shown.locator(".notice")).to_have_text("The pack wrote nothing for this text.")


def test_the_words_that_counted_are_marked_as_text(page, live, monkeypatch):
    words = [(0, len(MARKUP), 1.0), (len(MARKUP) + 1, len(MARKUP) + 4, 0.01), (len(MARKUP) + 5, len(MARKUP) + 9, -0.5)]
    answer_with(
        monkeypatch, live, evidence=[dict(zip(("start", "end", "weight"), word, strict=True)) for word in words]
    )
    _, shown = ask(page, "reviews", text := f"{MARKUP} the dull")
    expect(shown.locator(".passage")).to_have_text(text)
    expect(shown.locator("mark")).to_have_text([MARKUP, "dull"])
    expect(shown.locator("mark.against")).to_have_text("dull")


def test_a_token_beyond_ascii_gets_the_predictors_answers(page, live):
    assert "ä" in live.token
    _, shown = ask(page, "reviews", text := "great lovely great")
    [prediction] = live.predict([text], "reviews")
    expect(shown.locator(".answer")).to_have_text(prediction["label"])
    expect(shown.locator(".figure")).to_have_text(
        [f"{share:.1%}" for share in sorted(prediction["scores"].values())[::-1]]
    )
    expect(page.locator(".notice")).to_have_count(0)


def test_a_long_text_is_told_how_much_was_read(page, live):
    text = "the film was great " * 684 + "plot"
    _, shown = ask(page, "reviews", text)
    expect(shown.locator(".notice")).to_contain_text("of 13,000 characters were read")
    read = int(re.search(r"first ([\d,]+)", shown.locator(".notice").inner_text())[1].replace(",", ""))
    whole, part, less = live.predictor.pack("reviews").examples(
        [(text[:end].strip(),) for end in (None, read, read - 7)]
    )
    assert whole.sequences == part.sequences != less.sequences and not part.cut
    form, _ = ask(page, "reviews", "a" * 100_000)
    expect(form.get_by_role("alert")).to_contain_text("more text than this server takes")


def test_each_pack_is_named_with_its_kind_and_has_its_own_fields(page, live):
    expect(page.locator("#loaded")).to_have_text(f"{len(live.predictor.tasks)} packs on 1 backbone: roberta")
    for name, kind, fields in [
        ("reviews", "classification", ["Text"]),
        ("staged", "classification, staged", ["Text"]),
        ("pairs", "classification", ["Premise", "Hypothesis"]),
        ("stsb", "regression", ["Sentence1", "Sentence2"]),
        ("go_emotions", "multi-label classification", ["Text"]),
        ("wnut_17", "tagging", ["Text"]),
        ("squad", "question answering", ["Question", "Context"]),
        ("codah", "multiple choice", ["Question", "Choices"]),
    ]:
        expect(card(page, name).locator(".kind")).to_have_text(kind)
        expect(page.locator("section", has=card(page, name)).locator("label")).to_have_text(fields)
    expect(card(page, "pairs").locator("li")).to_have_text(["entailment", "neutral", "contradiction"])
    expect(card(page, "wnut_17").locator("li").first).to_have_text("corporation")


def test_choices_go_only_to_the_pack_that_takes_them(page, live):
    form, shown = ask(page, "codah", "the film", "great lovely great\n ")
    expect(form.get_by_role("alert")).to_have_text("Enter at least two choices, one on each line.")
    choices = ["awful terrible awful", "great lovely great"]
    ask(page, "codah", "the film", "\n\n".join(choices))
    expect(shown.locator(".scores li > :first-child")).to_have_text([f"2. {choices[1]}", f"1. {choices[0]}"])
    expect(page.locator(".answer")).to_have_text(["Choice 2"])
    form, _ = ask(page, "pairs", "the film", " ")
    expect(form.get_by_role("alert")).to_have_text("Enter the hypothesis.")
    _, shown = ask(page, "stsb", *choices)
    expect(shown.locator(".answer")).to_have_text(f"{live.predict([choices], 'stsb')[0]['value']:.4g}")


def test_entities_and_answers_are_marked_in_the_text_which_stays_text(page, live):
    text = f"😀😀 {MARKUP} the film was great and Maybe lovely"
    entities = live.predict([text], "wnut_17")[0]["entities"]
    _, shown = ask(page, "wnut_17", text)
    expect(shown.locator("mark")).to_have_text([entity["text"] + entity["label"] for entity in entities])
    expect(shown.locator(".passage")).to_contain_text("😀")
    _, shown = ask(page, "squad", "It", text)
    expect(shown.locator("mark")).to_have_text(live.predict([("It", text)], "squad")[0]["answer"])
    expect(shown.locator(".passage")).to_have_text(text)
    expect(card(page, MARKUP)).to_be_visible()
    assert entities and page.locator("img").count() == 0


def test_the_layers_used_are_shown(page, live):
    live.predictor.max_disagreement = 1
    form, shown = ask(page, "staged", "great")
    expect(shown.locator("dd")).to_have_text(["0 of 4: sure enough to stop early", "not needed"])
    expect(card(page, "reviews").locator("dd").first).to_have_text("all 4")
    form.locator("textarea").fill("awful")
    expect(form.get_by_role("status")).to_have_text("Edited since this answer")


def test_long_choices_fit_a_phone(page):
    _, shown = ask(page, "codah", "the film", f"{'lovely' * 30}\n{'the plot was awful ' * 10}")
    expect(shown.locator(".answer")).to_be_visible()
    page.set_viewport_size(PHONE)
    overflow = page.evaluate("document.documentElement.scrollWidth - innerWidth")
    caption = shown.locator(".scores li > :first-child").first.bounding_box()
    assert overflow <= 0 and caption["width"] > 180


def test_a_very_long_choice_is_shortened_on_screen(page):
    _, shown = ask(page, "codah", "the film", f"{'the film was great ' * 685}\nawful")
    expect(shown.locator(".scores li")).to_have_count(2)
    for size in (DESKTOP, PHONE):
        page.set_viewport_size(size)
        assert shown.locator(".scores").bounding_box()["height"] < 120


def test_a_regression_value_has_no_exponent(page, live, monkeypatch):
    for value, written in [(232202.4, "232,202"), (-1234.56, "-1,235"), (3.14159, "3.142"), (1.2e-5, "0.000012")]:
        answer_with(monkeypatch, live, value=value)
        _, shown = ask(page, "stsb", "great", "awful")
        expect(shown.locator(".answer")).to_have_text(written)


def test_a_text_that_the_backbone_cannot_read_is_flagged(page, live, monkeypatch):
    answer_with(monkeypatch, live, unreadable=True)
    _, shown = ask(page, "reviews", "great")
    expect(shown.locator(".notice")).to_contain_text("cannot read much of this text")


@pytest.mark.parametrize(
    ("name", "texts", "prompts"),
    [("reviews", ["great"], ["prompt 1", "prompt 2"]), ("pairs", ["a", "b"], ["5-token prompt", "2-token prompt"])],
)
def test_the_gate_tells_its_prompts_apart(page, live, name, texts, prompts):
    _, shown = ask(page, name, *texts)
    weights = live.predict([texts], name)[0]["gate"]
    keys = [f"{prompt} {weight:.0%}" for prompt, weight in zip(prompts, weights, strict=True)]
    expect(shown.locator(".key")).to_have_text(keys)


@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_a_packs_link_leads_to_its_form(page, live, size):
    page.set_viewport_size(size)
    for name in live.predictor.tasks:
        link = page.get_by_role("link").filter(has=page.get_by_text(name, exact=True))
        link.click() if size is PHONE else link.press("Enter")
        form = page.locator("section", has=card(page, name)).locator("form")
        expect(form.locator("textarea").first).to_be_focused()
        expect(form).to_be_in_viewport(ratio=0.99)
        if size is DESKTOP:
            expect(card(page, name)).to_be_in_viewport()


def test_new_packs_replace_the_old_ones_and_answer_the_typed_text(page, live, pack, kind_runs):
    page.get_by_label("Premise", exact=True).fill("typed earlier")
    with restarted(live, {"reviews": kind_runs["wnut_17"], "moods": pack, "stsb": kind_runs["stsb"]}):
        form, shown = ask(page, "reviews", "great lovely great")
        expect(card(page, "moods").locator(".answer")).to_have_text("positive")
        expect(shown.locator(".kind")).to_have_text("tagging")
        expect(shown.locator(".answer")).to_contain_text("entit")
        expect(page.locator("article")).to_have_count(3)
        expect(form.locator("textarea")).to_have_value("great lovely great")
        expect(page.get_by_label("Sentence1", exact=True)).to_have_value("typed earlier")
        expect(page.get_by_role("alert")).to_have_count(0)


def test_a_new_pack_with_other_fields_keeps_the_typed_texts_and_waits(page, live, pack, kind_runs):
    with restarted(live, {"pairs": kind_runs["squad"]}) as other:
        form, shown = ask(page, "pairs", "the film", "was great")
        expect(shown.locator(".kind")).to_have_text("question answering")
        expect(page.get_by_label("Question", exact=True)).to_have_value("the film")
        expect(page.get_by_label("Context", exact=True)).to_have_value("was great")
        expect(form.get_by_role("status")).to_contain_text("packs have changed")
        assert other.rows == []
    with restarted(live, {"pairs": pack}):
        form.get_by_role("button").click()
        expect(page.get_by_role("textbox", name="Text", exact=True)).to_have_value("the film\nwas great")


def test_a_corrected_token_takes_its_message_away(page, live, every_kind):
    with restarted(live, every_kind, token="new"):
        form, shown = ask(page, "reviews", "great lovely great")
        expect(page.get_by_role("alert")).to_have_text(["That token is wrong."] * 2)
        page.get_by_label("Token").fill("new")
        form.get_by_role("button", name="Predict").click()
        expect(shown.locator(".answer")).to_have_text("positive")
        expect(page.get_by_role("alert")).to_have_count(0)


def test_typing_takes_away_the_message_that_asked_for_it(page):
    form, _ = ask(page, "reviews", "")
    expect(form.get_by_role("alert")).to_have_text("Enter the text.")
    page.keyboard.type("g")
    expect(form.get_by_role("alert")).to_have_count(0)


class TestBehindNginx:
    @pytest.fixture
    def url(self, proxy_url):
        return proxy_url.removesuffix("/")  # As a user may type it.

    def test_the_page_works_under_a_prefix_and_says_when_the_server_is_down(self, page, live):
        form, shown = ask(page, "reviews", "great lovely great")
        expect(shown.locator(".answer")).to_have_text("positive")
        expect(shown).to_have_css("display", "flex")
        live.stop()
        try:
            ask(page, "reviews", "awful")
            expect(form.get_by_role("alert")).to_contain_text("The server cannot be reached")
        finally:
            live.start()
