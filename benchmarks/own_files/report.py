"""Each contender's accuracy, and the first one's lead over the others."""

import numpy as np
from numpy.typing import NDArray

from benchmarks.turns import table

RESAMPLES = 2000
Right = dict[str, NDArray[np.bool_]]
"""For each set, whether each answer was right, `(seeds, rows)`."""


def report(title: str, right: dict[str, Right]) -> str:
    if not right:
        return ""
    (first, ours), *others = right.items()
    lines = [[name, *_accuracies(own)] for name, own in right.items()]
    lines += [[f"{first} less {name}", *_leads(ours, theirs)] for name, theirs in others]
    return table([title, *ours, "Mean"], lines)


def _accuracies(right: Right) -> list[str]:
    """The mean and the deviation over seeds."""
    each = [100 * own.mean(1) for own in right.values()]
    return [
        f"{seeds.mean():.1f}" + (f" ± {seeds.std(ddof=1):.1f}" if len(seeds) > 1 else "")
        for seeds in (*each, np.mean(each, 0))
    ]


def _leads(ours: Right, theirs: Right) -> list[str]:
    """With 95% intervals, from a paired bootstrap of both the seeds and the scored rows."""
    random, leads, resampled = np.random.default_rng(0), [], []
    for name in ours:
        gaps = 100 * (ours[name].astype(float) - theirs[name])
        seeds, rows = (random.multinomial(size, np.full(size, 1 / size), RESAMPLES) / size for size in gaps.shape)
        leads.append(gaps.mean())
        resampled.append((seeds @ gaps * rows).sum(1))
    return [
        "{:+.1f} ({:+.1f} to {:+.1f})".format(lead, *np.quantile(own, [0.025, 0.975]))
        for lead, own in zip([*leads, np.mean(leads)], [*resampled, np.mean(resampled, 0)], strict=True)
    ]
