"""The real wandb library and its service, with a stand-in for the server on loopback."""

import json
import logging
import os
from pathlib import Path

import pytest
import wandb
from click.testing import CliRunner
from lightning import Callback
from wandb.cli import cli
from wandb.sdk import wandb_setup
from wandb.sdk.lib import wbauth

from mvp_lightning.sweeps import remote
from mvp_lightning.wandb_session import wandb_state
from tests.probes import callback
from tests.sweeps.wandb_stand_in import StandIn, offline_records

KEY = "0" * 40
SHORT = ["sst2", "--model.method.lengths=[2,1]", "--data.train_rows=16", "--data.eval_rows=4"]


class KillService(Callback):
    def on_train_batch_start(self, *_):
        service = wandb_setup.singleton().assert_service()._proc._process
        service.kill()
        service.wait()


@pytest.fixture(autouse=True)
def _new_user(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("WANDB_MODE")
    os.environ.update(NETRC=str(tmp_path / "netrc"), WANDB_CONFIG_DIR=str(tmp_path / "config"))
    os.environ.update(WANDB__DISABLE_MACHINE_INFO="true", WANDB_CONSOLE="off")
    caplog.set_level(logging.INFO, "mvp_lightning")
    wandb.teardown()
    yield
    wandb.teardown()


@pytest.fixture
def server():
    """A self-hosted one, which the user has logged in to."""
    with StandIn() as stand_in:
        command("login", "--no-verify", "--host", stand_in.url, KEY)
        del os.environ["WANDB_BASE_URL"]
        assert wandb_state().reason == f"you are logged in to {stand_in.url}"
        yield stand_in
        wandb.teardown()


@pytest.fixture
def no_process(monkeypatch):
    """All of wandb's requests go through its service, so without one no host can be reached."""
    monkeypatch.setattr(wandb_setup._WandbSetup, "ensure_service", lambda _: pytest.fail("The service was started."))


def command(*args):
    assert CliRunner().invoke(cli.cli, args, catch_exceptions=False).exit_code == 0
    wandb.teardown()


def said(caplog):
    return [record.message for record in caplog.records if record.name == "mvp_lightning.runs.tracking"]


def is_whole(run):
    return (run / "metrics.json").is_file() and (run / "pack/pack.json").is_file()


def test_a_login_at_wandbs_default_host_is_found(no_process):
    del os.environ["WANDB_BASE_URL"]
    assert wandb_state().mode is None
    wbauth.write_netrc_auth(host=wandb.Settings().base_url, api_key=KEY)
    assert wandb_state().mode == "online"


@pytest.mark.parametrize(
    ("environment", "arguments", "expected"),
    [
        ({}, {}, None),
        ({}, {"asked": True}, "offline"),
        ({"WANDB_SWEEP_ID": "sweep"}, {}, "offline"),
        ({"WANDB_MODE": "online"}, {}, "offline"),
        ({"WANDB_MODE": "offline"}, {}, "offline"),
        ({"WANDB_API_KEY": "short"}, {}, None),
        ({"WANDB_API_KEY": KEY}, {}, "online"),
        ({"WANDB_API_KEY": KEY}, {"asked": False}, None),
        ({"WANDB_API_KEY": KEY, "WANDB_MODE": "disabled"}, {"asked": True}, None),
        ({"WANDB_API_KEY": KEY}, {"is_own_file": True}, None),
        ({"WANDB_API_KEY": KEY}, {"is_own_file": True, "asked": True}, "online"),
        ({"WANDB_API_KEY": KEY, "WANDB_SWEEP_ID": "sweep"}, {"is_own_file": True}, "online"),
    ],
)
def test_wandb_is_used_on_request_and_never_waits_for_a_login(no_process, environment, arguments, expected):
    os.environ.update(environment)
    assert wandb_state(**arguments).mode == expected


@pytest.mark.parametrize(("name", "expected"), [("offline", "offline"), ("disabled", None), ("enabled", "online")])
def test_wandbs_own_switches_win(no_process, name, expected):
    os.environ["WANDB_API_KEY"] = KEY
    assert wandb_state(asked=True).mode == "online"
    command(name)
    assert wandb_state(asked=True).mode == expected


def test_a_programs_own_session_decides_and_stays_open(no_process):
    os.environ["WANDB_API_KEY"] = KEY
    session = wandb.setup(wandb.Settings(mode="disabled"))
    assert wandb_state(asked=True).mode is None
    assert wandb_setup.singleton() is session


def test_a_run_says_why_it_does_not_log(fit, no_process, caplog):
    assert not list(fit(*SHORT).glob("wandb*"))
    [line] = said(caplog)
    assert line.startswith("Not logging to W&B: you are not logged in")


def test_wrong_settings_do_not_end_a_run(fit, no_process, caplog):
    os.environ["WANDB_MODE"] = "sideways"
    assert is_whole(fit(*SHORT))
    assert "refuses its settings" in said(caplog)[0]


def test_a_self_hosted_login_logs_to_the_project_in_wandbs_settings(fit, server):
    command("init", "--project", "theirs")
    run = fit(*SHORT)
    assert (server.project, server.run_id) == ("theirs", (run / "wandb_id").read_text())
    assert "validation/accuracy" in json.dumps(server.stream)
    assert server.stream[-1]["complete"]
    assert is_whole(run)


def test_the_launchers_sweep_goes_to_the_project_in_wandbs_settings(server):
    command("init", "--project", "theirs")
    remote._create(remote.sweep_config("grid", [Path("trial.json")]))
    assert server.project == os.environ["WANDB_PROJECT"] == "theirs"


def test_generated_texts_are_logged_as_a_table(fit, generator_dir):
    os.environ["WANDB_MODE"] = "offline"
    run = fit("samsum", *SHORT[1:], f"--model.backbone={generator_dir('t5')}", "--data.max_new_tokens=4")
    [table] = (json.loads(path.read_text()) for path in run.glob("wandb/offline-run-*/files/media/table/samples*"))
    assert table["columns"] == ["source", "target", "output"]
    assert [row[1][:12] for row in table["data"]] == ["the film was"] * 4


def test_a_refused_key_falls_back_to_offline(fit, server, caplog):
    server.refuses = True
    run = fit(*SHORT)
    assert said(caplog)[-1].startswith("Logging to W&B offline: its online run did not start")
    [path] = run.glob("wandb/offline-run-*/*.wandb")
    assert any(record.HasField("artifact") for record in offline_records(path))
    assert is_whole(run)


@pytest.mark.parametrize("name", ["log", "log_artifact", "finish"])
def test_an_error_of_wandbs_loses_nothing(fit, monkeypatch, caplog, name):
    def fail(*_, **__):
        raise wandb.errors.CommError("gone")

    os.environ["WANDB_MODE"] = "offline"
    monkeypatch.setattr(wandb.Run, name, fail)
    assert is_whole(fit(*SHORT))
    assert sum("W&B failed (gone)" in line for line in said(caplog)) == 1


def test_the_death_of_wandbs_service_loses_nothing(fit, caplog):
    os.environ["WANDB_MODE"] = "offline"
    assert is_whole(fit(*SHORT, "--trainer.callbacks=" + json.dumps([{"class_path": f"{__name__}.KillService"}])))
    assert "W&B failed" in said(caplog)[-1]
    assert wandb.run is None
    assert list(fit(*SHORT).glob("wandb/offline-run-*/*.wandb"))


@pytest.mark.parametrize("stopped", [False, True])
def test_only_a_trial_that_was_not_stopped_asks_to_be_requeued(fit, server, stopped):
    os.environ.update(WANDB_SWEEP_ID="sweep", WANDB_RUN_ID="trial", WANDB_PROJECT="project")
    server.stopped = stopped
    with pytest.raises(SystemExit, match="143"):
        fit(*SHORT, callback("Crash", step=0, signal_name="SIGTERM"), run_dir=Path("run"))
    assert Path("run/checkpoints/last.ckpt").is_file()
    assert server.stream[-1]["exitcode"] == 1
    assert any(request.get("preempting") for request in server.stream) != stopped
