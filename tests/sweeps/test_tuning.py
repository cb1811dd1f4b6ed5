from mvp_lightning.config.identity import identify
from mvp_lightning.config.reading import read_requests
from mvp_lightning.config.stacking import Stack
from mvp_lightning.runs.records import Record
from mvp_lightning.sweeps.tuning import Winners

SPREAD = {"model.method": "tests.probes.Spread"}


def request(*configs):
    return read_requests(Stack("sst2", "budget/smoke", *configs))[0]


def tried(rate, accuracy, *configs):
    run = request(*configs, {"model.lr": rate, "tuning": True})
    return Record(run.settings(), {"selection": {"accuracy": accuracy}}, 0, identify(run, run.auto_keys))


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
