"""No command replaces a file that it did not write, and what holds users' texts is private."""

import os
import stat
from pathlib import Path

import pytest

from mvp_lightning.atomic import mark, marked, require_writable
from mvp_lightning.data.store import batches_of, stored
from mvp_lightning.errors import MVPError
from mvp_lightning.files import open_table, write_rows
from mvp_lightning.files.inputs import Inputs
from mvp_lightning.files.labelled import TargetRows
from mvp_lightning.training.disk_store import DiskStore

ROWS = "text,label\na fine film,up\na dull film,down\n"


@pytest.fixture(autouse=True)
def _usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MVP_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def fill_cache():
    DiskStore(1000).put({"ab" * 16: memoryview(b"states")})
    return stored("key", lambda: batches_of([{"text": "a secret"}]))


def open_to_others(*paths):
    return [path for path in paths if path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)]


def test_a_place_is_writable_if_it_is_new_empty_or_marked(tmp_path):
    folder, is_ours = tmp_path / "out", marked("report")
    assert require_writable(tmp_path / "nope/../out", "") == folder
    folder.mkdir()
    assert require_writable(folder, "") == folder
    (folder / "report.md").write_text("mine")
    with pytest.raises(MVPError, match=r"exists\. Choose another"):
        require_writable(tmp_path / "nope/../out", "Choose another.", is_ours=is_ours)
    mark(folder, "report")
    assert require_writable(folder, "", is_ours=is_ours) == folder
    with pytest.raises(MVPError, match="could replace the input"):
        require_writable(folder, "", is_ours=is_ours, inputs=[folder / "report.md"])


@pytest.mark.parametrize("spelling", ["nope/../input.csv", "soft.csv", "hard.csv", "linked/input.csv"])
def test_no_spelling_of_the_output_replaces_the_input(mvp, pack, tmp_path, spelling):
    (source := tmp_path / "input.csv").write_text(ROWS)
    (tmp_path / "soft.csv").symlink_to(source)
    (tmp_path / "hard.csv").hardlink_to(source)
    (tmp_path / "linked").symlink_to(tmp_path)
    with pytest.raises(MVPError, match="is the input"):
        mvp("predict", "--pack", pack, "--input", source, "--output", tmp_path / spelling, "--overwrite")
    assert source.read_text() == ROWS


def test_clearing_the_cache_spares_a_users_own_folders(mvp, cache):
    files = [cache / "rows" / "mine.csv", cache / "readings" / "01" / "meter.txt"]
    for file in files:
        file.parent.mkdir(parents=True)
        file.write_text("mine")
    assert fill_cache()[0] == {"text": "a secret"}
    mvp("cache", "--clear")
    assert [path for folder in ("rows", "readings") for path in (cache / folder).rglob("*.*")] == files
    assert open_to_others(*files) == files


def test_clearing_the_cache_spares_a_file_that_a_user_put_among_ours(mvp, cache):
    fill_cache()
    (mine := cache / "rows" / "mine.csv").write_text("mine")
    mvp("cache", "--clear")
    assert list(mine.parent.iterdir()) == [mine] and not (cache / "readings").exists()


def test_the_cache_is_private_even_if_an_earlier_release_left_it_open(cache):
    for old in (cache / "rows" / f"{'0' * 32}.arrow", cache / "readings" / "cd" / ("cd" * 16)):
        old.parent.mkdir(parents=True)
        old.write_text("a secret")
    fill_cache().flatten()
    assert len(held := [*cache.glob("r*s"), *cache.glob("r*s/**/*")]) > 6
    assert open_to_others(*held) == []


@pytest.mark.parametrize("is_private", [True, False])
def test_predictions_are_as_private_as_their_input(mvp, pack, tmp_path, is_private):
    source = Path(__file__).parents[1] / "demo/new.jsonl"
    if is_private:
        (source := tmp_path / "input.csv").write_text(ROWS)
        source.chmod(0o600)
    elif open_table(source).is_private:
        pytest.skip("This checkout is closed to other users.")
    mvp("predict", "--pack", pack, "--input", source, "--output", output := tmp_path / "out.csv")
    assert bool(open_to_others(output)) != is_private


def test_mistakes_are_private(mvp, pack, tmp_path):
    (source := tmp_path / "input.csv").write_text("text,label\nfine,positive\nfine,negative\n")
    mvp("evaluate", "--pack", pack, "--input", source, "--out", tmp_path / "out")
    assert open_to_others(tmp_path / "out" / "mistakes.csv") == []


def test_labels_that_were_defused_are_read_back(tmp_path):
    labels = ["-ve", "+ve", "@all"]
    write_rows(path := tmp_path / "a.csv", ["text", "label"], [{"text": "some words", "label": y} for y in labels])
    rows = TargetRows(open_table(path), Inputs.of("text"), ["label"], labels)
    assert [label for *_, label in rows] == labels
