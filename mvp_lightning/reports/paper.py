"""The paper's own figures (Chen, Held and Yang, "Mixture of Virtual Prompts"), and the rows of its tables."""

from typing import NamedTuple

BENCHMARKS = {"mnli": "MNLI", "qnli": "QNLI", "sst2": "SST-2", "ag_news": "AG News", "yahoo_answers": "Yahoo!"}
FIVE, NLU, CASES = list(BENCHMARKS), ["mnli", "qnli", "sst2"], ["mnli", "sst2", "ag_news"]
LENGTHS = (5, 10, 50, 100, 120)


class Row(NamedTuple):
    label: str
    flags: str
    """Those of `mvp fit` that make this row's method."""
    figures: tuple[float, ...] = ()
    """The paper's accuracy on each of the table's benchmarks."""
    share: str = ""
    """The share of parameters that the paper states."""
    start: str = "pretrained"
    """In Table 4: `standard` continues from a run on standard English, `untrained` only scores that run."""
    released: str = ""
    """Further flags, which make the method as an earlier release had it."""


class Layout(NamedTuple):
    name: str
    title: str
    benchmarks: list[str]
    rows: list[Row]
    note: str = ""
    dialect: bool = False


def _method(name: str) -> str:
    return f"--config=method/{name}"


def _lengths(*lengths: int) -> str:
    return f"--model.method.lengths=[{','.join(map(str, lengths))}]"


_FULL, _MVP, _100 = (87.6, 92.8, 94.8, 87.2, 76.8), (83.8, 90.4, 94.0, 84.9, 75.4), (82.1, 89.6, 93.4, 84.5, 74.4)
_NO_GAMMA, _NO_BETA, _NORMALISED = "--model.method.gamma=0", "--model.method.beta=0", "--model.method.normalised=true"

TABLE_3 = Layout(
    "table3",
    "Table 3. Accuracy on the five benchmarks",
    FIVE,
    [
        Row("Full fine-tuning", _method("full"), _FULL, "100%"),
        Row("Classifier only", _method("classifier"), (55.4, 71.9, 83.6, 78.5, 67.6), "0.01%"),
        Row("Adapter", _method("adapter"), (85.2, 91.6, 94.2, 86.3, 75.6), "4.00%"),
        Row("Adapter, small", _method("adapter_small"), (82.8, 88.2, 92.0, 83.4, 73.6), "0.08%"),
        Row("Prefix", _method("prefix"), _100, "0.06%"),
        Row("Prefix, small", _method("prefix_small"), (82.0, 89.0, 93.3, 83.7, 74.5), "0.03%"),
        Row("One prompt of 100", _lengths(100)),
        Row("One prompt of 50", _lengths(50)),
        Row("MVP", _method("mvp"), _MVP, "0.03%"),
        Row("MVP, fast recipe", _method("fast"), released=_lengths(4, 2)),
        Row("LoRA", _method("lora")),
        Row("Written prompt, no training", _method("zero_shot")),
    ],
    "The paper's first Prefix row equals its single prompt of 100 in Table 6, so both readings are shown. "
    "The fast recipe is not the paper's method.",
)
FIGURE_2 = Layout(
    "figure2",
    "Figure 2. One prompt, by its length",
    FIVE,
    [Row(str(length), _lengths(length)) for length in LENGTHS],
    "The paper gives these as a plot only.",
)
LAYOUTS = [
    TABLE_3,
    Layout(
        "table4",
        "Table 4. Dialect adaptation",
        NLU,
        [
            Row("RoBERTa-AAE", _method("full"), (83.5, 91.8, 93.0)),
            Row("RoBERTa-SAE", _method("classifier"), (82.8, 91.4, 92.4), start="untrained"),
            Row("Adapter", _method("adapter"), (83.3, 91.3, 93.3), start="standard"),
            Row("Prefix", _method("prefix"), (81.5, 86.2, 93.1), start="standard"),
            Row("MVP", _method("mvp"), (83.8, 89.6, 93.7), start="standard"),
        ],
        "Scored on the dialect's splits. The paper's figures are on the published VALUE data, and ours can be "
        "compared with them only if the runs read that data.",
        dialect=True,
    ),
    Layout(
        "table5",
        "Table 5. The number of prompts",
        CASES,
        [
            Row("K = 1", _lengths(50), (82.02, 92.89, 83.72)),
            Row("K = 2", _lengths(50, 25), (83.84, 94.04, 84.93)),
            Row("K = 3", _lengths(50, 25, 16), (83.24, 93.69, 84.63)),
            Row("K = 4", _lengths(50, 25, 16, 12), (81.52, 93.12, 84.25)),
        ],
    ),
    Layout(
        "table6",
        "Table 6. Equal and different lengths",
        FIVE,
        [
            Row("Full fine-tuning", _method("full"), _FULL),
            Row("{100}", _lengths(100), _100),
            Row("{50, 50}", _lengths(50, 50), (82.1, 89.4, 93.5, 84.3, 74.6)),
            Row("{50, 25}", _lengths(50, 25), _MVP),
        ],
    ),
    FIGURE_2,
    Layout(
        "regularisers",
        "The regularisers and the gate (not in the paper)",
        CASES,
        [
            Row("As written", _method("mvp")),
            Row("No similarity loss", _NO_GAMMA),
            Row("No importance loss", _NO_BETA),
            Row("Neither", f"{_NO_GAMMA} {_NO_BETA}"),
            Row("Normalised", _NORMALISED),
            Row("Normalised, no similarity loss", f"{_NORMALISED} {_NO_GAMMA}"),
            Row("Normalised, no importance loss", f"{_NORMALISED} {_NO_BETA}"),
            Row("A plain average for the gate", "--model.method.gate=average"),
        ],
    ),
]

ANALYSED = Layout("table7", "The runs whose gates Table 7 looks into", FIVE, [Row("MVP", _method("mvp"))])
# For the prompts of length 50 and 25: sentences, words, Flesch score.
TABLE_7 = {
    "mnli": [(6788, 39.41, 62.18), (3044, 32.51, 67.43)],
    "qnli": [(4173, 69.82, 46.60), (1290, 40.84, 57.38)],
    "sst2": [(654, 20.03, 39.29), (218, 18.12, 42.11)],
    "ag_news": [(2730, 48.02, 27.21), (4870, 63.72, 12.91)],
    "yahoo_answers": [(10925, 75.8, 56.43), (49075, 43.1, 65.83)],
}
