"""`mvp fit`, and `validate`, `test` and `prepare`, which take its flags."""

import json
from collections.abc import Sequence

from lightning.pytorch.utilities import rank_zero_only

from mvp_lightning.config.stacking import Stack
from mvp_lightning.runs import fitting


def fit(args: Sequence[str]) -> None:
    fitting.fit(flags=args)


def validate(args: Sequence[str]) -> None:
    scores = fitting.score(Stack(flags=args), "validate")
    rank_zero_only(print)(json.dumps(scores))


def test(args: Sequence[str]) -> None:
    scores = fitting.score(Stack(flags=args), "test")
    rank_zero_only(print)(json.dumps(scores))


def prepare(args: Sequence[str]) -> None:
    fitting.prepare(Stack(flags=args))
    print("Model and data are cached. On nodes with no network, set HF_HUB_OFFLINE=1 and the same HF_HOME.")
