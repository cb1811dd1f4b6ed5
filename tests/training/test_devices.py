"""What only a GPU or several ranks would show, on the meta device and on two ranks over gloo."""

import json
import multiprocessing
import os
import sys
from contextlib import ExitStack, nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from lightning import Callback
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities import rank_zero_only
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from mvp_lightning import configs, from_config
from mvp_lightning.kinds import DEFAULT_KIND
from mvp_lightning.model.catalog import METHODS
from mvp_lightning.tasks.catalog import TASKS
from mvp_lightning.training.callbacks.last_checkpoint import AGREE_STEPS, Interrupted, LastCheckpoint
from mvp_lightning.training.disk_store import DiskStore

aten = torch.ops.aten
# The sparse method reads its router's choice back, since that decides the rows' lengths.
RECIPES = ["fast", *(name for name, method in METHODS.items() if method.trains and name != "sparse")]
SHIPPED = sorted((path.stem for path in configs.shipped("configs").glob("*.yaml")), reverse=True)
BENCHMARKS = {configs.benchmark(name).get("task"): name for name in SHIPPED} | {DEFAULT_KIND: "sst2"}
WITH_HEADS = [kind for kind in TASKS if not TASKS[kind].generates]


def tensors_in(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


class OneDevice(TorchDispatchMode):
    """Refuses what CUDA would: tensors of two devices, but for copies, single numbers, and indices on the host."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        checked = [args, kwargs]
        if operation.overloadpacket in (aten.index, aten.index_put, aten.index_put_) and args[0].is_meta:
            checked = [args[0], args[2:]]
        devices = {tensor.device.type for tensor in tensors_in(checked) if tensor.ndim or tensor.is_meta}
        assert len(devices) < 2 or operation is aten.copy_.default, f"{operation} got a tensor left on the host."
        return operation(*args, **kwargs or {})


@pytest.fixture
def started(backbone_dir, data_dir, monkeypatch):
    """A module as training starts, with its first batch. No point of the curves is due."""

    def start(benchmark, method, device="meta", backbone=backbone_dir):
        small = {"model.backbone": backbone, "model.fit_head": False, "cache.disk_gb": 0}
        small |= {"data.train_rows": 4, "data.batch_size": 4, "data.eval_rows": 1}
        options = {"accelerator": "cpu", "precision": "32-true", "logger": False, "log_every_n_steps": 0}
        module, data, trainer = from_config(benchmark, f"method/{method}", small, **options)
        module.prepare(data)
        module.to(device).trainer = trainer
        module.on_train_start()
        return module, next(iter(data.train_dataloader()))

    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # It does not know the meta device.
    return start


def step(module, batch):
    """Tensors on the meta device have no values, so reading one back fails too."""
    with OneDevice():
        module.training_step(batch, 0).backward()


@pytest.mark.parametrize(
    ("kind", "method"),
    [(kind, name) for kind in WITH_HEADS for name in RECIPES if not (name == "depths" and TASKS[kind].per_token)],
)
def test_a_step_leaves_no_tensor_on_the_host(started, kind, method):
    module, batch = started(BENCHMARKS[kind], method)
    step(module, batch)
    assert module.model.task.kind == kind
    assert all(weight.grad.is_meta for weight in module.parameters() if weight.requires_grad)
    if cache := module.speedups.cache:
        step(module, batch)
        assert cache.hits >= cache.misses > 0


@pytest.mark.parametrize("method", ["mvp", "fast", "steered", "prefix"])
@pytest.mark.parametrize("family", ["t5", "llama"])
def test_a_step_of_generation_leaves_no_tensor_on_the_host(started, generator_dir, family, method):
    module, batch = started("samsum", method, backbone=generator_dir(family))
    step(module, batch)
    assert all(weight.grad.is_meta for weight in module.parameters() if weight.requires_grad)


@pytest.mark.parametrize("benchmark", ["sst2", "go_emotions"])
def test_a_staged_step_and_its_exits_leave_no_tensor_on_the_host(started, monkeypatch, benchmark):
    monkeypatch.setattr("mvp_lightning.training.module.fit_exits", lambda *_: None)  # It needs values.
    module, batch = started(benchmark, "staged")
    step(module, batch)
    with OneDevice():
        assert module.model.exits.every_output(module.model.task, module(batch.examples).branches.exits).is_meta


@pytest.mark.parametrize(
    ("benchmark", "method", "file"),
    [
        ("sst2", "mvp", "backbone.backbone"),
        ("sst2", "mvp", "model.ragged_pass"),
        ("sst2", "fast", "model.ragged_pass"),
        ("sst2", "lora", "backbone.ragged"),
    ],
)
def test_a_missing_send_is_caught(started, monkeypatch, benchmark, method, file):
    module, batch = started(benchmark, method)
    monkeypatch.setattr(sys.modules[f"mvp_lightning.{file}"], "send", lambda tensor, _: tensor)
    with pytest.raises(AssertionError, match="left on the host"):
        step(module, batch)


@pytest.mark.parametrize("kind", WITH_HEADS)
def test_targets_that_are_not_sent_are_caught(started, monkeypatch, kind):
    module, batch = started(BENCHMARKS[kind], "classifier")
    monkeypatch.setattr(module.model.task, "send", lambda tensor: tensor)
    with pytest.raises(AssertionError, match="left on the host"):
        step(module, batch)


def test_entries_from_the_disk_cache_reach_the_device(started, tmp_path, monkeypatch):
    monkeypatch.setenv("MVP_CACHE_DIR", str(tmp_path))
    (writer, batch), (reader, _) = started("sst2", "fast", "cpu"), started("sst2", "fast")
    writer.speedups.cache.disk = reader.speedups.cache.disk = DiskStore(10**7)
    step(writer, batch)
    writer.speedups.cache.disk.flush()
    step(reader, batch)
    assert (reader.speedups.cache.hits, reader.speedups.cache.misses) == (4, 0)


def is_on_device(tensor):
    return hasattr(tensor.untyped_storage(), "is_on_device")


class Traffic(TorchDispatchMode):
    """Lists the collectives, and the reads of what a GPU would hold: whatever comes from a weight or a collective."""

    def __init__(self, events):
        super().__init__()
        self.events = events

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result, given = operation(*args, **kwargs or {}), tensors_in(args, kwargs)
        if is_collective := operation.namespace == "c10d":
            self.events.append([operation.overloadpacket.__name__, sum(tensor.numel() for tensor in given)])
        if is_collective or any(map(is_on_device, given)):
            for tensor in tensors_in(result):
                tensor.untyped_storage().is_on_device = True
            if operation.overloadpacket in (aten._local_scalar_dense, aten.nonzero, aten.equal):
                self.events.append(["read", str(operation)])
        return result


class Copies(TorchFunctionMode):
    """Lists the reads that dispatch nothing on a CPU."""

    def __init__(self, events):
        super().__init__()
        self.events = events

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in (torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.cpu) and is_on_device(args[0]):
            self.events.append(["read", function.__name__])
        return function(*args, **kwargs or {})


class WatchSteps(Callback):
    """From the start of the third step to that of the fifth, since DDP spends two on laying out its buckets."""

    def __init__(self, folder: str):
        self.folder, self.events, self.modes = Path(folder), [], ExitStack()

    def on_train_batch_start(self, trainer, module, *_):
        if trainer.global_step == 2:
            for weight in module.parameters():
                weight.untyped_storage().is_on_device = True
            self.modes.enter_context(Traffic(self.events))
            self.modes.enter_context(Copies(self.events))
        if trainer.global_step == 4:
            self.modes.close()
            (self.folder / f"{trainer.global_rank}.json").write_text(json.dumps(self.events))


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_step_under_ddp_makes_one_all_reduce_besides_ddps_and_reads_nothing_back(fit, tmp_path, monkeypatch):
    save, port = LastCheckpoint._save, LightningEnvironment().main_port

    def save_as_on_a_gpu(self, trainer, module, due):
        save(self, trainer, SimpleNamespace(device=torch.device("cuda"), model=module.model), due)

    def rank(number):
        """As `srun -n 2 mvp fit` starts it."""
        slurm = {"NTASKS": 2, "TASKS_PER_NODE": 2, "PROCID": number, "LOCALID": number, "NODEID": 0, "JOB_NAME": "mvp"}
        os.environ.update({f"SLURM_{name}": str(value) for name, value in slurm.items()})
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
        rank_zero_only.rank = number
        watch = json.dumps([{"class_path": f"{__name__}.WatchSteps", "init_args": {"folder": str(tmp_path)}}])
        fit("sst2", f"--trainer.callbacks={watch}", run_dir=tmp_path / "run")

    monkeypatch.setattr(LastCheckpoint, "_save", save_as_on_a_gpu)
    ranks = [multiprocessing.get_context("fork").Process(target=rank, args=[n], daemon=True) for n in range(2)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(100)
    assert [process.exitcode for process in ranks] == [0, 0]
    weights = json.loads((tmp_path / "run/metrics.json").read_text())["parameters"]["trainable"]
    for number in range(2):
        penalties, gradients = ["allreduce_", 3], ["allreduce_", weights]
        assert json.loads((tmp_path / f"{number}.json").read_text()) == [penalties, gradients] * 2


@pytest.mark.parametrize(("device", "ranks", "every"), [("cuda", 2, AGREE_STEPS), ("cuda", 1, 1), ("cpu", 2, 1)])
def test_ranks_on_gpus_seldom_ask_each_other_about_sigterm(tmp_path, device, ranks, every):
    """Another rank gets it just after the second question, so this one saves and stops at the third."""
    asked, saved = [], []

    def any_rank(ours, all):
        asked.append(trainer.global_step)
        return len(asked) == 3

    trainer = SimpleNamespace(world_size=ranks, accumulate_grad_batches=1, is_last_batch=False, should_stop=False)
    trainer.strategy, trainer.fast_dev_run = SimpleNamespace(reduce_boolean_decision=any_rank), False
    trainer.save_checkpoint = lambda *_, **__: saved.append(trainer.global_step)
    module = SimpleNamespace(device=torch.device(device), model=SimpleNamespace(trained_state=dict))
    last = LastCheckpoint(tmp_path / "last.ckpt", steps=1000)
    with pytest.raises(Interrupted):
        for trainer.global_step in range(1, 100):
            last.on_train_batch_end(trainer, module, None, None, trainer.global_step - 1)
    assert (asked, saved) == ([every, 2 * every, 3 * every], [3 * every])
    assert AGREE_STEPS > 1
