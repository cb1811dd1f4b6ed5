"""`Predictor` with many packs, and peft with many LoRAs."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import cycle, islice
from typing import Any

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModel, AutoTokenizer

from benchmarks.turns import in_turns
from benchmarks.workload import DEVICE, DTYPE, best_seconds
from mvp_lightning import Predictor

MIXED_PACKS = 8
BATCH = 32


def largest_gap(ours: Sequence[dict[str, Any]], theirs: Sequence[dict[str, Any]]) -> float:
    pairs = zip(ours, theirs, strict=True)
    gaps = [abs(a["scores"][label] - b["scores"][label]) for a, b in pairs for label in a["scores"]]
    return float(np.nan_to_num(gaps, nan=np.inf).max())


def in_turn(names: Sequence[str], count: int) -> list[str]:
    return list(islice(cycle(names), count))


def shared_text(predictor: Predictor, texts: list[str], turns: int) -> dict[str, Any]:
    """The packs have one shape, so one pack's pass, another's in each turn, gives the time of all their passes."""
    together, apart, names = list[Any](), dict[str, Any](), cycle(predictor.tasks)
    cases = {
        "together": lambda: together.append(predictor.predict(texts)),
        "alone": lambda: apart.update({(name := next(names)): predictor.predict(texts, name)}),
    }
    rates = _rates(cases, len(texts), turns)
    gap = max(largest_gap([row[name] for row in together[0]], apart[name]) for name in apart)
    return rates | {"apart": [rate / len(predictor.tasks) for rate in rates["alone"]], "gap": gap}


def mixed_batch(predictor: Predictor, texts: list[str], turns: int) -> dict[str, list[float]]:
    names = predictor.tasks[:MIXED_PACKS]
    return _mixed_rates(lambda tasks: predictor.predict(texts, tasks), names, len(texts), turns)


@torch.inference_mode()
def mixed_lora(backbone: str, texts: list[str], turns: int) -> dict[str, list[float]]:
    """In batches sorted by length. The encoder alone is timed, since peft cannot mix RoBERTa's classification heads."""
    tokenizer, names = AutoTokenizer.from_pretrained(backbone), [f"task{at}" for at in range(MIXED_PACKS)]
    config = LoraConfig(r=8, target_modules=["query", "value"])
    model = get_peft_model(AutoModel.from_pretrained(backbone, dtype=DTYPE), config, names[0])
    for name in names[1:]:
        model.add_adapter(name, config)
    model.to(DEVICE).eval()
    texts = sorted(texts, key=lambda text: len(tokenizer.encode(text)))

    def predict(tasks: list[str]) -> None:
        for at in range(0, len(texts), BATCH):
            batch = tokenizer(texts[at : at + BATCH], padding=True, return_tensors="pt").to(DEVICE)
            mixing = {"adapter_names": tasks[at : at + BATCH]} if len(set(tasks)) > 1 else {}
            model(**batch, **mixing).last_hidden_state[:, 0, 0].tolist()

    return _mixed_rates(predict, names, len(texts), turns)


def _mixed_rates(
    predict: Callable[[list[str]], object], names: list[str], rows: int, turns: int
) -> dict[str, list[float]]:
    cases = {"one": lambda: predict(names[:1] * rows), "mixed": lambda: predict(in_turn(names, rows))}
    return _rates(cases, rows, turns)


def _rates(cases: Mapping[str, Callable[[], object]], rows: int, turns: int) -> dict[str, list[float]]:
    seconds = in_turns({name: partial(best_seconds, work, 1) for name, work in cases.items()}, turns)
    return {name: [rows / each for each in own] for name, own in seconds.items()}
