"""What tests of sweeps put inside a trial, and read from its folder."""

import json
import os
import signal
import sys
import time
from pathlib import Path

from lightning import Callback

from mvp_lightning import configs

GRIDS = [path for path in sorted(configs.shipped("sweeps").glob("*.yaml")) if path.stem != "search"]


def finished(out):
    return {path.parent: path.stat().st_mtime_ns for path in out.glob("*/metrics.json")}


def setting(run, key):
    return configs.flatten(configs.read_yaml(run / "config.yaml"))[key]


class Hold(Callback):
    """In the first attempt, writes the process id, and holds a step until a second after SIGTERM."""

    def __init__(self, file: str, step: int = 0):
        self.file, self.step = Path(file), step

    def on_train_batch_start(self, trainer, *_):
        if self.file.exists() or trainer.global_step < self.step:
            return
        received = []
        handler = signal.signal(signal.SIGTERM, lambda *args: received.append(args))
        self.file.write_text(f"{os.getpid()}\n")
        until(lambda: received)
        time.sleep(1)
        signal.signal(signal.SIGTERM, handler)
        handler(*received[0])


class Arguments(Callback):
    def __init__(self, file: str):
        Path(file).write_text(json.dumps(sys.argv))


def callback(name, file):
    return "--trainer.callbacks=" + json.dumps([{"class_path": f"{__name__}.{name}", "init_args": {"file": str(file)}}])


def until(condition, seconds=200):
    for _ in range(seconds * 20):
        if condition():
            return
        time.sleep(0.05)
    raise TimeoutError
