"""Lightning's own callbacks, tuner and command line, and subclasses written the way its manual shows."""

import warnings
from fractions import Fraction
from functools import partial

import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback, LearningRateFinder, WeightAveraging
from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.tuner import Tuner

from mvp_lightning import MVP, MVPDataModule, MVPError, MVPModule, SST2DataModule
from tests.tiny import largest_gap, reviews
from tests.training.test_module import QUIET, predictions, rows, trainer

pytestmark = pytest.mark.usefixtures("seeded_folder")


@pytest.fixture
def module(backbone_dir):
    return partial(MVPModule, backbone_dir, MVP(lengths=[3, 2]))


def batches_into(seen):
    return LambdaCallback(on_train_batch_start=lambda _, __, batch, ___: seen.append(batch.indices.tolist()))


class Scaled(MVPModule):
    def __init__(self, factor, optimizer=None, cache=None, **options):
        super().__init__(optimizer=optimizer, cache=cache, **options)
        self.save_hyperparameters(ignore="method")
        self.scale = torch.nn.Parameter(torch.ones(()))

    def training_step(self, batch, batch_idx):
        self.log("rows", float(len(batch)), on_step=False, on_epoch=True)
        return super().training_step(batch, batch_idx) + float(self.hparams.factor) * self.scale**2


def test_a_subclass_trains_logs_and_saves_what_is_its_own(backbone_dir):
    model = Scaled(0.5, partial(torch.optim.SGD, momentum=0.5), backbone=backbone_dir, method=MVP(lengths=[2]), lr=0.1)
    (stock := trainer()).fit(model, rows(train_rows=10))
    assert model.scale < 0.9
    assert stock.callback_metrics["rows"] == pytest.approx((8 * 8 + 2 * 2) / 10)
    loaded = Scaled.load_from_checkpoint(stock.checkpoint_callback.best_model_path)
    assert (loaded.scale, loaded.hparams.factor) == (model.scale, 0.5)


def test_objects_in_a_checkpoint_load_only_on_request(backbone_dir):
    (stock := trainer()).fit(Scaled(Fraction(1, 2), backbone=backbone_dir), rows(train_rows=8))
    with pytest.raises(MVPError, match="weights_only=False"):
        Scaled.load_from_checkpoint(path := stock.checkpoint_callback.best_model_path)
    assert Scaled.load_from_checkpoint(path, weights_only=False).hparams.factor == 0.5


def test_weight_averaging_keeps_checkpoints_small_and_resumes(module):
    def fit(epochs, **arguments):
        model = module(lr=0.1, lr_scheduler=partial(torch.optim.lr_scheduler.StepLR, step_size=1))
        (stock := trainer(max_epochs=epochs, callbacks=[WeightAveraging()])).fit(model, rows(), **arguments)
        return model, stock.checkpoint_callback.best_model_path

    saved = torch.load(path := fit(1)[1])
    assert saved["current_model_state"].keys() == saved["state_dict"].keys()
    assert largest_gap(*(predictions(model, rows()) for model, _ in (fit(2, ckpt_path=path), fit(2)))) < 1e-6


def test_the_rate_that_the_finder_callback_finds_is_used(module):
    finder = LearningRateFinder(num_training_steps=15, early_stop_threshold=None)
    trainer(max_epochs=5, callbacks=[finder]).fit(model := module(), rows())
    assert model.hparams.lr != 2e-3
    trainer(max_epochs=5).fit(plain := module(lr=model.hparams.lr), rows())
    assert largest_gap(predictions(model, rows()), predictions(plain, rows())) < 1e-6


@pytest.mark.parametrize(("micro_batch_size", "sizes"), [(None, [24]), (8, [6] * 4)])
def test_the_batch_size_that_the_tuner_finds_is_used(module, micro_batch_size, sizes):
    stock, data = trainer(callbacks=[batches_into(seen := [])]), rows(micro_batch_size=micro_batch_size)
    found = Tuner(stock).scale_batch_size(model := module(), datamodule=data, init_val=16, steps_per_trial=1)
    stock.fit(model, data)
    assert (found, list(map(len, seen)), stock.global_step) == (32, sizes, 1)


def test_overfit_batches_repeats_its_batch(module):
    trainer(max_epochs=2, overfit_batches=1, callbacks=[batches_into(seen := [])]).fit(module(), rows())
    assert seen == [seen[0]] * 2


def test_a_trainer_gets_its_own_settings_back(module):
    table = pd.DataFrame(reviews(24, 0), columns=["text", "label"])
    (stock := trainer()).fit(module(), MVPDataModule(table, batch_size=8, micro_batch_size=4))
    assert (stock.global_step, stock.accumulate_grad_batches, stock.limit_val_batches) == (3, 1, 1.0)
    with pytest.raises(MVPError, match="not both"):
        (stock := trainer(accumulate_grad_batches=3)).fit(module(), MVPDataModule(table, micro_batch_size=32))
    assert stock.limit_val_batches == 1.0


def test_a_plateau_that_cannot_be_seen_is_refused_before_training(module):
    data = MVPDataModule(pd.DataFrame(reviews(24, 0), columns=["text", "label"]))
    with pytest.raises(MVPError, match="selection_rows"):
        trainer().fit(module(lr_scheduler=torch.optim.lr_scheduler.ReduceLROnPlateau), data)


def test_lightning_has_nothing_to_warn_of(module):
    data = MVPDataModule(pd.DataFrame(reviews(24, 0), columns=["text", "label"]))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.filterwarnings("ignore", ".*LeafSpec")  # Between Lightning and torch.
        trainer(log_every_n_steps=1).fit(module(), data)
        Tuner(trainer(log_every_n_steps=1)).lr_find(module(), datamodule=rows(), num_training=2)
    assert [str(warning.message) for warning in caught] == []


def test_a_fit_of_no_steps_leaves_dropout_off(module):
    trainer(max_epochs=0).fit(model := module(), rows())
    assert not model.model.backbone.training


def test_a_lightning_cli_of_ones_own(backbone_dir, monkeypatch):
    flags = [f"--model.backbone={backbone_dir}", "--model.method=mvp_lightning.MVP", "--model.method.lengths=[2,1]"]
    flags += ["--model.optimizer=SGD", "--model.optimizer.momentum=0.9", "--data.train_rows=8", "--data.batch_size=4"]
    monkeypatch.setattr("sys.argv", ["train.py", "fit", *flags, "--trainer.max_epochs=1"])
    cli = LightningCLI(MVPModule, SST2DataModule, trainer_defaults=QUIET, auto_configure_optimizers=False)
    assert (cli.trainer.global_step, cli.trainer.optimizers[0].defaults["momentum"]) == (2, 0.9)
    loaded = MVPModule.load_from_checkpoint(cli.trainer.checkpoint_callback.best_model_path)
    assert (loaded.method.lengths, loaded.model.task.labels) == ([2, 1], ["negative", "positive"])
    assert loaded.hparams.optimizer["init_args"]["momentum"] == 0.9


def test_a_misspelt_or_misplaced_option_is_named(module):
    with pytest.raises(TypeError, match="MVPModule has no option 'rl'"):
        module(rl=0.1)
    with pytest.raises(MVPError, match="Give the rate to the module"):
        module(optimizer=partial(torch.optim.SGD, lr=1e-3))
