"""Our recipes as users train them: `mvp fit` with its logging, its checkpoints and an empty cache."""

import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from lightning.pytorch.callbacks import LambdaCallback

from benchmarks.workload import BATCH, Workload, peak_gb
from mvp_lightning.config.stacking import Stack
from mvp_lightning.data.sources import sample_order
from mvp_lightning.runs.opening import identity_of
from mvp_lightning.runs.outputs import train_and_write
from mvp_lightning.runs.planning import plan_runs
from mvp_lightning.runs.run import Run


def measure(name: str, work: Workload, flags: Sequence[str] = ()) -> dict[str, Any]:
    """`name` is a file in configs/method."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, rows, batch_size = Path(scratch), work.rows, len(work.batches[0])
        os.environ.update(MVP_CACHE_DIR=scratch, WANDB_MODE="disabled")
        _write_splits(folder, work)
        args = [
            *(f"--config={work.benchmark}", f"--config=method/{name}", f"--model.backbone={work.backbone}"),
            *(f"--data.folder={folder}", f"--data.train_rows={len(rows)}", f"--data.batch_size={batch_size}"),
            f"--config={json.dumps({'data': {'splits': ['validation']}, 'trainer': {'devices': 1}})}",
            *(f"--trainer.max_epochs={work.epochs}", "--trainer.enable_progress_bar=false", *flags),
        ]
        seconds: list[float] = []
        timer = LambdaCallback(on_train_epoch_end=lambda *_: seconds.append(run.module.curves.seconds))
        [plan] = plan_runs(Stack({"run_dir": folder / "run"}, flags=args))
        run = Run(plan.request, plan.run_dir, [timer])
        run.load()
        warm_up = run.data.train.take(run.data.train.lengths.argsort()[-BATCH:])  # Not through the cache.
        run.module.model.to(run.trainer.strategy.root_device)(warm_up).mixed.sum().backward()
        run.module.model.zero_grad()
        train_and_write(run, identity_of(run))
        return {"seconds": seconds, "peak_gb": peak_gb()}


def _write_splits(folder: Path, work: Workload) -> None:
    """One spare row stands where the run takes its selection row from, so that it trains on exactly the workload."""
    rows = work.rows
    spare = rows[-1] | dict.fromkeys(work.inputs.columns, "a")
    rows.insert(int(sample_order(len(rows) + 1, work.options.sample_seed)[0]), spare)
    pq.write_table(pa.Table.from_pylist(rows), folder / "train.parquet")
    pq.write_table(pa.Table.from_pylist([spare]), folder / "validation.parquet")
