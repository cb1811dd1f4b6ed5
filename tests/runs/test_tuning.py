import pytest

from mvp_lightning.config.identity import identify
from mvp_lightning.config.reading import read_requests
from mvp_lightning.config.stacking import Stack
from mvp_lightning.runs.records import Record
from mvp_lightning.runs.tuning import Winners, collapsed_runs, is_at_chance

SPREAD = {"model.method": "tests.probes.Spread"}


def request(*configs):
    return read_requests(Stack("sst2", "budget/smoke", *configs))[0]


def trained(rate, accuracy, *configs, loss=0.7):
    run = request(*configs, {"model.lr": rate})
    return Record(run.settings(), {"selection": {"accuracy": accuracy, "loss": loss}}, 0, identify(run, run.auto_keys))


def tried(rate, accuracy, *configs):
    return trained(rate, accuracy, *configs, {"tuning": True})


def test_each_class_and_recipe_has_its_own_contest_which_its_variants_share():
    fast, longer = "method/fast", {"model.method.lengths": [6]}
    winners = Winners(
        [tried(0.1, 0.9, fast), tried(0.2, 0.5, fast), tried(0.1, 0.6, fast, SPREAD), tried(0.2, 0.7, fast, SPREAD)]
    )
    assert winners.of(request(fast, longer))["model.lr"] == 0.1
    assert winners.of(request(fast, SPREAD, longer))["model.lr"] == 0.2
    assert winners.of(request(SPREAD)) == winners.of(request("method/steered")) == {}


def test_a_rate_that_won_at_one_scale_of_the_prompts_is_not_used_at_another():
    plain = {"model.prompt_scale": 1}
    winners = Winners([tried(0.02, 0.9, plain)])
    assert (winners.of(request(plain))["model.lr"], winners.of(request())) == (0.02, {})


@pytest.mark.parametrize(
    ("accuracy", "loss", "is_guess"),
    [(0.56, 0.683, True), (0.5, float("nan"), True), (0.56, 0.6, False), (0.78, 1.1, False)],
    ids=["collapsed", "diverged", "starting to learn", "overconfident"],
)
def test_a_run_is_at_chance_only_if_both_its_loss_and_its_accuracy_are(accuracy, loss, is_guess):
    assert is_at_chance(trained(0.1, accuracy, loss=loss)) == is_guess


def test_settings_that_collapse_take_the_next_best_rate_unless_one_seed_learns():
    longer, other_seed = {"model.method.lengths": [6]}, {"seed_everything": 1}
    runs = [tried(0.4, 0.9), tried(0.1, 0.8), tried(0.2, 0.7), tried(0.05, 0.5), trained(0.4, 0.9)]

    def rate(*configs):
        return Winners(runs).of(request(*configs))["model.lr"]

    runs.append(trained(0.4, 0.5, longer))
    assert (rate(longer), rate(longer, other_seed), rate()) == (0.1, 0.1, 0.4)
    runs.append(trained(0.1, 0.5, longer, other_seed))
    assert rate(longer) == 0.2
    runs.append(trained(0.2, 0.5, longer))
    assert rate(longer) == 0.05  # Its short run was at chance, but a long one may learn.
    runs.append(trained(0.05, 0.5, longer))
    assert rate(longer) == 0.4
    runs.append(trained(0.1, 0.8, longer))
    assert rate(longer) == rate(longer, other_seed) == 0.1


def test_one_failed_seed_among_others_is_no_collapse():
    failed, unlucky = trained(0.4, 0.5), trained(0.2, 0.5)
    assert collapsed_runs([tried(0.1, 0.5), failed, unlucky, trained(0.2, 0.9, {"seed_everything": 1})]) == [failed]
