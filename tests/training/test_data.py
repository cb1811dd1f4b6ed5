import errno
import logging
import shutil

import datasets
import numpy as np
import pytest
from datasets import ClassLabel, Dataset

from mvp_lightning import MVPDataModule, MVPError, MVPModule
from mvp_lightning.data.sources import Source
from mvp_lightning.disk_cache import ROWS as STORE
from tests.tiny import write_split

ROWS = [{"text": f"row {n}" + " film" * (n % 10), "label": n % 2} for n in range(100)]


@pytest.fixture
def prepared(backbone_dir, tmp_path, monkeypatch):
    monkeypatch.setenv("MVP_DATA_DIR", str(tmp_path))
    monkeypatch.setenv("MVP_CACHE_DIR", str(tmp_path / "cache"))
    write_split(tmp_path / "rows", "train", ROWS)
    write_split(tmp_path / "rows", "validation", ROWS[:10])

    def prepare(**options):
        data = MVPDataModule(name="rows", labels=["even", "odd"], **options)
        MVPModule(backbone_dir, "classifier").prepare(data)
        return data

    return prepare


@pytest.mark.parametrize(
    ("asked", "trained", "held"), [(None, 90, 10), (50, 50, 5), (97, 97, 3), (100, 90, 10), (500, 90, 10)]
)
def test_selection_rows_come_on_top_and_are_never_trained_on(prepared, asked, trained, held):
    data = prepared(train_rows=asked)
    assert (len(data.train), len(data.selection)) == (trained, held)
    assert len({*data.train.table["example"], *data.selection.table["example"]}) == trained + held


def test_samples_are_seeded(prepared):
    first, again, other = (list(prepared(train_rows=20, sample_seed=seed).train.table["example"]) for seed in (0, 0, 1))
    assert first == again != other


def test_tokenised_rows_stay_on_disk_and_follow_the_settings(prepared):
    plain, templated = prepared().train, prepared(template="{text} <mask>").train
    assert not plain.table.data["example"].chunk(0).buffers()[-1].is_mutable  # It is mapped from a file.
    assert (templated.lengths == plain.lengths + 1).all()


@pytest.mark.parametrize("kept", [0, 100, -8, -1])
def test_stored_rows_that_are_cut_short_are_made_again(prepared, kept):
    whole = list(prepared().train.table["example"])
    for file in STORE.path.glob("*.arrow"):
        content = file.read_bytes()
        file.unlink(), file.write_bytes(content[:kept])
    assert list(prepared().train.table["example"]) == whole


def test_a_full_disk_names_the_cure_and_leaves_no_half_written_rows(prepared, monkeypatch, caplog):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    assert len(prepared().train) == 90
    assert all(words in caplog.text for words in ("No space left", "mvp cache --clear"))
    assert not list(STORE.path.glob("*.arrow*"))


def test_the_cache_command_shows_and_clears_the_stored_rows(prepared, mvp):
    prepared()
    assert str(STORE.path) in mvp("cache")
    assert any(b"row 17" in file.read_bytes() for file in STORE.path.iterdir())
    mvp("cache", "--clear")
    assert not STORE.path.exists()


def test_the_run_says_how_many_rows_were_cut(prepared, caplog):
    limit = int(prepared().reported["validation"].lengths.max()) - 3
    with caplog.at_level(logging.INFO):
        assert prepared(max_length=limit).reported["validation"].lengths.max() == limit
    assert f"validation: 10 rows, 3 cut to {limit} tokens" in caplog.text


@pytest.mark.parametrize(
    ("names", "expected"), [(["even", "odd"], [0, 1]), (["odd", "even"], [1, 0]), (["a", "b"], None)]
)
def test_the_hubs_own_label_names_decide(prepared, monkeypatch, names, expected):
    def hub(path, subset, split):
        assert (path, subset) == ("someone/rows", "small")
        return Dataset.from_list(ROWS[:2]).cast_column("label", ClassLabel(names=names))

    monkeypatch.delenv("MVP_DATA_DIR")
    monkeypatch.setattr("datasets.load_dataset", hub)
    if expected:
        assert list(prepared(hub="someone/rows:small").reported["validation"].table["label"]) == expected
    else:
        with pytest.raises(MVPError, match=r"labels are \['a', 'b'\]"):
            prepared(hub="someone/rows:small")


def test_a_labelled_test_split_is_reported(prepared, tmp_path):
    write_split(tmp_path / "rows", "test", ROWS[:7])
    assert {name: len(rows) for name, rows in prepared().reported.items()} == {"validation": 10, "test": 7}


def test_an_unlabelled_split_is_refused(prepared, tmp_path):
    write_split(tmp_path / "rows", "test", [{"text": "a", "label": -1}])
    assert list(prepared().reported) == ["validation"]
    with pytest.raises(MVPError, match=r"test rows.*'-1' is unknown"):
        prepared(splits=["test"])


def test_a_folder_of_spreadsheet_exports(prepared, tmp_path):
    for text in ("café", "NA"):  # The second pass must see the changed file.
        for split in ("train", "validation"):
            body = f"{text} film;Odd\r\nthe;0\r\n" + "it was good and we all liked the story;0\r\n" * 8
            (tmp_path / f"{split}.csv").write_text(f"text;label\r\n{body}", "cp1252")
        data = prepared(folder=str(tmp_path))
        rows = data.reported["validation"].take(np.arange(2))
        assert [data.module.model.backbone.tokenizer.decode(row.sequences[0].ids[1:-1]) for row in rows] == [
            f"{text} film",
            "the",
        ]
        assert [row.target for row in rows] == [1, 0]


def test_a_dialects_columns_can_be_named(prepared, tmp_path):
    for split in ("train", "validation"):
        write_split(tmp_path / "dialect", split, [{**row, "rewritten": "film"} for row in ROWS[:20]])
    data = prepared(dialect="dialect", dialect_columns={"text": "rewritten"})
    assert set(data.train.lengths) == set(data.reported["validation"].lengths) == {3}
    assert data.reported["standard_validation"].lengths.min() > 3


@pytest.mark.parametrize(
    ("name", "texts", "label", "labels"),
    [
        ("sst2", ["sentence"], "label", ["0", "1"]),
        ("qnli", ["question", "sentence"], "label", ["entailment", "not_entailment"]),
        ("mnli", ["sentence1", "sentence2"], "gold_label", ["entailment", "neutral", "contradiction"]),
    ],
)
def test_the_dialect_configs_read_the_files_that_values_builder_writes(
    fit, data_dir, tmp_path, monkeypatch, caplog, name, texts, label, labels
):
    """They are unquoted, keep each standard text in `COLUMN-glue`, and count the uses of each rule."""
    header = [*(column for text in texts for column in (f"{text}-glue", text)), label, f"{texts[0]}-drop_aux"]
    rows = [[*["great " * 200, f'"the film {row}'] * len(texts), labels[row % len(labels)], "1"] for row in range(60)]
    (tmp_path / f"{name}_aave").mkdir()
    for split in ("train", "dev_matched", "dev_mismatched") if name == "mnli" else ("train", "dev"):
        (tmp_path / f"{name}_aave/{split}.tsv").write_text("".join("\t".join(row) + "\n" for row in [header, *rows]))
    shutil.copytree(data_dir / name, tmp_path / name)
    monkeypatch.setenv("MVP_DATA_DIR", str(tmp_path))
    caplog.set_level(logging.INFO)
    fit(f"{name}_aave", "--data.max_length=100", "--dry_run")
    scored = "validation_matched" if name == "mnli" else "validation"
    assert any(message.startswith(f"{scored}: 60 rows, 0 cut") for message in caplog.messages)


@pytest.mark.parametrize("is_local", [True, False])
def test_a_dialect_may_keep_the_layout_of_glues_original_files(tmp_path, monkeypatch, is_local):
    rows = [{"sentence1-glue": "He is", "sentence1": "He be", "sentence2": "She do", "gold_label": "neutral"}]

    def hub(path=None, subset=None, split="dev_matched"):
        if split != "dev_matched":
            raise ValueError(f"Unknown split {split}")
        return datasets.Dataset.from_list(rows)

    monkeypatch.setattr("datasets.load_dataset", hub)
    monkeypatch.delenv("MVP_DATA_DIR", raising=False)
    hub().to_parquet(tmp_path / "dev_matched.parquet")
    source = Source("mnli_aave", "someone/mnli", str(tmp_path) if is_local else None)
    table = source.load("validation_matched", ["premise", "hypothesis", "label"])
    assert list(table) == [{"premise": "He be", "hypothesis": "She do", "label": "neutral"}]
