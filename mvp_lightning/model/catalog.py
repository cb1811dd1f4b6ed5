"""Short names for methods, and the ways between a method and its description.

A description is `{"name": ..., **options}`. A `gate` option is a description itself.
"""

from collections.abc import Iterable

from mvp_lightning.errors import MVPError, first_line
from mvp_lightning.model import baselines
from mvp_lightning.model.depths import Depths
from mvp_lightning.model.descriptions import Description as Description
from mvp_lightning.model.descriptions import description_of, find_class, import_from_here, options_of, split_name
from mvp_lightning.model.gates import GATES as GATES
from mvp_lightning.model.gates import describe_gate, gate_factory
from mvp_lightning.model.gates import gate_class as gate_class
from mvp_lightning.model.method import Method
from mvp_lightning.model.mvp import MVP
from mvp_lightning.model.sparse import Sparse
from mvp_lightning.model.steered import Steered

METHODS: dict[str, type[Method]] = {
    "mvp": MVP,
    "steered": Steered,
    "sparse": Sparse,
    "depths": Depths,
    "full": baselines.Full,
    "classifier": baselines.Classifier,
    "adapter": baselines.Adapter,
    "prefix": baselines.Prefix,
    "prompt": baselines.Prompt,
    "lora": baselines.LoRA,
    "bitfit": baselines.BitFit,
    "zero_shot": baselines.ZeroShot,
}


def method_class(name: str) -> type[Method]:
    return find_class("method", name, METHODS, Method)


def build_method(description: Description) -> Method:
    options = dict(description)
    cls = method_class(options.pop("name"))
    if options.get("gate") is not None:
        options["gate"] = gate_factory(options["gate"])
    return cls(**options)


def describe(method: Method) -> Description:
    """The inverse of `build_method`: the constructor's arguments and defaults."""
    options = options_of(type(method), *method.arguments)
    if options.get("gate") is not None:
        options["gate"] = describe_gate(options["gate"])
    return description_of(type(method), options, METHODS)


def modules_needed(*descriptions: Description) -> set[str]:
    """The users' modules that `build_method` would import."""
    gates = [description.get("gate") or {} for description in descriptions]
    names = [description["name"] for description in descriptions]
    names += [gate if isinstance(gate, str) else gate.get("name", "") for gate in gates]
    return {split_name(name)[0] for name in names} - {""}


def import_plugins(modules: Iterable[str]) -> None:
    """For the model families that they add."""
    for module in modules:
        try:
            import_from_here(module)
        except (ImportError, ValueError, TypeError) as error:
            raise MVPError(
                f"Cannot load the plugin '{module}': {first_line(error)}. It must be in this folder or on PYTHONPATH."
            ) from error
