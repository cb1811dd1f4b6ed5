"""The paper's own figures (Chen, Held and Yang, "Mixture of Virtual Prompts"), and the rows of its tables."""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

BENCHMARKS = {"mnli": "MNLI", "qnli": "QNLI", "sst2": "SST-2", "ag_news": "AG News", "yahoo_answers": "Yahoo!"}
FIVE, NLU, CASES = list(BENCHMARKS), ["mnli", "qnli", "sst2"], ["mnli", "sst2", "ag_news"]
LENGTHS = (5, 10, 50, 100, 120)
GLUE_TASKS = {
    **{"cola": "CoLA", "sst2": "SST-2", "mrpc": "MRPC", "stsb": "STS-B", "qqp": "QQP"},
    **{"mnli": "MNLI", "qnli": "QNLI", "rte": "RTE", "wnli": "WNLI"},
}


class Row(NamedTuple):
    label: str
    method: str
    """The name of its recipe."""
    settings: Mapping[str, Any] = {}
    """What it sets on top of that recipe, by dotted key."""
    figures: tuple[float, ...] = ()
    """The paper's accuracy on each of the table's benchmarks."""
    share: str = ""
    """The share of parameters that the paper states."""


class Layout(NamedTuple):
    name: str
    title: str
    benchmarks: list[str]
    rows: list[Row]
    note: str = ""
    dialect: str = ""
    row_title: str = "Method"

    def data_of(self, benchmark: str) -> str:
        """The name that the runs of this column give as their benchmark."""
        return f"{benchmark}_{self.dialect}" if self.dialect else benchmark


def splits_of(benchmark: str) -> dict[str, str]:
    """The splits that the tables show for a benchmark, each with its column's title."""
    if benchmark == "mnli":
        return {"validation_matched": "MNLI-m", "validation_mismatched": "MNLI-mm"}
    return {"validation" if benchmark in GLUE_TASKS else "test": BENCHMARKS[benchmark]}


@cache
def distinguishing_keys(method: str) -> set[str]:
    """The settings that make one row of this method rather than another. A rate or a number of epochs does not."""
    keys = {key for layout in LAYOUTS for row in layout.rows if row.method == method for key in row.settings}
    return (keys | {"model.start_from_head"}) - {"model.lr", "trainer.max_epochs", "model.backbone"}


def _lengths(*lengths: int) -> dict[str, Any]:
    return {"model.method.lengths": list(lengths)}


_FULL, _MVP, _100 = (87.6, 92.8, 94.8, 87.2, 76.8), (83.8, 90.4, 94.0, 84.9, 75.4), (82.1, 89.6, 93.4, 84.5, 74.4)
_NO_GAMMA, _NO_BETA, _NORMALISED = (
    {"model.method.gamma": 0},
    {"model.method.beta": 0},
    {"model.method.normalised": True},
)
_SMALL_ADAPTER, _SMALL_PREFIX = {"model.method.width": 2, "model.lr": 2e-3}, {"model.method.length": 2}
_TEMPLATE = {"data.template": "auto", "data.label_words": "auto"}
_ON_STANDARD = {"model.start_from_head": True, "model.backbone": "fine-tuned"}
_UNTRAINED = _ON_STANDARD | {"model.lr": 0, "trainer.max_epochs": 0}

TABLE_3 = Layout(
    "table3",
    "Table 3. Accuracy on the five benchmarks",
    FIVE,
    [
        Row("Full fine-tuning", "full", {}, _FULL, "100%"),
        Row("Classifier only", "classifier", {}, (55.4, 71.9, 83.6, 78.5, 67.6), "0.01%"),
        Row("Adapter", "adapter", {}, (85.2, 91.6, 94.2, 86.3, 75.6), "4.00%"),
        Row("Adapter, small", "adapter", _SMALL_ADAPTER, (82.8, 88.2, 92.0, 83.4, 73.6), "0.08%"),
        Row("Prefix", "prefix", {}, _100, "0.06%"),
        Row("Prefix, small", "prefix", _SMALL_PREFIX, (82.0, 89.0, 93.3, 83.7, 74.5), "0.03%"),
        Row("One prompt of 100", "mvp", _lengths(100)),
        Row("One prompt of 50", "mvp", _lengths(50)),
        Row("MVP", "mvp", {}, _MVP, "0.03%"),
        Row("LoRA", "lora"),
        Row("Written prompt, no training", "zero_shot"),
        Row("Fitted head", "fitted_head"),
        Row("LoRA with the template", "lora", _TEMPLATE),
        Row("MVP, fast recipe", "fast"),
        Row("Steered recipe", "steered"),
    ],
    "The paper's first Prefix row equals its single prompt of 100 in Table 6, so both readings are shown. The rows "
    "from LoRA on are not in the paper, and those after it have the benchmark's template and label words.",
)
FIGURE_2 = Layout(
    "figure2",
    "Figure 2. One prompt, by its length",
    FIVE,
    [Row(str(length), "mvp", _lengths(length)) for length in LENGTHS],
    "The paper gives these as a plot only.",
    row_title="Length",
)
TABLE_5 = Layout(
    "table5",
    "Table 5. The number of prompts",
    CASES,
    [
        Row("K = 1", "mvp", _lengths(50), (82.02, 92.89, 83.72)),
        Row("K = 2", "mvp", _lengths(50, 25), (83.84, 94.04, 84.93)),
        Row("K = 3", "mvp", _lengths(50, 25, 16), (83.24, 93.69, 84.63)),
        Row("K = 4", "mvp", _lengths(50, 25, 16, 12), (81.52, 93.12, 84.25)),
    ],
)
TABLE_6 = Layout(
    "table6",
    "Table 6. Equal and different lengths",
    FIVE,
    [
        Row("Full fine-tuning", "full", {}, _FULL),
        Row("{100}", "mvp", _lengths(100), _100),
        Row("{50, 50}", "mvp", _lengths(50, 50), (82.1, 89.4, 93.5, 84.3, 74.6)),
        Row("{50, 25}", "mvp", _lengths(50, 25), _MVP),
    ],
)
LAYOUTS = [
    TABLE_3,
    Layout(
        "table4",
        "Table 4. Dialect adaptation",
        NLU,
        [
            Row("RoBERTa-AAE", "full", {}, (83.5, 91.8, 93.0)),
            Row("RoBERTa-SAE", "classifier", _UNTRAINED, (82.8, 91.4, 92.4)),
            Row("Adapter", "adapter", _ON_STANDARD, (83.3, 91.3, 93.3)),
            Row("Prefix", "prefix", _ON_STANDARD, (81.5, 86.2, 93.1)),
            Row("MVP", "mvp", _ON_STANDARD, (83.8, 89.6, 93.7)),
        ],
        "Scored on the dialect's splits. The paper's figures are on the published VALUE data, and ours can be "
        "compared with them only if the runs read that data.",
        dialect="aave",
    ),
    TABLE_5,
    TABLE_6,
    FIGURE_2,
    Layout(
        "regularisers",
        "The regularisers and the gate (not in the paper)",
        CASES,
        [
            Row("As written", "mvp"),
            Row("No similarity loss", "mvp", _NO_GAMMA),
            Row("No importance loss", "mvp", _NO_BETA),
            Row("Neither", "mvp", _NO_GAMMA | _NO_BETA),
            Row("Normalised", "mvp", _NORMALISED),
            Row("Normalised, no similarity loss", "mvp", _NORMALISED | _NO_GAMMA),
            Row("Normalised, no importance loss", "mvp", _NORMALISED | _NO_BETA),
            Row("A plain average for the gate", "mvp", {"model.method.gate.name": "average"}),
        ],
    ),
]
GLUE = Layout(
    "glue",
    "GLUE",
    list(GLUE_TASKS),
    [
        Row("Full fine-tuning", "full"),
        Row("Classifier only", "classifier"),
        Row("Adapter", "adapter"),
        Row("LoRA", "lora"),
        Row("Written prompt, no training", "zero_shot"),
        Row("MVP", "mvp"),
        Row("MVP, fast recipe", "fast"),
    ],
    "Validation splits. CoLA: Matthews correlation. MRPC and QQP: F1 / accuracy. STS-B: Pearson / Spearman. "
    "MNLI: matched / mismatched accuracy. The others: accuracy. The average takes each task's mean first.",
)

ANALYSED = Layout(
    "table7",
    "Table 7. The rows that favour each prompt, by its length",
    FIVE,
    [Row("As written", "mvp"), Row("Normalised", "mvp", _NORMALISED)],
    row_title="Eq. 13",
)
# For the prompts of length 50 and 25: sentences, words, Flesch score.
TABLE_7 = {
    "mnli": [(6788, 39.41, 62.18), (3044, 32.51, 67.43)],
    "qnli": [(4173, 69.82, 46.60), (1290, 40.84, 57.38)],
    "sst2": [(654, 20.03, 39.29), (218, 18.12, 42.11)],
    "ag_news": [(2730, 48.02, 27.21), (4870, 63.72, 12.91)],
    "yahoo_answers": [(10925, 75.8, 56.43), (49075, 43.1, 65.83)],
}
