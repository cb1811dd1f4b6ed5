"""Processes that end when the sweep that started them does, however it ends."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

STOPPED = (128 + signal.SIGTERM, -signal.SIGTERM)
"""The exit codes of a process that was asked to stop."""


def start_function(work: Callable[[], None], environment: Mapping[str, str], log: Path) -> BaseProcess:
    """Forked from a process that has imported the libraries, where that is possible and safe. On macOS it is not."""
    if sys.platform == "darwin" or "forkserver" not in multiprocessing.get_all_start_methods():
        return _start(multiprocessing.get_context("spawn"), work, environment, log)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([f"{__package__}.fork_server"])
    return _start(context, work, environment, log)


def start_command(command: Sequence[str], environment: Mapping[str, str], log: Path | None = None) -> BaseProcess:
    return _start(multiprocessing.get_context("spawn"), partial(_supervise, command), environment, log)


def stop(processes: Iterable[BaseProcess]) -> None:
    """Waits for them, since a trial saves a checkpoint first."""
    processes = list(processes)
    for process in processes:
        process.terminate()
    for process in processes:
        process.join()


def _start(context: Any, work: Callable[[], None], environment: Mapping[str, str], log: Path | None) -> BaseProcess:
    process = context.Process(target=_main, args=(work, {**os.environ, **environment}, log))
    process.start()
    return process


def _main(work: Callable[[], None], environment: Mapping[str, str], log: Path | None) -> None:
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])  # See fork_server.py.
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    os.environ.clear()
    os.environ.update(environment)
    if log:
        sys.stdout = sys.stderr = log.open("a", buffering=1, encoding="utf-8", errors="backslashreplace")
        for stream in (1, 2):
            os.dup2(sys.stdout.fileno(), stream)
    work()


def _stop_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        signal.raise_signal(signal.SIGTERM)  # On Windows, `os.kill` would pass over the handler.


def _supervise(command: Sequence[str]) -> None:
    """Passes a request to stop on to the command, and exits as it does."""
    requests: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: requests.append(number))
    process = subprocess.Popen(command)
    while process.poll() is None and not requests:
        time.sleep(0.1)
    process.terminate()
    sys.exit(code if (code := process.wait()) >= 0 else 128 - code)
