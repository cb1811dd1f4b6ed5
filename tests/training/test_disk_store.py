import errno
import os
import random
import stat
from threading import Event, Timer

import pytest

from mvp_lightning.training import disk_store
from mvp_lightning.training.disk_store import DiskStore

BLOCK = disk_store._BLOCK
SIZES = [1, BLOCK - 8, BLOCK - 1, BLOCK, BLOCK + 1, 3 * BLOCK + 77, 2 * BLOCK]
ENTRIES = {f"{size:032x}": memoryview(random.Random(size).randbytes(size)) for size in SIZES}


@pytest.fixture(autouse=True)
def _own_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("MVP_CACHE_DIR", str(tmp_path))


def assert_holds_all_entries():
    store = DiskStore(10**7)
    assert {key: store.get(key) for key in ENTRIES} == ENTRIES
    files = [path.stat() for path in store.folder.glob("*/*")]
    assert sum(file.st_size for file in files) == store.used()
    assert {stat.S_IMODE(file.st_mode) for file in files} == {0o600}


def in_background(store, entries=ENTRIES):
    store.put_for_other_runs(entries)
    store._queued[-1][0].result()


@pytest.mark.parametrize("put", [DiskStore.put, in_background])
def test_entries_of_any_size_are_read_as_they_were_written(put):
    put(DiskStore(10**7), ENTRIES)
    assert_holds_all_entries()


@pytest.mark.skipif(not hasattr(os, "O_DIRECT"), reason="This system has no direct I/O.")
def test_a_file_system_without_direct_io_gets_the_same_files(monkeypatch, caplog):
    refused, plain = [], os.open

    def refusing(path, flags, *args, **kwargs):
        if flags & os.O_DIRECT:
            refused.append(path)
            raise OSError(errno.EINVAL, "Invalid argument")
        return plain(path, flags, *args, **kwargs)

    monkeypatch.setattr(os, "open", refusing)
    in_background(DiskStore(10**7))
    assert len(refused) == sum(size >= BLOCK for size in SIZES)
    assert not caplog.records
    assert_holds_all_entries()


def test_a_slow_disk_holds_up_no_step_and_flush_finishes_its_work(monkeypatch):
    is_ready, store = Event(), DiskStore(10**7)
    monkeypatch.setattr(disk_store, "_write_blocks", lambda *_: is_ready.wait() * 0)
    for key, content in ENTRIES.items():
        store.put_for_other_runs({key: content})
    assert not any(map(store.get, ENTRIES))
    Timer(0.05, is_ready.set).start()
    store.flush()
    assert_holds_all_entries()


def test_a_failure_in_the_background_is_reported_once(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("MVP_CACHE_DIR", str(tmp_path / "file"))
    store = DiskStore(10**7)
    for _ in range(3):
        in_background(store)
    assert ["Cannot write the text cache" in record.message for record in caplog.records] == [True]
