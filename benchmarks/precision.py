"""How many answers each number format changes, for each family and kind of task: `python -m benchmarks.precision`.

This decides `KEEPS_ANSWERS` and `needs_fp32`. Finished cases are kept in `--out`, so a broken run goes on.
"""

import argparse
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

import torch
from torch import nn

from benchmarks.turns import table
from benchmarks.workload import DEVICE, trained
from mvp_lightning import Predictor, atomic
from mvp_lightning.backbone.precision import KEEPS_ANSWERS
from mvp_lightning.backbone.products import has_onednn
from mvp_lightning.data.sources import Source, sample_order
from mvp_lightning.kinds import Prediction
from mvp_lightning.packs.batches import BatchResult, Request
from mvp_lightning.packs.evaluation import Evaluation
from mvp_lightning.runs.records import data_options

ROBERTA, MPNET = "FacebookAI/roberta-base", "sentence-transformers/all-mpnet-base-v2"
SAME_VALUE = 0.05
"""Two predictions of STS-B count as the same within this, which is 1% of its scale."""


class Case(NamedTuple):
    backbone: str
    benchmark: str = "mnli"
    method: str = "fast"
    train_rows: int = 1000
    scored_rows: int = 1000


CASES = {
    "RoBERTa": Case(ROBERTA),
    "MPNet": Case(MPNET),
    "BERT": Case("sentence-transformers/all-MiniLM-L6-v2"),
    "DistilBERT": Case("distilbert/distilbert-base-uncased"),
    "BART": Case("facebook/bart-base"),
    "T5": Case("google-t5/t5-small"),
    "GPT-2": Case("distilbert/distilgpt2"),
    "ModernBERT": Case("answerdotai/ModernBERT-base"),
    "Llama": Case("HuggingFaceTB/SmolLM2-135M-Instruct"),
    "Heads at several depths": Case(MPNET, "sst2", "depths"),
    "Several labels": Case(ROBERTA, "go_emotions", train_rows=2000),
    "Regression": Case(ROBERTA, "stsb"),
    "Multiple choice": Case(ROBERTA, "codah", train_rows=500, scored_rows=500),
    "Tagging": Case(ROBERTA, "wnut_17", "steered"),
    "Question answering": Case(ROBERTA, "squad", "steered", 800, 400),
    "Generation": Case("google-t5/t5-small", "multi30k", "steered", 200, 300),
}


def measure(case: Case, run_dir: Path) -> dict[str, dict[str, Any]]:
    settings = {"model.backbone": case.backbone, "data.train_rows": case.train_rows, "data.splits": []}
    brief = {"data.selection_rows": 16, "trainer.max_epochs": 1, "cache.disk_gb": 0}
    trained(run_dir, case.benchmark, f"method/{case.method}", settings | brief)
    options = data_options(case.benchmark)
    [label] = options.label_columns
    split = Source(case.benchmark, options.hub).load(options.splits[0], [*options.inputs.columns, label])
    rows = split.select(sample_order(len(split), 0)[: case.scored_rows]).to_list()
    found = {name: _answers(predictor, rows, label) for name, predictor in _predictors(run_dir)}
    exact = found["fp32"][1]
    return {
        name: {"metrics": metrics, "changed": 100 * mean(_changes(exact, predictions))}
        for name, (metrics, predictions) in found.items()
    }


def _predictors(run_dir: Path) -> Iterator[tuple[str, Predictor]]:
    yield "fp32", (exact := Predictor.load(run_dir, fp32=True))
    if (half := Predictor.load(run_dir, mixed_precision=True)).pack().dtype != torch.float32:
        yield {torch.bfloat16: "bf16", torch.float16: "fp16"}[half.pack().dtype], half
    if exact.pack().generates:
        return
    model_type = exact.pack().model.backbone.config.model_type
    if has_onednn(DEVICE) and model_type != "gpt2":  # It has no plain linear layers.
        yield "int8", Predictor.load(run_dir, int8=True)
    if DEVICE.type == "cpu" and model_type in KEEPS_ANSWERS[torch.float16] and exact.pack().manifest.name == "mnli":
        yield "fp16, simulated", _rounded_to_fp16(Predictor.load(run_dir, fp32=True))


def _rounded_to_fp16(predictor: Predictor) -> Predictor:
    """Few CPUs have fp16. So each product's weights, inputs and outputs are rounded to it, and overflow as it would."""
    for layer in predictor.pack().model.backbone.network.modules():
        if isinstance(layer, nn.Linear):
            layer.weight.data = layer.weight.half().float()
            layer.register_forward_pre_hook(lambda _, inputs: inputs[0].half().float())
            layer.register_forward_hook(lambda _, inputs, output: output.half().float())
    return predictor


def _answers(predictor: Predictor, rows: list[Any], label: str) -> tuple[dict[str, float], list[Prediction]]:
    """Returns the metrics and the predictions, from one pass."""
    pack, predictions = predictor.pack(), dict[int, Prediction]()

    def answer(requests: Iterable[Request]) -> Iterator[BatchResult]:
        for result in predictor.run(requests, stop_early=False):
            decoded = pack.model.predictions(result.answers, result.examples)
            predictions.update(zip((request.key for request in result.requests), decoded, strict=True))
            yield result

    metrics = Evaluation(pack, 0, 0, None).run(((at, row, row[label]) for at, row in enumerate(rows)), answer)
    return metrics, [predictions[at] for at in sorted(predictions)]


def _changes(exact: list[Prediction], rounded: list[Prediction]) -> Iterator[bool]:
    """For each row, or in tagging for each word."""
    for one, other in zip(exact, rounded, strict=True):
        if "tags" in one:
            yield from (tag != own for tag, own in zip(one["tags"], other["tags"], strict=True))
        elif "value" in one:
            yield abs(one["value"] - other["value"]) > SAME_VALUE
        else:
            yield any(one.get(key) != other.get(key) for key in ("label", "labels", "answer", "text"))


def report(results: dict[str, Any]) -> str:
    formats = list(dict.fromkeys(name for own in results.values() for name in own if name != "fp32"))
    rows, moves = [], {name: list[float]() for name in formats}
    for case, own in results.items():
        metric, exact = next(iter(own["fp32"]["metrics"].items()))
        cells = []
        for name in formats:
            if name in own:
                moves[name].append(move := 100 * (own[name]["metrics"][metric] - exact))
            cells.append(f"{own[name]['changed']:.1f}% ({move:+.1f})" if name in own else "")
        rows.append([case, CASES[case].benchmark, f"{metric} {100 * exact:.1f}", *cells])
    rows.append(["Mean size of the change", "", "", *(f"({mean(map(abs, own)):.2f})" for own in moves.values())])
    return table(["Answers that change (and the score)", "Benchmark", "In fp32", *formats], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/bench/precision"))
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    args, results = parser.parse_args(), {}
    for name in args.cases:
        if not (file := args.out / f"{name}.json").is_file():
            atomic.write_json(file, measure(CASES[name], args.out / name))
        results[name] = json.loads(file.read_text())
    print(report(results))


if __name__ == "__main__":
    main()
