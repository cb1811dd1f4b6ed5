"""A pack: a trained task without its backbone."""

import json
import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from mvp_lightning.atomic import staged
from mvp_lightning.data.batching import Indices, sorted_batches
from mvp_lightning.data.inputs import Inputs
from mvp_lightning.data.template import Encoder
from mvp_lightning.errors import MVPError, first_line
from mvp_lightning.model.backbone import Backbone
from mvp_lightning.model.catalog import build_method, modules_needed
from mvp_lightning.packs.manifest import CARD, MANIFEST, OWN_BACKBONE, Manifest, damaged, pack_folder, read_manifest
from mvp_lightning.packs.weights import read_weights, write_weights
from mvp_lightning.tasks.classification import Classification
from mvp_lightning.tasks.task_model import Output, TaskModel

log = logging.getLogger(__name__)


class Pack:
    """A pack that has been read and checked. `attach` puts it on a backbone."""

    def __init__(self, path: str | Path, plugins: Collection[str] = ()) -> None:
        self.folder = pack_folder(path)
        self.manifest = read_manifest(self.folder)
        self.inputs = Inputs(self.manifest.fields)
        self._state = read_weights(self.folder, self.manifest)
        try:
            if unnamed := sorted(modules_needed(self.manifest.method) - set(plugins)):
                raise MVPError(
                    f"The pack {self.folder} was made with code from the module '{unnamed[0]}'. "
                    f"If you trust that module, pass --plugin {unnamed[0]} (in Python, plugins=['{unnamed[0]}'])."
                )
            self.method = build_method(self.manifest.method)
        except (KeyError, TypeError, AttributeError) as error:
            raise damaged(self.folder, f"its method cannot be built ({first_line(error)})") from error

    @property
    def is_own_backbone(self) -> bool:
        return self.manifest.method["name"] == "full"

    def attach(self, backbone: Backbone, dtype: torch.dtype) -> None:
        manifest, self._dtype = self.manifest, dtype
        task = Classification(backbone.dim, manifest.labels, manifest.label_words)
        self.model = TaskModel(backbone, self.method, task).eval()
        self.encoder = Encoder(backbone.tokenizer, self.inputs, manifest.template, manifest.max_length)
        try:
            self.model.load_trained_state(self._state)
        except RuntimeError as error:
            raise damaged(self.folder, f"its weights do not fit what {MANIFEST} describes") from error
        del self._state

    def run(self, rows: Sequence[Any], batch_size: int) -> Iterator[tuple[Indices, Output]]:
        """Outputs in batches of similar length, each with its rows' places in `rows`."""
        if batch_size < 1:
            raise MVPError(f"The batch size must be at least 1, not {batch_size}.")
        tokens, cut = self.encoder([self.inputs.texts(row) for row in rows])
        if any(cut):
            log.warning("%d of %d texts were cut to fit %d tokens.", sum(cut), len(cut), self.manifest.max_length)
        device_type = self.model.backbone.device.type
        for batch in sorted_batches(np.array([len(row.ids) for row in tokens]), batch_size):
            with torch.inference_mode(), torch.autocast(device_type, self._dtype, self._dtype != torch.float32):
                output = self.model([tokens[index] for index in batch])
            yield batch, output


def write_pack(folder: Path, manifest: Manifest, model: TaskModel, results: Mapping[str, Any]) -> None:
    with staged(folder) as draft:
        draft.mkdir()
        state = model.trained_state()
        if manifest.method["name"] == "full":
            state = model.state_dict()
            model.backbone.config.save_pretrained(draft / OWN_BACKBONE)
            model.backbone.tokenizer.save_pretrained(draft / OWN_BACKBONE)
        manifest = manifest.model_copy(update={"weights_digest": write_weights(draft, state)})
        (draft / MANIFEST).write_text(manifest.model_dump_json(indent=2) + "\n", encoding="utf-8")
        (draft / CARD).write_text(_model_card(manifest, results), encoding="utf-8")


def _model_card(manifest: Manifest, results: Mapping[str, Any]) -> str:
    """Whatever a user wrote goes inside the code block, one JSON value a line, where it cannot become markup."""
    header = {"library_name": "mvp-lightning", "pipeline_tag": "text-classification"}
    if manifest.backbone.revision:
        header["base_model"] = manifest.backbone.name
    facts = {
        **manifest.model_dump(include={"name", "method", "fields", "template", "labels", "label_words"}),
        "backbone": manifest.backbone.name,
        "trained weights": results["parameters"]["trainable"],
        "training rows": results["train"]["rows"],
        **{f"scores on {split}": scores for split, scores in results["metrics"].items()},
    }
    lines = "\n".join(f"    {name}: {json.dumps(value, ensure_ascii=False)}" for name, value in facts.items())
    return (
        f"---\n{yaml.safe_dump(header)}---\n\n# A classifier trained with mvp-lightning\n\n{lines}\n\n"
        "Label a file with it:\n\n    mvp predict --pack THIS_FOLDER --input FILE\n"
    )
