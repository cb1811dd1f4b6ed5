from types import SimpleNamespace

import torch
from hypothesis import given
from hypothesis import strategies as st

from mvp_lightning.data.examples import Example
from mvp_lightning.data.options import DataOptions
from mvp_lightning.progress import Progress
from mvp_lightning.tokens import Tokens
from mvp_lightning.training.inference_batches import MIN_SEQUENCES, in_batches
from mvp_lightning.training.text_cache import CPU_TOKENS


def batches_on(device, lengths, windows=1, **options):
    trainer = SimpleNamespace(
        datamodule=SimpleNamespace(options=DataOptions(batch_size=8, **options)),
        strategy=SimpleNamespace(root_device=torch.device(device)),
    )
    examples = [Example([Tokens([0] * length)] * windows) for length in lengths]
    return [[row.length for row in batch] for batch in in_batches(examples, trainer, Progress("", len(lengths)))]


@given(st.lists(st.integers(1, 2 * CPU_TOKENS) | st.integers(1, 30)), st.none() | st.integers(1, 5))
def test_a_cpus_batches_keep_the_order_and_both_limits(lengths, micro_batch_size):
    batches = batches_on("cpu", lengths, micro_batch_size=micro_batch_size)
    assert [length for batch in batches for length in batch] == lengths
    assert all(len(batch) == 1 or 0 < sum(batch) <= CPU_TOKENS for batch in batches)
    assert not micro_batch_size or all(len(batch) <= micro_batch_size for batch in batches)


def test_only_a_cpu_counts_tokens():
    lengths = [CPU_TOKENS // 16] * (MIN_SEQUENCES + 6)
    assert list(map(len, batches_on("cpu", lengths))) == [16, 16, 6]
    assert list(map(len, batches_on("cuda", lengths))) == [MIN_SEQUENCES, 6]


def test_every_window_of_a_long_text_counts():
    assert list(map(len, batches_on("cuda", [10] * 5, windows=MIN_SEQUENCES // 2))) == [2, 2, 1]
    assert list(map(len, batches_on("cuda", [10] * 2, windows=MIN_SEQUENCES * 2))) == [1, 1]
