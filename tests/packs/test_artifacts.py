"""Packs as W&B artifacts, through the real wandb library and a stand-in for the server on loopback."""

import json
import os
import shutil

import pytest
import wandb

from mvp_lightning import MVPError, Predictor
from tests.probes import callback
from tests.sweeps.probes import setting
from tests.sweeps.wandb_stand_in import OfflineRun, StandIn

LATEST, FIRST = "team/nlp/pack:latest", "team/nlp/pack:v0"
TEXT = "the film was great"


@pytest.fixture
def server(pack, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with StandIn() as stand_in:
        stand_in.versions.append(pack)
        os.environ.update(WANDB_BASE_URL=stand_in.url, WANDB_API_KEY="0" * 40, WANDB_MODE="online")
        os.environ.update(MVP_CACHE_DIR=str(tmp_path / "cache"))
        yield stand_in
        wandb.teardown()


def test_a_command_takes_an_artifact_and_sends_nothing_but_the_lineage(server, pack, mvp, tmp_path):
    (tmp_path / "zebra.csv").write_text(f"sentence\n{TEXT}\n")
    output = mvp("predict", "--pack", f"wandb-artifact://{LATEST}", "--input", "zebra.csv")
    assert output == mvp("predict", "--pack", pack, "--input", "zebra.csv")
    assert server.used == [(server.run_id, "v0")]
    sent = json.dumps(server.requests)
    assert '"jobType": "predict"' in sent
    assert not any(word in sent for word in ("zebra", TEXT, "wandb-metadata.json", "output.log"))
    mvp("cache", "--clear")
    assert not (tmp_path / "cache/artifacts").exists()


def test_analysis_and_merging_take_artifacts_too(server, pack, mvp, tmp_path):
    assert "The gate on 4 rows" in mvp("analyze", "--pack", LATEST, "--benchmark=sst2", "--rows=4")
    mvp("merge", "--pack", f"theirs={FIRST}", "--pack", pack, "--out=merged")
    assert [member.name for member in Predictor.load("merged").pack().manifest.members] == ["theirs", "reviews"]
    assert [version for _, version in server.used] == ["v0", "v0"]


def test_an_alias_is_followed_and_the_callers_run_records_it(server, pack, pair_pack):
    assert Predictor.load(LATEST).predict([TEXT]) == Predictor.load(pack).predict([TEXT])
    assert not server.used
    server.versions.append(pair_pack)
    with wandb.init(id="mine", settings=wandb.Settings(x_disable_meta=True, x_disable_stats=True, console="off")):
        assert Predictor.load(LATEST).pack().manifest.name == "pairs"
    assert set(server.used) == {("mine", "v1")}


def test_a_run_starts_from_an_artifact_and_keeps_its_version_when_it_resumes(server, pack, pair_pack, fit, tmp_path):
    flags = ["sst2", "method/fast", f"--model.init_from=wandb-artifact://{LATEST}", "--model.lr=0"]
    flags += ["--data.label_words=null", "--ckpt_path=last", callback("Crash", step=0, signal_name="SIGTERM")]
    with pytest.raises(SystemExit):
        fit(*flags, run_dir=tmp_path / "run")
    assert ((tmp_path / "run/wandb_id").read_text(), "v0") in server.used
    server.versions.append(pair_pack)
    os.environ["WANDB_MODE"] = "offline"
    run = fit(*flags, run_dir=tmp_path / "run")
    assert setting(run, "model.init_from") == OfflineRun.of(run).config["model.init_from"] == FIRST
    digest = json.loads((pack / "pack.json").read_text())["weights_digest"]
    assert json.loads((run / "identity.json").read_text())["builds_on"] == [digest]


def test_what_is_no_pack_is_refused_in_one_line(server, pack, mvp, tmp_path):
    server.versions.append(shutil.copytree(pack, tmp_path / "other", ignore=lambda *_: ["pack.json"]))
    causes = {"team/nlp/pack:v9": "W&B gives no such pack", LATEST: "has no pack.json"}
    for name, cause in (causes | {"wandb-artifact://pack": "Write ENTITY/PROJECT/NAME:VERSION"}).items():
        with pytest.raises(MVPError, match=cause):
            Predictor.load(name)
    del os.environ["WANDB_API_KEY"]
    with pytest.raises(MVPError, match="wandb login"):
        Predictor.load(FIRST)


def test_a_sweep_needs_a_version(server, mvp, tmp_path, data_dir):
    os.environ["WANDB_MODE"] = "disabled"
    (tmp_path / "grid.yaml").write_text("{method: grid, parameters: {benchmark: {value: sst2}}}")
    args = ["sweep", "grid.yaml", "--out=out", "--budget=smoke", "--dry_run", "--", "--model.sources"]
    with pytest.raises(MVPError, match="may move during a sweep"):
        mvp(*args, f"[first={LATEST}]")
    assert mvp(*args, f"[first={FIRST}]").startswith("1 runs")
