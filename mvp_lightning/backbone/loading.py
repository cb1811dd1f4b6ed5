"""Loading a Hugging Face model, from the hub or a folder, as a `Backbone`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from safetensors import SafetensorError
from torch import Tensor
from transformers import AutoConfig, AutoTokenizer, GenerationConfig
from transformers.utils import cached_file
from transformers.utils import logging as transformers_logging

from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.backbone.families import family_of
from mvp_lightning.backbone.language_model import LanguageModel
from mvp_lightning.backbone.sentence_encoder import FILES
from mvp_lightning.errors import MVPError, first_line


class ModelFiles:
    """Reads a model's config and tokenizer at once, which is quick, and its weights on `load`."""

    def __init__(self, name: str, revision: str | None = None) -> None:
        self.name, self._asked_revision = name, revision
        with self._reading():
            self.config = AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)
            self.family = family_of(self.config)
            # The hub's cache names a snapshot's folder after its commit.
            self.revision = None if Path(name).is_dir() else self.folder().name
            self.tokenizer = AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=False)
        if not len(self.tokenizer.all_special_ids) < len(self.tokenizer) <= self.config.vocab_size:
            raise MVPError(f"The model '{name}' has no tokenizer that fits it. Save its tokenizer in the same folder.")

    def folder(self) -> Path:
        """Where the files are. A hub model's weights are there once it has been loaded."""
        if Path(self.name).is_dir():
            return Path(self.name)
        return Path(str(cached_file(self.name, "config.json", revision=self._asked_revision))).parent

    def sentence_encoder_files(self) -> dict[str, Path]:
        """Those that the model has. A hub model's are fetched, so prediction does not ask for them."""
        found = {}
        for file in FILES:
            with suppress(OSError):  # How transformers says that there is no such file.
                found[file] = Path(str(cached_file(self.name, file, revision=self.revision)))
        return found

    def load(self, generates: bool = False) -> Backbone:
        with self._reading():
            model, report = (self.family.generator if generates else self.family.loader).from_pretrained(
                self.name,
                revision=self._asked_revision,
                dtype=torch.float32,
                attn_implementation=self.family.implementation,
                output_loading_info=True,
                # Or it fetches kernels from the hub, and those for a model in eval mode need have no gradient.
                use_kernels=False,
            )
        missing, head = sorted(report["missing_keys"]), self.family.head_transform
        has_head = bool(head or self.family.causal) and not any(name.startswith(head or "lm_head.") for name in missing)
        backbone = LanguageModel(model, self.tokenizer) if generates else Backbone(model, self.tokenizer, has_head)
        needed = set(backbone.network.parameters())
        if lost := [name for name, weight in model.named_parameters() if name in missing and weight in needed]:
            whose = "the weights that generation needs" if generates else "its encoder's weights"
            raise MVPError(f"The model '{self.name}' lacks {len(lost)} of {whose}, such as {lost[0]}.")
        return backbone

    def with_weights(self, state: Mapping[str, Tensor], generates: bool = False) -> Backbone:
        """`state` is a `Backbone`'s state dict, which stands in for the model's own weight files."""
        with self._reading():
            model = (self.family.generator if generates else self.family.loader).from_config(
                self.config, dtype=torch.float32, attn_implementation=self.family.implementation
            )
            if generates:
                model.generation_config = GenerationConfig.from_pretrained(self.name)
        if "model.lm_head.weight" in state:  # Flan-T5 has a head of its own, although its config says that it is tied.
            model.lm_head.weight = torch.nn.Parameter(torch.empty_like(model.lm_head.weight))
        is_tied = self.family.causal and self.config.tie_word_embeddings
        has_head = is_tied or any(name.startswith(("head_transform.", "word_rows")) for name in state)
        backbone = LanguageModel(model, self.tokenizer) if generates else Backbone(model, self.tokenizer, has_head)
        backbone.load_state_dict(state)
        return backbone

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """Silences the report on unused weights, which `load` checks, and shortens the hub's errors."""
        verbosity = transformers_logging.get_verbosity()
        transformers_logging.set_verbosity_error()
        try:
            yield
        except MVPError:
            raise
        except (OSError, ValueError, SafetensorError) as error:
            raise MVPError(
                f"Cannot load the model '{self.name}' from a folder or from the hub: {first_line(error)}"
            ) from error
        finally:
            transformers_logging.set_verbosity(verbosity)
