"""The peers in prediction: one classifier on the frozen backbone, in transformers, OpenVINO and ONNX Runtime."""

import warnings
from collections.abc import Callable, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegressionCV
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer

from benchmarks.workload import DEVICE, DTYPE, MAX_LENGTH
from mvp_lightning.data.batching import sorted_batches

BATCH = 32
CALIBRATION_ROWS = 300
"""NNCF's own default."""
Predict = Callable[[Sequence[str]], list[str]]
"""From texts to their labels."""


class Classifier(nn.Module):
    """A linear head on the mean of the final states."""

    def __init__(self, backbone: str, classes: int) -> None:
        super().__init__()
        self.encoder = AutoModel.from_pretrained(backbone, dtype=torch.float32)
        self.head = nn.Linear(self.encoder.config.hidden_size, classes)
        self.requires_grad_(False).eval()

    def embed(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        states = self.encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state.float()
        return (states * attention_mask[..., None]).sum(1) / attention_mask.sum(1, keepdim=True)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.head(self.embed(input_ids, attention_mask))


class Peers:
    """Each method returns a contender. The head is fitted to these rows. It and the exports are kept in `folder`."""

    def __init__(self, backbone: str, texts: Sequence[str], labels: Sequence[str], folder: Path) -> None:
        self._tokenizer, self._texts, self._folder = AutoTokenizer.from_pretrained(backbone), texts, folder
        self._names = sorted(set(labels))
        self._model = Classifier(backbone, len(self._names))
        self._example = self._pad(self._tokenizer(["One short row", "Two"])["input_ids"], "pt")
        if not (head := folder / "head.pt").is_file():
            folder.mkdir(parents=True, exist_ok=True)
            fitted = LogisticRegressionCV(max_iter=1000).fit(self._in_torch(self._cast().embed, texts), labels)
            torch.save({"weight": torch.tensor(fitted.coef_), "bias": torch.tensor(fitted.intercept_)}, head)
        self._model.head.load_state_dict(torch.load(head))

    def transformers(self) -> Predict:
        """With the encoder cast to the device's best precision."""
        model = self._cast()
        return lambda texts: self._labels(self._in_torch(model, texts))

    def openvino(self, int8: bool = False) -> Predict:
        """At its defaults, which choose bf16 where the CPU has it. Its int8 is NNCF's, for transformers."""
        import nncf
        import openvino

        if not (file := self._folder / f"openvino_{'int8' if int8 else 'plain'}.xml").is_file():
            shapes = [(name, [-1, -1]) for name in self._example]
            with warnings.catch_warnings(action="ignore"):
                model = openvino.convert_model(self._model, example_input=self._example, input=shapes)
            if int8:
                rows = [self._pad([ids], "np") for ids in self._tokenise(self._texts[:CALIBRATION_ROWS])]
                model = nncf.quantize(model, nncf.Dataset(rows), model_type=nncf.ModelType.TRANSFORMER)
            openvino.save_model(model, file, compress_to_fp16=False)
        compiled = openvino.compile_model(file, "CPU")
        return lambda texts: self._labels(self._in_batches(lambda batch: compiled(batch)[0], texts, "np"))

    def onnx_runtime_int8(self) -> Predict:
        """With its dynamic quantisation, a scale for each output, and its default optimisations."""
        import onnx
        from onnxruntime import InferenceSession
        from onnxruntime.quantization import quantize_dynamic

        if not (file := self._folder / "int8.onnx").is_file():
            shapes = {name: {0: "batch", 1: "length"} for name in self._example}
            with warnings.catch_warnings(action="ignore"):
                exported: Any = torch.onnx.export(
                    self._model, (), kwargs=self._example, dynamic_shapes=shapes, verbose=False
                )
            model: onnx.ModelProto = exported.model_proto
            del model.graph.value_info[:]  # The quantiser infers the shapes again, and refuses any that differ.
            quantize_dynamic(model, file, op_types_to_quantize=["MatMul"], per_channel=True)
        session = InferenceSession(file, providers=["CPUExecutionProvider"])
        return lambda texts: self._labels(self._in_batches(lambda batch: session.run(None, batch)[0], texts, "np"))

    def _cast(self) -> Classifier:
        model = deepcopy(self._model).to(DEVICE)
        model.encoder.to(DTYPE)
        return model

    @torch.inference_mode()
    def _in_torch(self, model: Callable[..., Tensor], texts: Sequence[str]) -> np.ndarray:
        def run(batch: dict[str, Tensor]) -> np.ndarray:
            return model(**{name: tensor.to(DEVICE) for name, tensor in batch.items()}).cpu().numpy()

        return self._in_batches(run, texts, "pt")

    def _in_batches(self, run: Callable[[Any], np.ndarray], texts: Sequence[str], tensors: str) -> np.ndarray:
        """The batches are sorted by length, and the outputs are in the texts' order."""
        ids = self._tokenise(texts)
        batches = sorted_batches(np.array(list(map(len, ids))), BATCH)
        outputs = np.concatenate([run(self._pad([ids[at] for at in batch], tensors)) for batch in batches])
        return outputs[np.concatenate(batches).argsort()]

    def _tokenise(self, texts: Sequence[str]) -> list[list[int]]:
        return self._tokenizer(list(texts), truncation=True, max_length=MAX_LENGTH)["input_ids"]

    def _pad(self, ids: list[list[int]], tensors: str) -> dict[str, Any]:
        return dict(self._tokenizer.pad({"input_ids": ids}, return_tensors=tensors))

    def _labels(self, logits: np.ndarray) -> list[str]:
        return [self._names[at] for at in logits.argmax(1)]
