"""The entry of a contender's process. It imports only what that contender needs, since imports take memory."""

import logging
import warnings
from typing import Any

from benchmarks.workload import Workload

OURS = {name: (name,) for name in ("fast", "staged", "steered", "mvp")} | {"int8": ("fast", "--model.int8=true")}
"""Each one's file in configs/method, and its further flags."""


def measure(name: str, work: Workload, *flags: str) -> dict[str, Any]:
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    if name in OURS:
        from benchmarks import ours

        method, *own = OURS[name]
        return ours.measure(method, work, [*own, *flags])
    from benchmarks import peers

    return peers.measure(name, work)
