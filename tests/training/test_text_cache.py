from copy import deepcopy

import pytest
import torch

from mvp_lightning import Predictor
from mvp_lightning.config.options import CacheOptions
from mvp_lightning.model.text_pass import TextView, encode_text
from mvp_lightning.packs.backbones import BackboneSource
from mvp_lightning.tokens import Tokens
from mvp_lightning.training import text_cache
from mvp_lightning.training.disk_store import DiskStore
from mvp_lightning.training.text_cache import TextCache
from tests.tiny import TEXTS, largest_gap

ROWS = [Tokens([0, *range(10, 10 + n), 4, 2], mask_at=n + 1) for n in range(1, 9)]


@pytest.fixture(autouse=True)
def _own_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("MVP_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def backbone(backbone_dir):
    return BackboneSource(str(backbone_dir)).load()[0]


def cache(memory_gb=1, disk_gb=1, fingerprint="a", dtype=torch.float32):
    return TextCache(CacheOptions(memory_gb, disk_gb), fingerprint, torch.device("cpu"), dtype)


def files():
    return list(DiskStore().folder.glob("*/*"))


@pytest.mark.parametrize("budgets", [(1, 0), (0, 1)])
def test_a_hit_equals_a_miss_and_both_are_the_plain_encoding_rounded(backbone, budgets):
    store = cache(*budgets)
    miss, hit = store(backbone, ROWS, TextView(2)), store(backbone, ROWS, TextView(2))
    assert (store.misses, store.hits) == (8, 8)
    torch.testing.assert_close(hit, miss, atol=0, rtol=0)
    torch.testing.assert_close(hit, encode_text(backbone, ROWS, TextView(2)), atol=1e-6, rtol=1e-3, check_dtype=False)


@pytest.mark.parametrize("budgets", [(1, 0), (0, 0)])
def test_small_batches_are_encoded_together_whatever_the_budgets(backbone, budgets, monkeypatch):
    sizes, store = [], cache(*budgets)
    monkeypatch.setattr(text_cache, "CPU_TOKENS", 31)
    monkeypatch.setattr(text_cache, "encode_text", lambda *args: sizes.append(len(args[1])) or encode_text(*args))
    for at in range(0, 8, 2):
        store.upcoming = lambda at=at: ROWS[at + 2 :]
        found, plain = (encode(backbone, ROWS[at : at + 2], TextView(2)) for encode in (store, encode_text))
        torch.testing.assert_close(found, plain, atol=1e-6, rtol=1e-3, check_dtype=False)
    assert (sizes, store.misses) == ([5, 3], 8)


@pytest.mark.parametrize(("flags", "most"), [([], 40), (["--data.micro_batch_size=4"], 4)])
def test_a_run_encodes_ahead_unless_its_micro_batch_forbids_it(flags, most, fit, monkeypatch):
    sizes = []
    monkeypatch.setattr(text_cache, "encode_text", lambda *args: sizes.append(len(args[1])) or encode_text(*args))
    fit("sst2", "method/fast", "--data.selection_rows=4", "--model.fit_head=false", *flags)
    assert max(sizes) == most


def test_hits_misses_and_repeats_share_a_batch(backbone):
    store, batch = cache(), [ROWS[5], ROWS[0], ROWS[5], ROWS[1]]
    store(backbone, ROWS[:1], TextView(2))
    torch.testing.assert_close(
        store(backbone, batch, TextView(2)),
        encode_text(backbone, batch, TextView(2)),
        atol=1e-5,
        rtol=1e-3,
        check_dtype=False,
    )


def test_the_key_covers_backbone_layers_tokens_and_precision(backbone):
    cache(memory_gb=0)(backbone, ROWS[:1], TextView(2))
    for store, row, entry, hits in [
        (cache(), ROWS[0], [2], 1),
        (cache(fingerprint="b"), ROWS[0], [2], 0),
        (cache(dtype=torch.bfloat16), ROWS[0], [2], 0),
        (cache(), ROWS[0], [1], 0),
        (cache(), ROWS[0]._replace(mask_at=0), [2], 0),
        (cache(), ROWS[0], [2, "mean"], 0),
        (cache(), ROWS[1], [2], 0),
    ]:
        store(backbone, [row], TextView(*entry))
        store.disk.flush()
        assert store.hits == hits


def test_a_model_cast_as_a_whole_has_keys_of_its_own(backbone):
    store = cache(dtype=torch.bfloat16)
    store(backbone, ROWS[:1], TextView(2))
    store(deepcopy(backbone).bfloat16(), ROWS[:1], TextView(2))
    assert store.hits == 0


def test_on_a_gpu_the_rows_ahead_fit_with_their_padding(backbone, monkeypatch):
    batches, store = [], cache()
    monkeypatch.setattr("mvp_lightning.backbone.attention.CPU_DEVICES", ())
    monkeypatch.setattr(text_cache, "GPU_TOKENS", 200)
    monkeypatch.setattr(text_cache, "encode_text", lambda *args: batches.append(args[1]) or encode_text(*args))
    store.upcoming = lambda: ROWS
    store(backbone, [Tokens([0, *range(10, 58), 2])], TextView(2))
    assert [len(batch) for batch in batches] == [200 // 50]


def test_budgets_hold_across_runs(backbone):
    for _ in range(2):
        store = cache(5e-6, 9e-6)
        for row in ROWS:
            store(backbone, [row], TextView(2))
            store.disk.flush()
    assert 0 < sum(entry.nbytes for entry in store.memory.values()) <= 5000
    assert 5000 < sum(path.stat().st_size for path in files()) == store.disk.used() <= 9000
    assert store.hits == len(files())


@pytest.mark.parametrize("damage", [lambda content: content[:50], lambda content: bytes(len(content)), lambda _: b""])
def test_a_file_cut_short_by_a_kill_is_computed_again(backbone, damage):
    good = cache(memory_gb=0)(backbone, ROWS[:1], TextView(2))
    (file,) = files()
    file.write_bytes(damage(content := file.read_bytes()))
    torch.testing.assert_close(cache(memory_gb=0)(backbone, ROWS[:1], TextView(2)), good, atol=0, rtol=0)
    assert file.read_bytes() == content


def test_results_do_not_depend_on_the_budgets(fit, monkeypatch, tmp_path):
    def predictions(*flags):
        return Predictor.load(fit("sst2", "method/fast", "--trainer.max_epochs=3", *flags)).predict(TEXTS)

    cached = predictions()
    assert largest_gap(cached, predictions("--cache.memory_gb=0", "--cache.disk_gb=0")) < 1e-5
    assert largest_gap(cached, predictions("--cache.memory_gb=5e-5", "--cache.disk_gb=0")) < 1e-5
    (tmp_path / "file").touch()
    monkeypatch.setenv("MVP_CACHE_DIR", str(tmp_path / "file"))  # Nothing can be written there.
    assert largest_gap(cached, predictions()) < 1e-5


def test_a_second_trial_encodes_no_training_text(fit, mvp, monkeypatch):
    fit("sst2", "method/fast")
    with monkeypatch.context() as patch:
        patch.setattr("mvp_lightning.training.text_cache.encode_text", lambda *_: pytest.fail("encoded again"))
        fit("sst2", "method/fast", "--seed_everything=1", "--model.method.lengths=[3]")
    assert files()
    mvp("cache", "--clear")
    assert not files()
