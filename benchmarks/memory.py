"""The memory that a steered step takes on a random Llama: `python -m benchmarks.memory`.

Each case is a process of its own, which loads the model and takes one step under a `Trainer`. The libraries' memory is
the peak of the same step on a tiny Llama.
"""

import argparse
import json
import logging
import multiprocessing
import os
import random
import string
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from lightning import Trainer
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, LlamaConfig

from benchmarks.turns import table
from benchmarks.workload import BATCH, DEVICE, peak_gb
from mvp_lightning import MVPDataModule, MVPModule
from mvp_lightning.backbone.precision import best_precision
from mvp_lightning.backbone.tiny import write_tiny_backbone
from mvp_lightning.runs.placement import device_name

TOKENS = 32
_KEYS = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_key_value_heads", "vocab_size")
SHAPES: dict[str, dict[str, Any]] = {
    "tiny": dict(zip(_KEYS, (2, 64, 128, 8, 512), strict=True)),
    "1B": dict(zip(_KEYS, (16, 2048, 8192, 8, 128256), strict=True)) | {"tie_word_embeddings": True},
    "7B": dict(zip(_KEYS, (32, 4096, 11008, 32, 32000), strict=True)),
}
"""The last two are those of Llama 3.2 1B and Llama 2 7B."""


def write_llama(folder: Path, size: str) -> None:
    """Writes a file for each tensor, so that the model is never in memory as a whole."""
    write_tiny_backbone(folder, [])  # For its tokenizer, which has a token for each byte.
    (folder / "model.safetensors").unlink()
    config = LlamaConfig(**SHAPES[size], num_attention_heads=32, dtype="bfloat16")
    config.save_pretrained(folder)
    with torch.device("meta"):
        shapes = {name: weight.shape for name, weight in AutoModelForCausalLM.from_config(config).named_parameters()}
    files = {name: f"model-{at:05}.safetensors" for at, name in enumerate(shapes)}
    for name, shape in shapes.items():
        weight = torch.empty(shape).uniform_(-0.03, 0.03) if len(shape) > 1 else torch.ones(shape)
        save_file({name: weight.bfloat16()}, folder / files[name], {"format": "pt"})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))


def step_peak_gb(folder: Path, precision: str, checkpointing: bool) -> float:
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    letters = random.Random(0).choices
    rows = [("".join(letters(string.ascii_lowercase, k=TOKENS)), "ab"[at % 2]) for at in range(2 * BATCH)]
    data = MVPDataModule(pd.DataFrame(rows, columns=["text", "label"]), batch_size=BATCH, max_length=TOKENS)
    module = MVPModule(folder, "steered", fit_head=False, activation_checkpointing=checkpointing)
    quiet: Any = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    placement: Any = {"accelerator": DEVICE.type, "devices": 1, "precision": precision}
    Trainer(max_steps=1, limit_val_batches=0, **placement, **quiet).fit(module, data)
    if not module.method.get_parameter("edits.up").grad.any():  # type: ignore[union-attr]
        raise RuntimeError("The step gave the edits no gradient.")
    return peak_gb()


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def report(size: str, precisions: list[str], scratch: Path | None) -> str:
    rows = []
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        tiny, large = Path(name) / "tiny", Path(name) / "large"
        write_llama(tiny, "tiny")
        in_new_process(write_llama, large, size)  # A process inherits its parent's peak.
        on_disk = sum(file.stat().st_size for file in large.glob("*.safetensors")) / 1e9
        libraries = in_new_process(step_peak_gb, tiny, precisions[0], False)
        for precision in precisions:
            for checkpointing in (False, True):
                peak = in_new_process(step_peak_gb, large, precision, checkpointing)
                rows.append([precision, str(checkpointing), f"{peak:.2f}", f"{(peak - libraries) / on_disk:.2f}x"])
    header = ["Precision", "Checkpointing", "Peak, GB", "Less the libraries, over the size on disk"]
    return (
        f"A {size} Llama in bf16, {on_disk:.2f} GB on disk, on {device_name(DEVICE)}. A batch has {BATCH} rows of "
        f"{TOKENS} tokens. The libraries take {libraries:.2f} GB.\n\n{table(header, rows)}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SHAPES, default="1B")
    parser.add_argument("--precisions", nargs="+", default=[best_precision(DEVICE.type)])
    parser.add_argument("--scratch", type=Path, help="A folder on a disk with room for the model.")
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    print(report(**vars(parser.parse_args())))
