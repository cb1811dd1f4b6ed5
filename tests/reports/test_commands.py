import subprocess
import sys

import pytest


@pytest.mark.parametrize("command", ["report", "sweep", "analyze"])
def test_help_imports_nothing_heavy(command):
    args = [sys.executable, "-X", "importtime", "-m", "mvp_lightning", command, "--help"]
    done = subprocess.run(args, capture_output=True, text=True, check=True)
    assert done.stdout.startswith(f"usage: mvp {command}")
    modules = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert modules & {"argparse", "torch", "lightning", "matplotlib", "datasets", "pandas", "wandb"} == {"argparse"}
