"""The forms that the staged recipe was chosen from: `python -m benchmarks.stopping ag_news sst2`.

Exits have a prompt or only a head, heads learn the labels or the deepest scores, and rows stop by a threshold or by a
learned gate. All rows are from the training split. The deepest answer always comes from a prompt through the upper
half of the layers.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise, product
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from tabulate import tabulate
from torch import Tensor

from mvp_lightning import from_config
from mvp_lightning.backbone.passes import run
from mvp_lightning.config.options import CacheOptions
from mvp_lightning.data.batching import shuffled_batches, sorted_batches
from mvp_lightning.model.prompts import PromptBank
from mvp_lightning.model.ragged_pass import PromptGroup, prompt_pass
from mvp_lightning.model.text_pass import TextEncoding, TextView
from mvp_lightning.tasks.calibration import best_temperature
from mvp_lightning.tasks.exits import MAX_DISAGREEMENT, upper_bound
from mvp_lightning.tasks.task_model import sequences_of
from mvp_lightning.training.exit_fit import VARIANCE, standard_head
from mvp_lightning.training.text_cache import TextCache

TRAINED, CALIBRATING, SCORED, DRAWS = 2000, 1000, 1000, 10
EPOCHS, BATCH = 2, 16
VARIANCE_FOR_LABELS = 5.0
Rule = Callable[[Tensor, Tensor], Tensor]
"""From each row's log-probabilities at each depth, and which rows calibrate, to how safe each row is at each exit."""


class Trial:
    def __init__(self, benchmark: str, backbone: str) -> None:
        rows = {"data.train_rows": TRAINED, "data.selection_rows": CALIBRATING + SCORED, "data.splits": []}
        module, data, _ = from_config(benchmark, "method/staged", {"model.backbone": backbone, **rows})
        module.prepare(data)
        examples = [row for part in (data.train, data.selection) if part for row in part.take(np.arange(len(part)))]
        self.rows, self.labels = sequences_of(examples), module.model.task.targets(examples)
        self.lengths = np.array([len(row.ids) for row in self.rows])
        self.backbone, self.exits = module.model.backbone.eval(), module.method.exit_layers
        self.cache = TextCache(CacheOptions(12, 0), "", self.backbone.device, torch.float32)

    def encoded(self, chosen: Any) -> TextEncoding:
        return self.cache(self.backbone, [self.rows[at] for at in chosen], TextView(0, exits=self.exits))

    def with_prompt(self, bank: PromptBank, chosen: Any) -> Tensor:
        """The mean state at the highest exit that the prompt passes, and the prompt's last state."""
        text, layers = self.encoded(chosen), bank.layers
        assert text.exits is not None
        means, masks = text.exits.chunk(2, -1)
        start = masks[:, self.exits.index(layers.start)] if layers.start else text.mask_states
        own = TextEncoding(start, text.text_states, text.projections[2 * layers.start : 2 * layers.stop])
        group, rows = PromptGroup(bank, torch.arange(len(chosen))), [self.rows[at] for at in chosen]
        [states] = run(self.backbone, prompt_pass(self.backbone, rows, own, [group]))
        return torch.cat([means[:, self.exits.index(min(layers.stop, self.exits[-1]))], states[:, 0]], 1)

    @torch.no_grad()
    def of_all(self, features: Callable[[Any], Any], rows: int | None = None) -> Tensor:
        batches = sorted_batches(self.lengths[:rows], 4 * BATCH)
        return torch.cat(list(map(features, batches)))[np.concatenate(batches).argsort()]

    def head(self, features: Tensor, scores: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """Fitted to these scores, or else to the labels."""
        targets, variance = (self.labels, VARIANCE_FOR_LABELS) if scores is None else (scores, VARIANCE)

        def loss(logits: Tensor) -> Tensor:
            return F.cross_entropy(logits, targets[:TRAINED], reduction="none")

        return standard_head(features[:TRAINED], int(self.labels.max()) + 1, loss, variance)

    def logits(self, features: Tensor, scores: Tensor | None = None) -> Tensor:
        centre, weight, bias = self.head(features, scores)
        return F.linear(features - centre, weight, bias)

    def prompted(self, layers: range) -> Tensor:
        """Each row's features, with a prompt that was trained beside a fitted head."""
        (bank := PromptBank([1], self.backbone, layers, True, "mask")).initialise(self.backbone)
        centre, weight, bias = self.head(self.of_all(lambda chosen: self.with_prompt(bank, chosen), TRAINED))
        steps = [rows for epoch in range(EPOCHS) for rows in shuffled_batches(self.lengths[:TRAINED], BATCH, 0, epoch)]
        optimiser = torch.optim.AdamW(bank.parameters(), 1e-2, weight_decay=0)
        schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, len(steps))
        for chosen in steps:
            logits = F.linear(self.with_prompt(bank, chosen) - centre, weight, bias)
            optimiser.zero_grad()
            F.cross_entropy(logits, self.labels[chosen]).backward()
            torch.nn.utils.clip_grad_norm_(bank.parameters(), 1)
            optimiser.step()
            schedule.step()
        return self.of_all(lambda chosen: self.with_prompt(bank, chosen))


def threshold(depths: Tensor, calibrating: Tensor) -> Tensor:
    return depths[:, :-1].amax(-1)


def learned_gate(depths: Tensor, calibrating: Tensor) -> Tensor:
    """A logistic regression for each exit, on its scores and those below it, of whether the deepest will agree."""
    safeties = []
    for at in range(depths.shape[1] - 1):
        best, label = depths[:, at].topk(2)
        support = depths[range(len(depths)), : at + 1, label[:, 0]].exp()
        features = torch.cat([best[:, :1] - best[:, 1:], support, F.one_hot(label[:, 0], depths.shape[2])], 1)
        agrees = (label[:, 0] == depths[:, -1].argmax(-1))[calibrating].numpy()
        gate, known = LogisticRegression(max_iter=300), features[calibrating].numpy()
        safety = gate.fit(known, agrees).decision_function(features.numpy())
        safety[calibrating.numpy()] = cross_val_predict(gate, known, agrees, method="decision_function")
        safeties.append(torch.from_numpy(safety))
    return torch.stack(safeties, 1)


def outcome(logits: Tensor, labels: Tensor, layers: Sequence[int], rule: Rule, seed: int) -> list[float]:
    """Mean layers, answers that differ, and accuracy, at the boldest limit that the calibrating rows allow."""
    calibrating = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed)) < CALIBRATING
    scales = [best_temperature(own[calibrating].log_softmax(-1), labels[calibrating]) for own in logits.unbind(1)]
    depths = (logits / torch.tensor(scales)[:, None]).log_softmax(-1)
    safety, guesses, stops = rule(depths, calibrating), depths.argmax(-1), torch.full([len(labels)], len(layers) - 1)
    for limit in safety.flatten().quantile(torch.linspace(1, 0, 400, dtype=safety.dtype)):
        bolder = ((safety >= limit).cumsum(1) == 0).sum(1)
        changed = (guesses[range(len(labels)), bolder] != guesses[:, -1])[calibrating].sum()
        if upper_bound(changed, CALIBRATING) > MAX_DISAGREEMENT:
            break
        stops = bolder
    answers = guesses[range(len(labels)), stops]
    figures = (torch.tensor(layers)[stops], 100 * (answers != guesses[:, -1]), 100 * (answers == labels))
    return [float(figure[~calibrating].float().mean()) for figure in figures]


def compare(benchmark: str, backbone: str) -> Iterator[list[Any]]:
    torch.manual_seed(0)
    trial = Trial(benchmark, backbone)
    depth, labels = trial.backbone.depth, trial.labels[TRAINED:]
    forms = {
        "heads": trial.of_all(lambda chosen: trial.encoded(chosen).exits).unbind(1),
        "prompts": [trial.prompted(range(*ends)) for ends in pairwise([0, *trial.exits])],
    }
    deepest = trial.logits(trial.prompted(range(trial.exits[len(trial.exits) // 2], depth)))
    for (name, exits), (taught, scores) in product(forms.items(), [("scores", deepest.softmax(-1)), ("labels", None)]):
        logits = torch.stack([*(trial.logits(own, scores) for own in exits), deepest], 1)[TRAINED:]
        alone = ", ".join(f"{100 * share:.1f}" for share in (logits.argmax(-1) == labels[:, None]).float().mean(0))
        for rule in (threshold, learned_gate):
            draws = [outcome(logits, labels, [*trial.exits, depth], rule, seed) for seed in range(DRAWS)]
            yield [benchmark, name, taught, rule.__name__, *np.mean(draws, 0), alone]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.stopping")
    parser.add_argument("benchmarks", nargs="+")
    parser.add_argument("--backbone", default="FacebookAI/roberta-base")
    args = parser.parse_args()
    header = ["", "Exits", "Fitted to", "Rule", "Mean layers", "Differ, %", "Accuracy", "Each depth alone"]
    for benchmark in args.benchmarks:
        print(tabulate(compare(benchmark, args.backbone), header, "pipe", floatfmt=".2f"), flush=True)


if __name__ == "__main__":
    main()
