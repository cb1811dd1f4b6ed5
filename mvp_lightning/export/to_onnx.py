"""One pack and its backbone as an ONNX model, with all that a program needs to tokenise for it."""

import logging
import warnings
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from mvp_lightning.atomic import write_json
from mvp_lightning.errors import MVPError
from mvp_lightning.export.padded import PaddedModel
from mvp_lightning.packs.loading import LoadedPacks
from mvp_lightning.packs.pack import Pack
from mvp_lightning.tokens import Tokens

log = logging.getLogger(__name__)
MODEL, TASK = "model.onnx", "task.json"
TOLERANCE = 1e-4
_TRACED = ["The first row is the longer of the two.", "A second."]
_CHECKED = ["Good.", "These rows differ from the traced ones in their number and in their lengths. " * 3, "It will do"]


def write(loaded: LoadedPacks, out: Path) -> None:
    [(name, pack)] = loaded.packs.items()
    model, example = PaddedModel(pack.model, pack.encoder.mask_id).eval(), padded_inputs(_rows(pack, _TRACED))
    outputs = [str(pack.model.task.onnx_output), "gate"]
    if pack.model.stops_early():
        log.warning("An ONNX model has no exits: every row goes to full depth, as with --max_disagreement 0.")
    log.info("Tracing the model, which can take a minute.")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # They are about torch's internals.
        torch.onnx.export(
            model,
            tuple(example.values()),
            out / MODEL,
            input_names=list(example),
            output_names=outputs,
            dynamic_shapes=[{0: "batch", 1: "length"}] * len(example),
            dynamo=True,
            verbose=False,
        )
    _check(pack, out / MODEL)
    pack.model.backbone.tokenizer.backend_tokenizer.no_truncation()
    pack.model.backbone.tokenizer.save_pretrained(out)
    facts = pack.manifest.model_dump(include={"task", "fields", "template", "text_prefix", "max_length", "labels"})
    facts |= {"thresholds": pack.manifest.thresholds} if pack.manifest.thresholds else {}
    write_json(
        out / TASK,
        {"name": name, **facts, "pieces": pack.encoder.pieces(), "inputs": list(example), "outputs": outputs},
    )


def padded_inputs(rows: list[Tokens]) -> dict[str, Tensor]:
    ids = pad_sequence([torch.tensor(row.ids) for row in rows], True)
    lengths, seconds = torch.tensor([[len(row.ids), row.second_at] for row in rows]).T
    places = torch.arange(ids.shape[1])
    inputs = {"input_ids": ids, "attention_mask": (places < lengths[:, None]).long()}
    return inputs | ({"token_type_ids": (places >= seconds[:, None]).long()} if seconds.any() else {})


def _rows(pack: Pack, texts: list[str]) -> list[Tokens]:
    return pack.encoder([(text,) * len(pack.inputs.fields) for text in texts])[0]


@torch.no_grad()
def _check(pack: Pack, path: Path) -> None:
    import onnxruntime

    rows, task = _rows(pack, _CHECKED), pack.model.task
    inputs = {name: tensor.numpy() for name, tensor in padded_inputs(rows).items()}
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    found = torch.from_numpy(session.run(None, inputs)[0])
    wanted = task.exported(pack.model(rows).mixed)
    if not (gap := float((found - wanted).abs().max()) / task.exported_scale()) <= TOLERANCE:
        raise MVPError(f"ONNX Runtime differs from the pack by {gap:.1e}, so nothing was written.")
