"""Stock transformers and peft, in a bare loop with sorted batches, a fused optimiser and the best precision."""

from typing import Any

import torch
from peft import LoraConfig, PromptTuningConfig, get_peft_model
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from benchmarks.workload import (
    BATCH,
    DEVICE,
    DTYPE,
    MAX_LENGTH,
    Row,
    Workload,
    clock,
    peak_gb,
)

PEFT = {
    "lora": LoraConfig(task_type="SEQ_CLS", r=8, target_modules=["query", "value"]),
    "prompt_50": PromptTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=50),
}


def measure(name: str, work: Workload) -> dict[str, Any]:
    """`name` is a key of `PEFT`, or `full`."""
    options, inputs = work.options, work.inputs
    tokenizer = AutoTokenizer.from_pretrained(work.backbone)
    model = AutoModelForSequenceClassification.from_pretrained(
        work.backbone, num_labels=len(options.labels), dtype=torch.float32, attn_implementation="sdpa"
    )
    model = (get_peft_model(model, PEFT[name]) if name in PEFT else model).to(DEVICE).train()
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], 1e-5, fused=True)
    scaler = torch.amp.GradScaler(enabled=torch.float16 == DTYPE)

    def encode(batch: list[Row]) -> Any:
        texts = zip(*map(inputs.texts, batch), strict=True)
        return tokenizer(*texts, padding=True, truncation=True, max_length=MAX_LENGTH, return_tensors="pt").to(DEVICE)

    def step(batch: dict[str, torch.Tensor]) -> None:
        with torch.autocast(DEVICE.type, DTYPE, enabled=torch.float32 != DTYPE):
            loss = model(**batch).loss
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()

    labels = [torch.tensor([row[options.label_columns[0]] for row in batch], device=DEVICE) for batch in work.batches]
    batches = [{**encode(batch), "labels": label} for batch, label in zip(work.batches, labels, strict=True)]
    step({key: tensor[:BATCH] for key, tensor in batches[0].items()})  # Warms up on the longest rows.
    start, seconds = clock(), []
    for _ in range(work.epochs):
        for batch in batches:
            step(batch)
        seconds.append(clock() - start)
    return {"seconds": seconds, "peak_gb": peak_gb()}
