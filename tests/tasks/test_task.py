"""What holds for every task kind, checked without training."""

import pickle
import subprocess
import sys

import pytest
import torch

from mvp_lightning.data.examples import examples_of
from mvp_lightning.data.template import Encoder
from mvp_lightning.files.inputs import Inputs
from mvp_lightning.files.labels import LabelIndex, numbered
from mvp_lightning.files.readers import READERS
from mvp_lightning.kinds import KINDS, METRICS
from mvp_lightning.model.mvp import MVP
from mvp_lightning.packs.backbones import BackboneSource
from mvp_lightning.tasks.catalog import TASKS
from mvp_lightning.tasks.tagging import entity_counts
from mvp_lightning.tasks.task_model import TaskModel

LABELS = ["O", "B-a"]
ROWS = {
    "classification": [(("great",), "O"), (("the film was awful",), "B-a")],
    "regression": [(("great",), 1001), (("the film was awful",), 999)],
    "multi_label": [(("great",), LABELS), (("the film was awful",), [])],
    "tagging": [(("great",), ["B-a"]), (("the film",), LABELS)],
    "qa": [(("It", "the film was awful"), "film"), (("It", "great"), "great")],
    "multiple_choice": [(("It", "great", "awful"), 1), (("It", "the film", "plot", "cast"), 2)],
}


@pytest.fixture
def default_dtype():
    yield torch.set_default_dtype
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64], ids=str)
@pytest.mark.parametrize("kind", [kind for kind in TASKS if not TASKS[kind].generates])
def test_a_model_runs_when_cast_as_a_whole(kind, dtype, backbone_dir, default_dtype):
    (backbone, _), cls = BackboneSource(str(backbone_dir)).load(), TASKS[kind]
    words = None if cls.per_token or kind == "multi_label" else ["awful", "great"]
    task = cls(backbone.dim, LABELS, words, list(cls.known_metrics))
    texts, targets = zip(*(numbered(kind, *row, LabelIndex(LABELS)) for row in ROWS[kind]), strict=True)
    encoder = Encoder(backbone.tokenizer, Inputs.of(*"ab"[: len(texts[0])], kind=kind), None, 32)
    batch = [row._replace(target=target) for row, target in zip(examples_of(encoder, texts), targets, strict=True)]
    model = TaskModel(backbone, MVP([3, 2]), task).initialise(targets).eval()
    exact = task.loss(model(batch).mixed, batch).tolist()

    default_dtype(dtype)
    outputs, metrics = model.to(dtype)(batch).mixed, task.metrics()
    (losses := task.loss(outputs, batch)).sum().backward()
    metrics.update(*task.compared(outputs.detach(), batch))
    assert losses.tolist() == pytest.approx(exact, abs=1e-3 if dtype == torch.float64 else 0.05)
    assert task.head.weight.grad.any() and list(task.scores(metrics)) == list(cls.known_metrics)
    assert [list(row) for row in task.decode(outputs.detach(), batch)] == [list(cls.empty_prediction)] * 2


def test_metrics_keep_their_precision_in_a_model_that_is_cast():
    task = TASKS["tagging"](4, LABELS)
    counts = entity_counts([[(0, 1, "a")]] * 1001, [[(0, 1, "a")]] * 1000 + [[]])
    (metrics := task.metrics().to(torch.bfloat16)).update(*counts)
    assert task.scores(metrics) == {"f1": pytest.approx(2000 / 2001)}


def test_every_kind_has_a_reader_and_a_task_that_computes_its_metrics():
    assert list(KINDS) == list(READERS) == list(TASKS)
    for task in TASKS.values():
        shares = {name: METRICS[name].is_share for name in (*task.usual_metrics, *task.other_metrics)}
        assert {name: metric.is_share for name, metric in task.known_metrics.items()} == shares


def test_a_task_and_its_metrics_reach_a_spawned_process():
    tasks = [cls(4, LABELS, metrics=list(cls.known_metrics)) for cls in TASKS.values()]
    code = "import pickle, sys; print([len(task.state_dict()) for task, _ in pickle.load(sys.stdin.buffer)])"
    sent = pickle.dumps([(task, task.metrics()) for task in tasks])
    done = subprocess.run([sys.executable, "-c", code], input=sent, capture_output=True, check=True)
    assert done.stdout.decode().strip() == str([len(task.state_dict()) for task in tasks])
