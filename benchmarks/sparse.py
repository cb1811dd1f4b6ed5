"""Training speed of `method/sparse` and of the paper's recipe, in short turns: `python -m benchmarks.sparse`."""

import tempfile
import time
from functools import partial

from lightning.pytorch.callbacks import LambdaCallback

from benchmarks.turns import in_turns, ratio, summary
from mvp_lightning import from_config

SETTINGS = {"model.backbone": "sentence-transformers/all-MiniLM-L6-v2", "data.train_rows": 2000, "data.batch_size": 16}
SEEDS, TURNS, WARM_UP, STEPS = 3, 2, 3, 15


def rows_per_second(method: str, seed: int) -> float:
    """Time whole steps under a `Trainer`, with its logging, by the CPU time of this process."""
    ends: list[float] = []
    timer = LambdaCallback(on_train_batch_end=lambda *_: ends.append(time.process_time()))
    with tempfile.TemporaryDirectory() as scratch:
        model, data, trainer = from_config(
            *("sst2", f"method/{method}", SETTINGS | {"seed_everything": seed}),
            **{"accelerator": "cpu", "max_steps": WARM_UP + STEPS, "callbacks": [timer], "default_root_dir": scratch},
            **{"enable_progress_bar": False, "enable_checkpointing": False, "limit_val_batches": 0},
        )
        trainer.fit(model, data)
    return STEPS * data.options.batch_size / (ends[-1] - ends[WARM_UP - 1])


def main() -> None:
    rates: dict[str, list[float]] = {"sparse": [], "mvp": []}
    for seed in range(SEEDS):
        for method, own in in_turns({name: partial(rows_per_second, name, seed) for name in rates}, TURNS).items():
            rates[method] += own
    for method, own in rates.items():
        print(f"{method}: {summary(own)} rows a second")
    print(f"sparse / mvp: {ratio(rates['sparse'], rates['mvp'])}")


if __name__ == "__main__":
    main()
