"""`mvp fit`, and `validate`, `test` and `prepare`, which take its flags."""

import json
from collections.abc import Sequence

from lightning.pytorch.utilities import rank_zero_only

from mvp_lightning.config.layers import SWITCHES
from mvp_lightning.config.reading import read_requests
from mvp_lightning.config.stacking import Stack
from mvp_lightning.runs import fitting
from mvp_lightning.runs.planning import plan_runs
from mvp_lightning.runs.run_dir import config_text


def fit(args: Sequence[str]) -> None:
    flags = [word for word in args if word not in SWITCHES]
    if "--dry_run" in args:
        print(*fitting.dry_run(Stack(flags=flags)), sep="---\n", end="")
    elif "--print_config" in args:
        stack = Stack(flags=flags)
        is_resumed = stack.unconditional.get("ckpt_path")
        requests = [plan.request for plan in plan_runs(stack)] if is_resumed else read_requests(stack)
        print(*map(config_text, requests), sep="---\n", end="")
    else:
        fitting.fit(flags=flags)


def validate(args: Sequence[str]) -> None:
    scores = fitting.score(Stack(flags=args), "validate")
    rank_zero_only(print)(json.dumps(scores))


def test(args: Sequence[str]) -> None:
    scores = fitting.score(Stack(flags=args), "test")
    rank_zero_only(print)(json.dumps(scores))


def prepare(args: Sequence[str]) -> None:
    fitting.prepare(Stack(flags=args))
    print("Model and data are cached. On nodes with no network, set HF_HUB_OFFLINE=1 and the same HF_HOME.")
