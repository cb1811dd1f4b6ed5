import pytest
import torch
from peft import PrefixTuningConfig, get_peft_model
from transformers import AutoModel, AutoTokenizer, RobertaConfig, RobertaForMaskedLM

from mvp_lightning.backbone.backbone import Backbone
from mvp_lightning.config.reading import read_requests
from mvp_lightning.config.stacking import Stack
from mvp_lightning.model.catalog import build_method
from mvp_lightning.tasks.classification import Classification
from mvp_lightning.tasks.task_model import TaskModel
from mvp_lightning.tokens import Tokens
from tests.tiny import FAST, task_model

BATCH = [Tokens([0, 9, 30, 4, 2], mask_at=3), Tokens([0, 4, 11, 12, 13, 14, 15, 2], mask_at=1)]


@pytest.mark.parametrize("name", ["full", "classifier", "adapter", "lora", "bitfit"])
def test_a_baseline_starts_as_the_stock_model(backbone_dir, name):
    stock, branches = AutoModel.from_pretrained(backbone_dir), task_model(backbone_dir, {"name": name})(BATCH).branches
    for index, row in enumerate(BATCH):
        states = stock(torch.tensor([row.ids])).last_hidden_state[0]
        torch.testing.assert_close(branches.summary[index, 0], states[0], atol=1e-5, rtol=0)
        torch.testing.assert_close(branches.answer[index, 0], states[row.mask_at], atol=1e-5, rtol=0)


def test_prefix_tuning_equals_pefts(backbone_dir):
    model = task_model(backbone_dir, {"name": "prefix", "length": 3})
    theirs = get_peft_model(
        AutoModel.from_pretrained(backbone_dir),
        PrefixTuningConfig(task_type="FEATURE_EXTRACTION", num_virtual_tokens=3),
    ).eval()
    table = theirs.prompt_encoder["default"].embedding.weight  # (length, layers * 2 * dim)
    model.method.prefix.data = table.detach().view(3, 4, 2, 32).permute(1, 2, 0, 3).clone()
    # peft moves the text's positions along by the prefix's length. Move the table of positions with them.
    positions = theirs.base_model.embeddings.position_embeddings.weight
    positions.data = positions.data.roll(3, 0)

    ours = model(BATCH).branches.summary[:, 0]
    ids = [torch.tensor([row.ids]) for row in BATCH]
    expected = torch.cat([theirs(row, torch.ones_like(row)).last_hidden_state[:, 0] for row in ids])
    torch.testing.assert_close(ours, expected, atol=1e-5, rtol=0)
    (our_gradient,), (their_gradient,) = (
        torch.autograd.grad(ours[:, 0].sum(), model.method.prefix),
        torch.autograd.grad(expected[:, 0].sum(), table),
    )
    torch.testing.assert_close(our_gradient.permute(2, 0, 1, 3).flatten(1), their_gradient, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    ("config", "percent"),
    {
        "mvp": 0.058,
        "fast": 0.0186,
        "full": 100,
        "classifier": 0.0012,
        "adapter": 4,
        "adapter_small": 0.08,
        "prefix": 0.06,
        "prefix_small": 0.03,
        "prompt": 0.03,
        "lora": 0.24,
        "bitfit": 0.08,
    }.items(),
)
def test_trained_share_of_roberta_base(backbone_dir, config, percent):
    description = FAST | {"lengths": [1, 1]} if config == "fast" else read_requests(Stack(f"method/{config}"))[0].method
    with torch.device("meta"):
        shape = RobertaForMaskedLM(RobertaConfig(vocab_size=50265, max_position_embeddings=514, type_vocab_size=1))
        backbone = Backbone(shape, AutoTokenizer.from_pretrained(backbone_dir), has_head=True)
        model = TaskModel(backbone, build_method(description), Classification(768, ["a", "b"]))
    assert backbone.size == 124_055_040
    trained = sum(tensor.numel() for tensor in model.trained_state().values())
    assert 100 * trained / backbone.size == pytest.approx(percent, rel=0.08)


@pytest.mark.parametrize("dropout", [False, True])
def test_dropout_runs_only_in_training_and_only_on_request(backbone_dir, dropout):
    model = task_model(backbone_dir, {"name": "full"}, dropout=dropout).train()
    assert torch.equal(model(BATCH).mixed, model(BATCH).mixed) != dropout
    assert torch.equal(model.eval()(BATCH).mixed, model(BATCH).mixed)
