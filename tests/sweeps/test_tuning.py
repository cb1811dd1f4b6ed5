from mvp_lightning.runs.records import Record
from mvp_lightning.sweeps.tuning import Winners


def settings(name, lr=0.0, tuning=False, **options):
    return {
        "tuning": tuning,
        "protocol": "cpu",
        "model": {"backbone": "tiny", "lr": lr, "method": {"name": name, **options}},
        "data": {"name": "sst2", "train_rows": 32, "batch_size": 16, "template": None},
        "trainer": {"max_epochs": 1},
    }


def test_each_class_and_recipe_has_its_own_contest_which_its_variants_share():
    tried = [("mvp", 0.1, 0.9), ("mvp", 0.2, 0.5), ("mine.Sub", 0.1, 0.6), ("mine.Sub", 0.2, 0.7)]
    winners = Winners(
        Record(settings(name, lr, True, read_only=True, lengths=[4, 2]), {"selection": {"accuracy": accuracy}}, 0, None)
        for name, lr, accuracy in tried
    )
    assert winners.of(settings("mvp", read_only=True, lengths=[6]))["model.lr"] == 0.1
    assert winners.of(settings("mine.Sub", read_only=True, lengths=[6]))["model.lr"] == 0.2
    assert winners.of(settings("mine.Sub", read_only=False, lengths=[4, 2])) == {}
    assert winners.of(settings("mine.Other", read_only=True, lengths=[4, 2])) == {}


def test_a_rate_that_won_at_one_scale_of_the_prompts_is_not_used_at_another():
    winners = Winners([Record(settings("mvp", 0.02, True), {"selection": {"accuracy": 0.9}}, 0, None)])
    plain, scaled = settings("mvp"), settings("mvp")
    plain["model"]["prompt_scale"], scaled["model"]["prompt_scale"] = 1.0, 10.0
    assert (winners.of(plain)["model.lr"], winners.of(scaled)) == (0.02, {})
