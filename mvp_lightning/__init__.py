"""Mixture of Virtual Prompts. `__all__` is the public Python surface; names load on first use.

`MVPClassifier` is public too. `import *` leaves it out, so as not to import scikit-learn.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mvp_lightning.backbone.families import Family
    from mvp_lightning.errors import MVPError
    from mvp_lightning.estimator import MVPClassifier as MVPClassifier
    from mvp_lightning.model.gates import AttentionGate, AverageGate
    from mvp_lightning.model.global_batch import GlobalBatch
    from mvp_lightning.model.method import Branches, Method, Penalty
    from mvp_lightning.model.mvp import MVP
    from mvp_lightning.model.plan import Encoded, Plan
    from mvp_lightning.model.prompts import PromptBank
    from mvp_lightning.model.steered import Steered
    from mvp_lightning.packs.dialect_fit import learn_dialect
    from mvp_lightning.packs.merging import merge
    from mvp_lightning.packs.predictor import Predictor
    from mvp_lightning.runs.api import fit
    from mvp_lightning.training.benchmarks import (
        AGNewsDataModule,
        MNLIDataModule,
        QNLIDataModule,
        SST2DataModule,
        YahooAnswersDataModule,
    )
    from mvp_lightning.training.datamodule import MVPDataModule
    from mvp_lightning.training.from_config import from_config
    from mvp_lightning.training.module import MVPModule
    from mvp_lightning.training.multi_task import MultiTaskModule
    from mvp_lightning.training.multi_task_data import MultiTaskDataModule

__version__ = "0.3.0"
__all__ = [
    "MVP",
    "AGNewsDataModule",
    "AttentionGate",
    "AverageGate",
    "Branches",
    "Encoded",
    "Family",
    "GlobalBatch",
    "MNLIDataModule",
    "MVPDataModule",
    "MVPError",
    "MVPModule",
    "Method",
    "MultiTaskDataModule",
    "MultiTaskModule",
    "Penalty",
    "Plan",
    "Predictor",
    "PromptBank",
    "QNLIDataModule",
    "SST2DataModule",
    "Steered",
    "YahooAnswersDataModule",
    "fit",
    "from_config",
    "learn_dialect",
    "merge",
]

_HOMES = {
    name: module
    for module, names in {
        "backbone.families": "Family",
        "errors": "MVPError",
        "estimator": "MVPClassifier",
        "model.gates": "AttentionGate AverageGate",
        "model.global_batch": "GlobalBatch",
        "model.method": "Branches Method Penalty",
        "model.mvp": "MVP",
        "model.plan": "Encoded Plan",
        "model.prompts": "PromptBank",
        "model.steered": "Steered",
        "packs.dialect_fit": "learn_dialect",
        "packs.merging": "merge",
        "packs.predictor": "Predictor",
        "runs.api": "fit",
        "training.benchmarks": "AGNewsDataModule MNLIDataModule QNLIDataModule SST2DataModule YahooAnswersDataModule",
        "training.datamodule": "MVPDataModule",
        "training.from_config": "from_config",
        "training.module": "MVPModule",
        "training.multi_task": "MultiTaskModule",
        "training.multi_task_data": "MultiTaskDataModule",
    }.items()
    for name in names.split()
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
