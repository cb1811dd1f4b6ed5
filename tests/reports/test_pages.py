"""`mvp report --page`, on the trials of the shipped sweeps with made-up answers."""

import base64
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from mvp_lightning import MVPError
from mvp_lightning.config.identity import identify
from mvp_lightning.config.resolve import Facts, resolve
from mvp_lightning.reports import claims, pages, paper, studies
from mvp_lightning.reports.sources import keep_records, read_kept
from mvp_lightning.runs.records import Record
from mvp_lightning.sweeps.grid import Grid, of_methods
from mvp_lightning.sweeps.trials import plan

ROOT = Path(__file__).parents[2]
ROWS, LENGTHS = 1000, "model.method.lengths"
RIGHT = {"full": 900, "mvp": 800, "classifier": 600, "adapter_small": 800, "lora_template": 900, "steered": 899}
RIGHT |= {"fitted_head": 850, "fast": 800, "single_50": 850, "[5]": 600, "[50,50]": 900}
"""How many rows a trial gets right, by its method or its lengths. The others have 700."""
PARTS = "".join(f"<!-- mvp report: {name} -->\nOld.\n<!-- end -->\n" for name in ("claims", "recipes", "tables"))


def gate(is_normalised):
    """Only the normalised gate varies. Its long prompt has the longer rows, and they are no harder."""
    prompt = {"rows": 500, "flesch": 50.0, "words_deviation": 8.0, "flesch_deviation": 20.0, "histogram": [1, 1]}
    prompt["weight_deviation"] = 0.2 if is_normalised else 0.001
    prompts = [prompt | {"length": 50, "words": 20.0}, prompt | {"length": 25, "words": 15.0}]
    return {"hardly_varies": not is_normalised, "prompts": prompts}


def as_run(trial, results):
    """The record of a trial. The highest rate wins on the selection rows."""
    request = trial.request
    words = dict(word.split("=") for word in trial.label.split())
    right = RIGHT.get(words.get(LENGTHS), RIGHT.get(words["method"], 700))
    splits = request.data.splits
    results = results | {
        "metrics": {split: {"accuracy": right / ROWS, "rows": ROWS} for split in splits},
        "splits": {split: {"digest": "same", "size": 20000} for split in ("train", *splits)},
        "selection": {"accuracy": request.model.lr},
        "train": results["train"] | {"steps": 0 if words["method"] == "zero_shot" else 625, "rows": 10000},
    }
    correct = dict.fromkeys(splits, base64.b64encode(np.packbits(np.arange(ROWS) < right)).decode())
    spec = resolve(request, Facts(training_rows=20000))
    analysis = gate(request.method["normalised"]) if "model.method.normalised" in words else None
    return Record(spec.settings(), results, 0, identify(spec, request.auto_keys), None, analysis, correct)


@pytest.fixture(scope="module")
def run_sweeps(run, data_dir, tmp_path_factory):
    """Return the records of some sweeps as the Makefile runs them, and of the rates that they try first."""
    results, out = json.loads((run / "metrics.json").read_text()), tmp_path_factory.mktemp("out")

    def records(names, benchmarks, seeds=(0,), methods=(), flags=()):
        def planned(names, seeds, kept):
            given = {"budget": ["small"], "seed_everything": seeds, "benchmark": benchmarks}
            grids = [Grid.read(name, given) for name in names]
            trials = plan(of_methods(grids, methods) if methods else grids, flags, out, kept=kept)
            return [as_run(trial, results) for trial in trials]

        rates = planned(["rates"], [0], [])
        return rates + planned(names, seeds, rates)

    return records


@pytest.fixture(scope="module")
def table3(run_sweeps):
    return run_sweeps(["table3"], paper.FIVE)


@pytest.fixture(scope="module")
def ablations(run_sweeps):
    names = ["length", "k", "table6_full", "same_vs_different", "table7"]
    flags = [f"--model.backbone={studies.TABLE_5.backbone}"]
    return run_sweeps(names, ["sst2"], [0, 1, 2], ["mvp", "full"], flags)


def plain(text):
    return re.sub(" +", " ", text)


def has_empty_cell(text):
    return bool(re.search(r"\| *\||\bnan\b", text))


def test_the_results_page_shows_the_kept_runs():
    results = pages.Results(read_kept(ROOT / "results/paper_tables.jsonl"))
    page = ROOT / "docs/results.md"
    assert results.redrawn(page) == page.read_text("utf-8"), "Run `make results`."


def test_the_kept_runs_have_the_present_defaults():
    for record in read_kept(ROOT / "results/paper_tables.jsonl"):
        now = identify(record.request, record.identity.auto)
        assert now.overrides == record.identity.overrides, "A default has changed. Remove the run, and make it again."


def test_the_shipped_sweeps_fill_every_table_and_decide_every_claim(table3, ablations, mvp, tmp_path):
    keep_records(kept := tmp_path / "kept.jsonl", table3 + ablations)
    (page := tmp_path / "page.md").write_text(f"Mine.\n{PARTS}Mine too.\n")
    mvp("report", kept, "--page", page)
    text = plain(page.read_text())
    assert text.startswith("Mine.\n<!--") and text.endswith("-->\nMine too.\n")
    assert not has_empty_cell(text) and not re.search("Old|Not measured|Part of|not been made", text)
    assert re.findall(r"^### (\w+ \d)", text, re.M) == [study.name for study in studies.STUDIES]
    assert "| MVP | no | 80.0 (83.8) | 80.0 (83.8) | 80.0 (90.4) | 80.0 (94.0) | 80.0 (84.9) | 80.0 (75.4) |" in text
    assert re.search(r"\| LoRA with the template \| yes (\| 90.0 ){7}\| [\d.]+% \| (0.002 / ){4}0.002 \|", text)
    assert "| {50, 50} | 90.0 ± 0.0 (93.5) |" in text
    assert sorted(path.name for path in tmp_path.glob("*.png")) == ["figure2.png", "table7.png"]

    verdicts = re.findall(r"\| (Held|Not held|Too small to tell) \|", text)
    held, not_held, undecided = claims.HELD, claims.NOT_HELD, claims.UNDECIDED
    assert verdicts == [
        *(not_held, held, undecided, held, held, not_held, held),  # Table 3
        *(held, undecided, undecided, undecided, undecided, not_held),  # Figure 2, and Tables 5 and 6
        *(not_held, held, not_held, undecided),  # Table 7
        *(held, held, not_held),  # The recipes
    ]
    assert "| MVP has 97.6% of full fine-tuning's accuracy | All five | -7.8 (" in text
    assert "normalised | SST-2 | +5.0 (+4.0 to +6.0) | Held |" in text


def test_a_claims_interval_is_paired(table3):
    """The two differ on 50 of the 1,000 rows, always in one direction."""
    runs = studies.finished_cells(studies.TABLE_3, [run for run in table3 if run.identity.benchmark == "sst2"])
    finding = claims.AccuracyClaim("", studies.TABLE_3, "Fitted head", "MVP, fast recipe").finding(runs)
    margin = 100 * 1.96 * (0.05 * 0.95 / ROWS) ** 0.5
    figures = list(map(float, re.findall(r"[+-][\d.]+", finding.difference)))
    assert figures == pytest.approx([5, 5 - margin, 5 + margin], abs=0.2)


@pytest.mark.parametrize(("loss", "has_learned"), [(0.6, True), (0.68, False), (float("nan"), False)])
def test_a_run_that_did_not_learn_is_marked_and_proves_no_claim(loss, has_learned, table3):
    def with_loss(run):
        selection = run.results["selection"] | {"loss": loss}
        return replace(run, results=run.results | {"selection": selection}) if run.identity.method == "prefix" else run

    runs = [with_loss(run) for run in table3 if run.identity.benchmark == "sst2"]
    # While another rate is left to try, the failed run is not the row's score.
    assert ("| Prefix | no |" in plain(pages.Results(runs).parts["tables"])) == has_learned
    parts = pages.Results([run for run in runs if run.identity.method != "prefix" or run.request.model.lr == 0.1]).parts
    assert "### Part of Table 3: all its rows, on SST-2" in parts["tables"]
    assert ("| Prefix | no | 70.0† (93.4) |" in plain(parts["tables"])) != has_learned
    [verdict] = re.findall(r"MVP beats the larger prefix .*\| (.*) \|", plain(parts["claims"]))
    assert verdict == (claims.HELD if has_learned else claims.RIVAL_FAILED)


def test_a_part_of_a_table_says_so_and_has_no_empty_cell(table3):
    done = {"sst2": ("fast", "steered", "fitted_head"), "qnli": ("fast",), "ag_news": ("fast",)}
    parts = pages.Results([run for run in table3 if run.identity.method in done.get(run.identity.benchmark, ())]).parts
    assert parts["tables"].startswith(
        "Not measured yet: 12 of the 15 rows of Table 3 on SST-2; 14 of the 15 rows of Table 3 on QNLI and AG News; "
        "Table 3 on MNLI and Yahoo!; Figure 2; Table 5; Table 6; Table 7.\n"
    )
    assert re.findall("### (.*)", parts["tables"]) == [
        "Part of Table 3: 1 of its 15 rows, on QNLI, SST-2 and AG News",
        "Part of Table 3: 2 of its 15 rows, on SST-2",
    ]
    assert "SST-2: 10,000 of 20,000 training examples, and 1,000 of 20,000 scored. One seed." in parts["tables"]
    assert not any(has_empty_cell(part) or "Average" in part for part in parts.values())
    assert parts["claims"].startswith("None of these 17")
    assert "| The fast recipe beats the fitted head | SST-2 | -5.0" in plain(parts["recipes"])
    assert parts["recipes"].endswith("The runs for 1 of these 3 claims have not been made.")


def test_a_row_has_its_average_as_soon_as_it_has_all_five_benchmarks(table3):
    runs = [run for run in table3 if run.identity.method == "steered" or run.identity.benchmark == "sst2"]
    _, on_five, on_sst2 = plain(pages.Results(runs).parts["tables"]).split("### ")
    assert "| Average |" in on_five and "| Steered recipe |" in on_five
    assert "| Average |" not in on_sst2 and "| Steered recipe |" not in on_sst2


def test_only_runs_of_the_protocol_count(table3, ablations, run_sweeps):
    def cells(study, records):
        return sorted(set(studies.finished_cells(study, records).row))

    fast = [run for run in table3 if (run.identity.benchmark, run.identity.method) == ("sst2", "fast")]
    assert cells(studies.TABLE_3, fast) == ["MVP, fast recipe"]
    assert cells(studies.TABLE_3, [run for run in fast if not run.settings["tuning"]]) == []
    assert (
        cells(studies.TABLE_3, run_sweeps(["table3"], ["sst2"], methods=["fast"], flags=["--model.warmup=0.5"])) == []
    )
    assert cells(studies.TABLE_3, ablations) == cells(studies.TABLE_5, table3) == []
    assert cells(studies.TABLE_5, [run for run in ablations if run.seed < 2]) == []
    others = [run for run in table3 if run.identity.benchmark == "sst2" and run.identity.method in ("steered", "full")]
    elsewhere = [replace(run, identity=run.identity.model_copy(update={"data": "another copy"})) for run in others]
    assert cells(studies.TABLE_3, fast + elsewhere) == ["Full fine-tuning", "Steered recipe"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("No marks.", "must mark each part"),
        ("<!-- mvp report: other -->\n<!-- end -->", "one of tables, claims"),
        (f"<!-- mvp report: claims -->\nMine, with no end.\n{PARTS}", "must mark each part"),
        (PARTS, "figure2.png exists"),
    ],
)
def test_nothing_is_written_if_a_page_or_a_picture_is_not_ours(ablations, mvp, tmp_path, text, cause):
    keep_records(
        kept := tmp_path / "kept.jsonl", [run for run in ablations if run.asked.get(LENGTHS) in ([5], [50, 25])]
    )
    files = {"page.md": text, "figure2.png": "mine"}
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    with pytest.raises(MVPError, match=cause):
        mvp("report", kept, "--page", tmp_path / "page.md")
    assert {name: (tmp_path / name).read_text() for name in files} == files
