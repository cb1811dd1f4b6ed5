"""Loading a Hugging Face model as a `Backbone`: from the hub, from a folder, or from a model that is in memory."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import copy, deepcopy
from http import HTTPStatus
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import _CACHED_NO_EXIST, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError, RemoteEntryNotFoundError
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from transformers import MODEL_MAPPING, AutoConfig, AutoTokenizer, GenerationConfig, PreTrainedTokenizerBase
from transformers.utils import cached_file
from transformers.utils import logging as transformers_logging

from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.backbone.comparison import probe_rows, require_stock_outputs, stock_states
from mvp_lightning.backbone.families import Family, family_of
from mvp_lightning.backbone.language_model import LanguageModel
from mvp_lightning.backbone.precision import HALF_DTYPES, prepare_formats
from mvp_lightning.backbone.quantised import prepare_quantised, quantised_layers
from mvp_lightning.backbone.sentence_encoder import FILES, MODULE_FILE, asks_for_lower_case, use_lower_case
from mvp_lightning.errors import MVPError, first_line

LOWER_CASE = "lower_case_text"
"""Our key in a model's config for a sentence encoder's `do_lower_case`. A pack of `full` saves it with the config."""
_STORED_DTYPES = {torch.bfloat16: "BF16", torch.float16: "F16"}


class ModelFiles:
    """Reads a model's config and tokenizer at once, which is quick, and its weights on `load`."""

    def __init__(self, name: str, revision: str | None = None, ignored: Collection[str] = ()) -> None:
        """The keys in `ignored` are dropped from the config."""
        self.name, self._asked_revision = name, revision
        with _reading(name):
            self.config = AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)
            family_of(self.config)  # A model that reads no text is refused before its tokenizer is missed.
            # The hub's cache names a snapshot's folder after its commit.
            self.revision = None if Path(name).is_dir() else self.folder().name
            self.tokenizer = AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=False)
        if self.tokenizer.encode("A") != self.tokenizer.encode("a") and self._asks_for_lower_case():
            setattr(self.config, LOWER_CASE, True)
        self.dropped_keys = [key for key in ignored if vars(self.config).pop(key, None) is not None]
        if getattr(self.config, LOWER_CASE, False):
            use_lower_case(self.tokenizer)
        self.family = family_of(self.config)
        _require_fitting_tokenizer(name, self.tokenizer, self.family)

    def folder(self) -> Path:
        """The folder of the files. A hub model's weights are there once it has been loaded."""
        if Path(self.name).is_dir():
            return Path(self.name)
        return Path(str(cached_file(self.name, "config.json", revision=self._asked_revision))).parent

    def sentence_encoder_files(self) -> dict[str, Path]:
        """Fetches those of a sentence encoder's settings files that the model has."""
        paths = {}
        for file in FILES:
            try:
                if path := self._optional_file(file):
                    paths[file] = path
            except (LocalEntryNotFoundError, HfHubHTTPError) as error:
                if self._may_be_sentence_encoder():
                    raise MVPError(
                        f"Cannot fetch {file} of '{self.name}', which may set its pooling or its text prefix "
                        f"({first_line(error):.120}). Try again with a connection, or run `hf download {self.name}` "
                        "where there is one."
                    ) from error
        return paths

    def load(self, generates: bool = False) -> Backbone:
        """Weights that are stored in 16 bits are mapped as they are, with no copy in fp32."""
        if (dtype := self.config.dtype) in HALF_DTYPES:
            model, missing = self._pretrained(generates, dtype)
            # A config may be wrong about the format, and weights would then have been rounded.
            if set(self._stored_dtypes().values()) == {_STORED_DTYPES[dtype]} or quantised_layers(model):
                with suppress(MVPError):  # A model that reads a layer's weight without calling it needs fp32.
                    return self._as_backbone(model, missing, generates)
            del model
        return self._as_backbone(*self._pretrained(generates, torch.float32), generates)

    def with_weights(self, state: Mapping[str, Tensor], generates: bool = False) -> Backbone:
        """Builds the model from a `Backbone`'s state dict, in place of the model's own weight files."""
        with _reading(self.name):
            model = (self.family.generator if generates else self.family.loader).from_config(
                self.config, dtype=torch.float32, attn_implementation=self.family.implementation
            )
            if generates:
                model.generation_config = GenerationConfig.from_pretrained(self.name)
        if "model.lm_head.weight" in state:  # Flan-T5 has a head of its own, although its config says that it is tied.
            model.lm_head.weight = nn.Parameter(torch.empty_like(model.lm_head.weight))
        is_tied = self.family.causal and getattr(self.config, "tie_word_embeddings", False)
        has_head = is_tied or any(name.startswith(("head_transform.", "word_rows")) for name in state)
        return _backbone(model, self.tokenizer, generates, has_head, state)

    def _as_backbone(self, model: Any, missing: set[str], generates: bool) -> Backbone:
        head = self.family.head_transform
        has_head = bool(head or self.family.causal) and not any(name.startswith(head or "lm_head.") for name in missing)
        backbone = _backbone(model, self.tokenizer, generates, has_head)
        needed = set(backbone.network.parameters())
        if lost := [name for name, weight in model.named_parameters() if name in missing and weight in needed]:
            whose = "the weights that generation needs" if generates else "its encoder's weights"
            raise MVPError(f"The model '{self.name}' lacks {len(lost)} of {whose}, such as {lost[0]}.")
        return backbone

    def _pretrained(self, generates: bool, dtype: torch.dtype) -> tuple[Any, set[str]]:
        """Returns the stock model, and the names of the weights that its files lack."""
        with _reading(self.name):
            model, report = (self.family.generator if generates else self.family.loader).from_pretrained(
                self.name,
                revision=self._asked_revision,
                config=deepcopy(self.config),
                dtype=dtype,
                attn_implementation=self.family.implementation,
                output_loading_info=True,
                # Or it fetches kernels from the hub, and those for a model in eval mode need have no gradient.
                use_kernels=False,
            )
        return model, set(report["missing_keys"])

    def _stored_dtypes(self) -> dict[str, str]:
        """The format of each floating-point tensor in the safetensors files that are on disk, from their headers."""
        dtypes: dict[str, str] = {}
        for path in self.folder().glob("model*.safetensors"):
            with safe_open(path, "pt") as file:
                dtypes |= {name: file.get_slice(name).get_dtype() for name in file.keys()}  # noqa: SIM118 (not a dict)
        return {name: dtype for name, dtype in dtypes.items() if "F" in dtype}

    def _optional_file(self, file: str) -> Path | None:
        """Returns `None` if the model has no such file, and raises the hub's error if that cannot be known."""
        if Path(self.name).is_dir():
            return path if (path := Path(self.name) / file).is_file() else None
        if try_to_load_from_cache(self.name, file, revision=self.revision) is _CACHED_NO_EXIST:
            return None
        try:
            return Path(hf_hub_download(self.name, file, revision=self.revision))
        except (RemoteEntryNotFoundError, LocalEntryNotFoundError) as error:
            # A mirror answers with a bare 404, which the hub's client takes for a failed connection.
            answer = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
            if getattr(answer, "status_code", None) != HTTPStatus.NOT_FOUND:
                raise
            # The hub's client notes this for offline use only if the answer names the commit, as a mirror's may not.
            marker = self.folder().parents[1] / ".no_exist" / str(self.revision) / file
            with suppress(OSError):
                marker.parent.mkdir(parents=True, exist_ok=True)
                marker.touch()
            return None

    def _asks_for_lower_case(self) -> bool:
        """If the file cannot be fetched, training stops in `sentence_encoder_files`, and a pack at its fingerprint."""
        try:
            path = self._optional_file(MODULE_FILE)
        except (LocalEntryNotFoundError, HfHubHTTPError):
            return False
        return bool(path and asks_for_lower_case(self.name, path))

    def _may_be_sentence_encoder(self) -> bool:
        """Decides, from the cache alone, whether a settings file that is not there may exist on the hub."""
        if (self.folder() / ".gitattributes").is_file():  # Only a download of the whole repository fetches it.
            return False
        architecture = "".join(self.config.architectures or ())
        if "LMHead" in architecture or "ConditionalGeneration" in architecture:
            return False
        if not (names := self._stored_dtypes()):
            return architecture.endswith("Model")
        # sentence-transformers saves a bare model, and so its weights' names lack the prefix that a head's model adds.
        prefix = getattr(MODEL_MAPPING[type(self.config)], "base_model_prefix", "model")
        return not any(name.startswith(f"{prefix}.") for name in names)


def find_family(name: str) -> Family | None:
    """Returns the family of a folder's or a hub model's config, or `None` if that cannot be read.

    The hub is asked only for a model that is not in its cache.
    """
    for is_offline in (True, False):
        with suppress(MVPError), _reading(name):
            return family_of(AutoConfig.from_pretrained(name, trust_remote_code=False, local_files_only=is_offline))
    return None


class LoadedModel:
    """A model that the user has loaded, such as a quantised one. It offers what `ModelFiles` does."""

    def __init__(self, model: Any, tokenizer: PreTrainedTokenizerBase | None = None) -> None:
        """Without a `tokenizer`, that of the folder or hub name that the model came from is loaded."""
        if not hasattr(model, "base_model_prefix") or hasattr(model, "peft_config"):
            raise MVPError(
                f"A backbone is a name, a folder or a transformers model, not a {type(model).__name__}. "
                "Merge any peft adapters into the model first."
            )
        self._model, self.config, self.name = model, model.config, str(model.name_or_path)
        self.family, self.dropped_keys = family_of(model.config), list[str]()
        self._files = None
        with suppress(MVPError):
            self._files = ModelFiles(self.name) if self.name else None
        if tokenizer is None and self._files is None:
            raise MVPError(
                f"No tokenizer can be loaded for this {type(model).__name__}, whose name_or_path is '{self.name}'. "
                "Pass backbone=(model, tokenizer)."
            )
        self.revision = self._files.revision if self._files else None
        self.tokenizer: Any = self._files.tokenizer if self._files and tokenizer is None else deepcopy(tokenizer)
        _require_fitting_tokenizer(self.name, self.tokenizer, self.family)

    def folder(self) -> Path:
        raise MVPError("A backbone that is passed as a loaded model has no files to copy. Name its folder.")

    def sentence_encoder_files(self) -> dict[str, Path]:
        return self._files.sentence_encoder_files() if self._files else {}

    def load(self, generates: bool = False) -> Backbone:
        """The backbone has modules of its own over the same memory, so the user's model stays as it is."""
        model = _sharing_weights(self._model)
        if self._files and getattr(self._files.config, LOWER_CASE, False) and self.tokenizer is self._files.tokenizer:
            setattr(model.config, LOWER_CASE, True)
        if generates and not model.can_generate():
            raise MVPError(f"A {type(model).__name__} cannot generate. Load it with {self.family.generator.__name__}.")
        if self.family.implementation:
            with _reading(self.name):
                model.set_attn_implementation(self.family.implementation)
        modules = dict(model.named_modules())
        head = self.family.head_transform
        has_head = bool(head or self.family.causal) and all(path in modules for path in head)
        return _backbone(model, self.tokenizer, generates, has_head and model.get_output_embeddings() is not None)


def _sharing_weights(model: nn.Module) -> Any:
    """Copies a model, and not the memory of its weights."""
    shared = {id(weight): _over_same_memory(weight) for weight in model.parameters()}
    shared_buffers = {id(buffer): buffer.detach() for buffer in model.buffers()}
    return deepcopy(model, shared | shared_buffers)


def _over_same_memory(weight: Tensor) -> Tensor:
    """A frozen weight with attributes of its own, since bitsandbytes' layers change those as they run."""
    if not issubclass(type(weight), nn.Parameter):  # One of torchao's, which wraps other tensors.
        return weight
    own = Tensor._make_subclass(type(weight), weight.data, False)
    for name, value in vars(weight).items():
        setattr(own, name, value if isinstance(value, Tensor | nn.Module) else copy(value))
    return own


def _backbone(
    model: Any,
    tokenizer: PreTrainedTokenizerBase,
    generates: bool,
    has_head: bool,
    state: Mapping[str, Tensor] | None = None,
) -> Backbone:
    """Wraps a stock model. Unless its family is one of ours, which the tests check, it is compared with that model."""
    family = family_of(model.config)
    is_plugin = type(family).__module__ != Family.__module__
    prepare_quantised(model.eval().requires_grad_(False))
    prepare_formats(model)
    if not is_plugin and getattr(model.base_model, "pooler", None) is not None:
        model.base_model.pooler = nn.Identity()  # It is not used, and is random if the files have none.
    rows = probe_rows(len(tokenizer), family.positions)
    # A plugin's family may change the model, so the stock model runs first.
    expected = stock_states(model, rows) if is_plugin and state is None else None
    backbone = LanguageModel(model, tokenizer) if generates else Backbone(model, tokenizer, has_head)
    if state is not None:
        backbone.load_state_dict(state)
    if family.is_stock:
        expected = stock_states(model, rows)
    if expected is not None:
        require_stock_outputs(backbone, rows, expected, bool(quantised_layers(model)))
    return backbone


def _require_fitting_tokenizer(name: str, tokenizer: Any, family: Family) -> None:
    if not len(tokenizer.all_special_ids) < len(tokenizer) <= family.config.vocab_size:
        raise MVPError(f"The model '{name}' has no tokenizer that fits it. Save its tokenizer in the same folder.")
    if not tokenizer.is_fast:
        raise MVPError(f"The tokenizer of '{name}' gives no offsets, as it is not a fast one. Use another backbone.")


@contextmanager
def _reading(name: str) -> Iterator[None]:
    """Silences the report on unused weights, which `load` checks, and shortens the hub's errors."""
    verbosity = transformers_logging.get_verbosity()
    transformers_logging.set_verbosity_error()
    try:
        yield
    except MVPError:
        raise
    except (OSError, ValueError, ImportError, SafetensorError) as error:
        raise MVPError(f"Cannot load the model '{name}' from a folder or from the hub: {first_line(error)}") from error
    finally:
        transformers_logging.set_verbosity(verbosity)
